{{- if .Values.coordinator.enabled }}
{{- $labels := include "tokenstorm.labels" (list . "coordinator") }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "tokenstorm.job" . }}-profile
  labels: {{- $labels | nindent 4 }}
# A run keeps the profile that it started with. Another profile needs another `run`.
immutable: true
data:
  profile.toml: {{ required "give a profile: --set-file profile=FILE" .Values.profile | toJson }}
---
# Kept out of the Job, which cannot change, so that workers can be scaled during a run.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "tokenstorm.name" . }}-coordinator
  labels: {{- $labels | nindent 4 }}
data:
  {{- if not (or .Values.coordinator.expect .Values.workers.replicas) }}
  {{- fail "with no workers here, set coordinator.expect to those that will join" }}
  {{- end }}
  {{- $own := printf "%s=%d" .Values.workers.region (int .Values.workers.replicas) }}
  EXPECTED_WORKERS: {{ .Values.coordinator.expect | default $own | quote }}
  {{- range $name, $value := .Values.coordinator.env }}
  {{ quote $name }}: {{ quote $value }}
  {{- end }}
{{- end }}

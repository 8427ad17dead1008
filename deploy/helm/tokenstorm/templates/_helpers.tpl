{{/* Leaves room for a run's name within a label's 63 characters. */}}
{{- define "tokenstorm.name" -}}
{{- if gt (len .Release.Name) 40 }}{{ fail "give the release a name of at most 40 characters" }}{{ end -}}
{{ .Release.Name }}
{{- end }}

{{- define "tokenstorm.job" -}}
{{ include "tokenstorm.name" . }}-{{ .Values.run }}
{{- end }}

{{/* Takes the root and a component's name. No version is in them, as a Job's pod cannot change. */}}
{{- define "tokenstorm.labels" -}}
app.kubernetes.io/name: tokenstorm
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes the root and the values with a nodeSelector and tolerations. */}}
{{- define "tokenstorm.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson (first .).Values.image.pullSecrets }}
nodeSelector: {{ toJson (last .).nodeSelector }}
tolerations: {{ toJson (last .).tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: { type: RuntimeDefault }
{{- end }}

{{- define "tokenstorm.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}

{{- define "tokenstorm.keyVolume" -}}
- name: key
  secret:
    secretName: {{ .Values.clusterKeySecret | quote }}
    defaultMode: 288 # 0440
{{- end }}

{{- define "tokenstorm.runsVolume" -}}
- name: runs
  persistentVolumeClaim:
    claimName: {{ include "tokenstorm.name" . }}-runs
{{- end }}

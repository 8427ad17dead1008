{{- if .Values.coordinator.enabled }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "tokenstorm.name" . }}-runs
  labels: {{- include "tokenstorm.labels" (list . "coordinator") | nindent 4 }}
  annotations:
    # Results outlive the release.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.coordinator.storage.className }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: { storage: {{ quote .Values.coordinator.storage.size }} }
{{- if .Values.reader.enabled }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "tokenstorm.name" . }}-reader
  labels: {{- include "tokenstorm.labels" (list . "reader") | nindent 4 }}
spec:
  {{- include "tokenstorm.pod" (list . .Values.coordinator) | nindent 2 }}
  terminationGracePeriodSeconds: 1
  containers:
    - name: reader
      {{- include "tokenstorm.container" . | nindent 6 }}
      command: [sleep, infinity]
      resources:
        # No CPU request, so that it fits where idle workers have reserved every core.
        requests: { memory: 32Mi }
        limits: { memory: 1Gi }
      volumeMounts:
        - { name: runs, mountPath: /runs }
  volumes:
    {{- include "tokenstorm.runsVolume" . | nindent 4 }}
{{- end }}
{{- end }}

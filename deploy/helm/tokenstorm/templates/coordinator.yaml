{{- if .Values.coordinator.enabled }}
{{- $values := .Values.coordinator }}
{{- $labels := include "tokenstorm.labels" (list . "coordinator") }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "tokenstorm.job" . }}
  labels: {{- $labels | nindent 4 }}
spec:
  backoffLimit: {{ $values.backoffLimit }}
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - { type: DisruptionTarget, status: "True" }
      # These are results, which another try would not change.
      - action: FailJob
        onExitCodes: { containerName: coordinator, operator: In, values: [1, 2, 3] }
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
        {{- if $values.metrics }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
        {{- end }}
    spec:
      {{- include "tokenstorm.pod" (list . $values) | nindent 6 }}
      restartPolicy: Never
      terminationGracePeriodSeconds: 60
      containers:
        - name: coordinator
          {{- include "tokenstorm.container" . | nindent 10 }}
          # SIGTERM suspends the run. Its exit status must not pass for a result, or no pod follows.
          command:
            - sh
            - -c
            - tokenstorm "$@" & trap 'kill $!; wait $!; exit 143' TERM; wait $!
            - tokenstorm
          args:
            - run
            - /profile/profile.toml
            - --out=/runs/{{ .Values.run }}
            - --listen=0.0.0.0:7070
            - --key=/keys/cluster.pem
            - --expect=$(EXPECTED_WORKERS)
            - {{ printf "--wait=%s" $values.wait | quote }}
            - --resume-if-exists
            {{- if $values.metrics }}
            - --set=telemetry.prometheus=0.0.0.0:9464
            {{- end }}
            {{- range $values.set }}
            - {{ printf "--set=%s" . | replace "$" "$$" | quote }}
            {{- end }}
          envFrom:
            - configMapRef: { name: {{ include "tokenstorm.name" . }}-coordinator }
            {{- with $values.apiKeysSecret }}
            - secretRef: { name: {{ quote . }} }
            {{- end }}
          ports:
            - { name: cluster, containerPort: 7070 }
            {{- if $values.metrics }}
            - { name: metrics, containerPort: 9464 }
            {{- end }}
          startupProbe:
            tcpSocket: { port: cluster }
            periodSeconds: 2
            failureThreshold: 300
          resources: {{ toJson $values.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - { name: key, mountPath: /keys, readOnly: true }
            - { name: profile, mountPath: /profile, readOnly: true }
            - { name: runs, mountPath: /runs }
            - { name: tmp, mountPath: /tmp }
            {{- if $values.apiKeysSecret }}
            - { name: api-keys, mountPath: /secrets, readOnly: true }
            {{- end }}
            {{- range $values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- include "tokenstorm.keyVolume" . | nindent 8 }}
        {{- include "tokenstorm.runsVolume" . | nindent 8 }}
        - { name: profile, configMap: { name: {{ include "tokenstorm.job" . }}-profile } }
        - { name: tmp, emptyDir: {} }
        {{- with $values.apiKeysSecret }}
        - { name: api-keys, secret: { secretName: {{ quote . }}, defaultMode: 288 } }
        {{- end }}
        {{- range $values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tokenstorm.name" . }}-coordinator
  labels: {{- $labels | nindent 4 }}
  annotations: {{ toJson $values.service.annotations }}
spec:
  type: {{ $values.service.type }}
  selector: {{- $labels | nindent 4 }}
  ports:
    - { name: cluster, port: 7070, targetPort: cluster }
{{- end }}

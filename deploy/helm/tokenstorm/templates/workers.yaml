{{- $values := .Values.workers }}
{{- $labels := include "tokenstorm.labels" (list . "worker") }}
{{- if not (or .Values.coordinator.enabled $values.join) }}
{{- fail "with no coordinator here, set workers.join to its HOST:PORT" }}
{{- end }}
{{- $join := $values.join | default (printf "%s-coordinator:7070" (include "tokenstorm.name" .)) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "tokenstorm.name" . }}-worker
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ $values.replicas }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "tokenstorm.pod" (list . $values) | nindent 6 }}
      terminationGracePeriodSeconds: {{ $values.drainSeconds }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
      containers:
        - name: worker
          {{- include "tokenstorm.container" . | nindent 10 }}
          args:
            - worker
            - {{ printf "--join=%s" $join | quote }}
            - --key=/keys/cluster.pem
            - {{ printf "--region=%s" $values.region | quote }}
            - --name=$(POD_NAME)
            - --cores={{ $values.cores }}
            - --health-listen=0.0.0.0:7071
          env:
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
          ports:
            - { name: health, containerPort: 7071 }
          readinessProbe:
            tcpSocket: { port: health }
            periodSeconds: 5
          livenessProbe:
            tcpSocket: { port: health }
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: { cpu: {{ quote $values.cores }}, memory: {{ quote $values.memory }} }
            limits: { memory: {{ quote $values.memory }} }
          volumeMounts:
            - { name: key, mountPath: /keys, readOnly: true }
      volumes:
        {{- include "tokenstorm.keyVolume" . | nindent 8 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "tokenstorm.name" . }}-worker
  labels: {{- $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- $labels | nindent 6 }}

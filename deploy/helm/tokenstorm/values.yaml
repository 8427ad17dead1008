image:
  # Build it from deploy/Dockerfile, and push it where the cluster can pull it.
  repository: tokenstorm
  # The chart's appVersion when empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# A Secret whose cluster.pem is the file from `tokenstorm keygen`.
clusterKeySecret: tokenstorm-key

# The profile's text: --set-file profile=soak.toml. It is stored in a ConfigMap, so keep keys out.
profile: ""

# Names the Job and its directory on the volume. A new name starts a new run.
run: first

coordinator:
  # false installs workers only, which then need workers.join.
  enabled: true
  # A Secret of API keys. Each entry is a variable, and a file under /secrets that can rotate.
  apiKeysSecret: ""
  # Whom to wait for, such as "eu=4,us=2". This release's workers when empty.
  expect: ""
  wait: 10m
  # Profile overrides, such as load.rate=80.
  set: []
  # Such as OTEL_EXPORTER_OTLP_ENDPOINT.
  env: {}
  # Serve Prometheus metrics on the pod's port 9464.
  metrics: true
  # How often a crashed coordinator is started again. Evictions do not count.
  backoffLimit: 20
  service:
    # LoadBalancer lets workers in other clusters join.
    type: ClusterIP
    annotations: {}
  storage:
    size: 10Gi
    # The cluster's default when empty.
    className: ""
  resources:
    requests: { cpu: "1", memory: 512Mi }
    limits: { memory: 2Gi }
  # For datasets, traces and price files.
  extraVolumes: []
  extraVolumeMounts: []
  nodeSelector: {}
  tolerations: []

workers:
  replicas: 3
  region: default
  # HOST:PORT of another cluster's coordinator. This release's when empty.
  join: ""
  # Each worker's threads and its CPU request. It has no CPU limit: throttling would add latency.
  cores: 2
  memory: 2Gi
  # Keep this above the profile's timeout, so that an evicted worker loses no request.
  drainSeconds: 660
  nodeSelector: {}
  tolerations: []

# An idle pod with the runs' volume, to copy reports from once the coordinator has exited.
reader:
  enabled: false

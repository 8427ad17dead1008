# A cluster on one machine: a coordinator, workers in two regions and the simulated endpoint.
# See docs/deploy.md.

x-tokenstorm: &tokenstorm
  image: ${TOKENSTORM_IMAGE:-tokenstorm:0.1.0}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-worker: &worker
  <<: *tokenstorm
  restart: unless-stopped
  # Long enough to drain a request that runs to the default timeout.
  stop_grace_period: 11m
  volumes: ["keys:/keys:ro"]
  depends_on:
    keygen: { condition: service_completed_successfully }

services:
  keygen:
    <<: *tokenstorm
    entrypoint: [sh, -c, "test -s /keys/cluster.pem || tokenstorm keygen /keys/cluster.pem"]
    volumes: ["keys:/keys"]

  sim:
    <<: *tokenstorm
    command: [sim, --listen, "0.0.0.0:8000"]
    init: true

  coordinator:
    <<: *tokenstorm
    command:
      - run
      - /profiles/${PROFILE:-profile.toml}
      - --out=/runs/${RUN:-first}
      - --listen=0.0.0.0:7070
      - --key=/keys/cluster.pem
      - --expect=eu=${EU_WORKERS:-2},us=${US_WORKERS:-1}
      - --resume-if-exists
      - --set=telemetry.prometheus=0.0.0.0:9464
    # Stopping the container suspends the run, which goes on when it starts again.
    stop_grace_period: 1m
    environment:
      OTEL_EXPORTER_OTLP_ENDPOINT:
      # Prometheus scrapes them.
      OTEL_METRICS_EXPORTER: none
      # For a profile with api_key_env = "API_KEY".
      API_KEY:
    volumes:
      - keys:/keys:ro
      - runs:/runs
      - ${PROFILE_DIR:-.}:/profiles:ro
    depends_on:
      keygen: { condition: service_completed_successfully }
      sim: { condition: service_started }

  worker-eu:
    <<: *worker
    command: [worker, "--join=coordinator:7070", --key=/keys/cluster.pem, --region=eu]
    deploy: { replicas: "${EU_WORKERS:-2}" }

  worker-us:
    <<: *worker
    command: [worker, "--join=coordinator:7070", --key=/keys/cluster.pem, --region=us]
    deploy: { replicas: "${US_WORKERS:-1}" }

  collector:
    profiles: [observability]
    image: otel/opentelemetry-collector:0.120.0
    command: [--config=/etc/collector.yaml]
    volumes: ["./collector.yaml:/etc/collector.yaml:ro"]

  jaeger:
    profiles: [observability]
    image: jaegertracing/all-in-one:1.66.0
    environment:
      COLLECTOR_OTLP_GRPC_HOST_PORT: 0.0.0.0:4317
      MEMORY_MAX_TRACES: "100000"
    ports: ["127.0.0.1:16686:16686"]

  prometheus:
    profiles: [observability]
    image: prom/prometheus:v3.2.1
    volumes: ["./prometheus.yaml:/etc/prometheus/prometheus.yml:ro"]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    profiles: [observability]
    image: grafana/grafana:11.5.2
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/tokenstorm.json
    volumes:
      - ./grafana-datasources.yaml:/etc/grafana/provisioning/datasources/tokenstorm.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/tokenstorm.yaml:ro
      - ../grafana:/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]

volumes:
  keys:
  runs:

//! A run's spans and metrics, for OpenTelemetry and Prometheus.

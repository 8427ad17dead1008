//! The cluster's metrics, pushed by OTLP or served to Prometheus.
//!
//! The OpenTelemetry SDK takes single measurements only, so merged histograms are encoded here.

mod batches;
mod catalog;
mod encode;
mod family;
mod otlp;
mod prometheus;

pub use self::otlp::Pusher;
pub use self::prometheus::serve;

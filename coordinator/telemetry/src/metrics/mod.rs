//! The cluster's metrics, pushed by OTLP or served to Prometheus.
//!
//! The OpenTelemetry SDK takes single measurements only, so merged histograms go around it.

mod catalog;
mod otlp;
mod prometheus;

use std::sync::Arc;

pub use self::otlp::Pusher;
pub use self::prometheus::serve;
use crate::state::Shared;

type Labels = Vec<(&'static str, String)>;

struct Family {
    /// Without the `tokenstorm` prefix.
    name: &'static str,
    /// As OTLP spells it. Prometheus names gain `_seconds` for `s`.
    unit: &'static str,
    help: &'static str,
    points: Points,
}

enum Points {
    Counter(Vec<(Labels, f64)>),
    Gauge(Vec<(Labels, f64)>),
    Histogram(Vec<(Labels, Buckets)>),
}

struct Buckets {
    /// One for each of [`catalog::BOUNDS`], and one for the rest.
    counts: Vec<u64>,
    sum_s: f64,
}

/// Sorting every histogram takes long enough to keep it off the threads that serve workers.
async fn collect(shared: Arc<Shared>) -> Vec<Family> {
    tokio::task::spawn_blocking(move || catalog::families(&shared)).await.unwrap_or_default()
}

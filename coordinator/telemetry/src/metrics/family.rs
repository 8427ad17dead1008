//! A metric with its points, before it is encoded for OTLP or Prometheus.

pub type Labels = Vec<(&'static str, String)>;

pub struct Family {
    /// Without the `tokenstorm` prefix.
    pub name: &'static str,
    /// As OTLP spells it. Prometheus names gain `_seconds` for `s`.
    pub unit: &'static str,
    pub help: &'static str,
    pub points: Points,
}

pub enum Points {
    Counter(Vec<(Labels, f64)>),
    Gauge(Vec<(Labels, f64)>),
    Histogram(Vec<(Labels, Buckets)>),
}

impl Points {
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Counter(points) | Self::Gauge(points) => points.is_empty(),
            Self::Histogram(points) => points.is_empty(),
        }
    }
}

pub struct Buckets {
    /// One for each of the catalog's `BOUNDS`, and one for the rest.
    pub counts: Vec<u64>,
    pub sum_s: f64,
}

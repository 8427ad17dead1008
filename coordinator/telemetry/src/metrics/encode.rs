//! Metrics in OTLP's terms, as totals or as changes.

use std::collections::HashMap;

use common::Micros;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::metrics::v1::{
    self as otlp, AggregationTemporality, metric::Data, number_data_point,
};
use opentelemetry_proto::transform::common::tonic::Attributes;

use super::catalog::BOUNDS;
use super::family::{Buckets, Family, Labels, Points};
use crate::settings::Temporality;

/// All times are since the Unix epoch.
pub struct Encoder {
    temporality: Temporality,
    started: Micros,
    /// By metric and labels. Only deltas need it.
    delivered: HashMap<(&'static str, Labels), Delivered>,
}

/// The total that the collector has been told of a counter or a histogram.
struct Delivered {
    at: Micros,
    sum: f64,
    counts: Vec<u64>,
}

impl Encoder {
    pub fn new(temporality: Temporality, run_started: Micros, now: Micros) -> Self {
        let started = if temporality == Temporality::Delta { now } else { run_started };
        Self { temporality, started, delivered: HashMap::new() }
    }

    /// Later deltas start from these totals.
    pub fn note_delivered(&mut self, families: Vec<Family>, at: Micros) {
        if self.temporality != Temporality::Delta {
            return;
        }
        let at = at.max(self.started);
        for Family { name, points, .. } in families {
            let mut note = |labels, sum, counts| {
                self.delivered.insert((name, labels), Delivered { at, sum, counts });
            };
            match points {
                Points::Counter(points) => {
                    points.into_iter().for_each(|(labels, sum)| note(labels, sum, Vec::new()));
                }
                Points::Histogram(points) => {
                    points.into_iter().for_each(|(labels, it)| note(labels, it.sum_s, it.counts));
                }
                Points::Gauge(_) => {}
            }
        }
    }

    pub fn metrics(&self, families: &[Family], now: Micros) -> Vec<otlp::Metric> {
        let families = families.iter().filter(|family| !family.points.is_empty());
        families.map(|family| self.metric(family, now)).collect()
    }

    fn metric(
        &self,
        &Family { name, unit, help, ref points }: &Family,
        now: Micros,
    ) -> otlp::Metric {
        let aggregation_temporality = match self.temporality {
            Temporality::Cumulative => AggregationTemporality::Cumulative.into(),
            Temporality::Delta => AggregationTemporality::Delta.into(),
        };
        let nothing = Delivered { at: self.started, sum: 0.0, counts: Vec::new() };
        let base =
            |labels: &Labels| self.delivered.get(&(name, labels.clone())).unwrap_or(&nothing);
        let numbers = |points: &[(Labels, f64)]| {
            points.iter().map(|(labels, value)| number(labels, *value, base(labels), now)).collect()
        };
        let data = match points {
            Points::Counter(points) => Data::Sum(otlp::Sum {
                data_points: numbers(points),
                aggregation_temporality,
                is_monotonic: true,
            }),
            Points::Gauge(points) => Data::Gauge(otlp::Gauge { data_points: numbers(points) }),
            Points::Histogram(points) => Data::Histogram(otlp::Histogram {
                data_points: points
                    .iter()
                    .map(|(labels, buckets)| histogram(labels, buckets, base(labels), now))
                    .collect(),
                aggregation_temporality,
            }),
        };
        otlp::Metric {
            name: format!("tokenstorm.{name}"),
            description: help.into(),
            unit: unit.into(),
            data: Some(data),
            ..Default::default()
        }
    }
}

fn number(labels: &Labels, value: f64, base: &Delivered, now: Micros) -> otlp::NumberDataPoint {
    otlp::NumberDataPoint {
        attributes: attributes(labels),
        start_time_unix_nano: base.at.0 * 1000,
        time_unix_nano: now.0 * 1000,
        value: Some(number_data_point::Value::AsDouble(value - base.sum)),
        ..Default::default()
    }
}

fn histogram(
    labels: &Labels,
    buckets: &Buckets,
    base: &Delivered,
    now: Micros,
) -> otlp::HistogramDataPoint {
    let mut bucket_counts = buckets.counts.clone();
    for (count, &delivered) in bucket_counts.iter_mut().zip(&base.counts) {
        *count = count.saturating_sub(delivered);
    }
    otlp::HistogramDataPoint {
        attributes: attributes(labels),
        start_time_unix_nano: base.at.0 * 1000,
        time_unix_nano: now.0 * 1000,
        count: bucket_counts.iter().sum(),
        sum: Some(buckets.sum_s - base.sum),
        bucket_counts,
        explicit_bounds: BOUNDS.iter().map(|bound| bound.as_secs_f64()).collect(),
        ..Default::default()
    }
}

fn attributes(labels: &Labels) -> Vec<KeyValue> {
    let pairs =
        labels.iter().map(|(name, value)| opentelemetry::KeyValue::new(*name, value.clone()));
    Attributes::from(pairs).0
}

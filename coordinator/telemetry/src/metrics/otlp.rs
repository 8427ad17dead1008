//! Metrics by OTLP. They are cumulative, so the next export makes up for one that failed.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use common::Micros;
use http::header::CONTENT_TYPE;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_client::MetricsServiceClient;
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::metrics::v1::{self as otlp, metric::Data, number_data_point};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::transform::common::tonic::{Attributes, ResourceAttributesWithSchema};
use prost::Message;
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;

use super::catalog::{BOUNDS, collect};
use super::family::{Buckets, Family, Labels, Points};
use crate::connect::root_cause;
use crate::error::Error;
use crate::resource::resource;
use crate::run_end::RunEnd;
use crate::settings::{Collector, Protocol, Settings};
use crate::state::Shared;

/// The standard minute would give a short run a single point.
const DEFAULT_INTERVAL: Duration = Duration::from_secs(10);

/// It leaves out the collector's own words, which may repeat a credential.
#[derive(Debug, thiserror::Error)]
enum ExportError {
    #[error("{0}")]
    Transport(String),
    #[error("gRPC status {0:?}")]
    Grpc(tonic::Code),
    #[error("HTTP status {0}")]
    Http(http::StatusCode),
    #[error("it was too slow")]
    TooSlow,
}

enum Client {
    Grpc(Channel),
    Http(reqwest::Client),
}

pub struct Pusher {
    client: Client,
    collector: Collector,
    interval: Duration,
    resource: Resource,
    shared: Arc<Shared>,
}

impl Pusher {
    pub fn new(
        collector: Collector,
        settings: &Settings,
        shared: Arc<Shared>,
    ) -> Result<Self, Error> {
        let client = match collector.protocol {
            Protocol::Grpc => Client::Grpc(collector.grpc_channel()?),
            Protocol::Http => Client::Http(collector.http_client()?),
        };
        let interval = settings.millis("OTEL_METRIC_EXPORT_INTERVAL")?.unwrap_or(DEFAULT_INTERVAL);
        let attributes = ResourceAttributesWithSchema::from(&resource(&shared.spec)).attributes;
        let resource = Resource { attributes: attributes.0, ..Resource::default() };
        Ok(Self { client, collector, interval, resource, shared })
    }

    pub async fn run(self, end: RunEnd) {
        let regularly = async {
            loop {
                tokio::time::sleep(self.interval).await;
                self.export().await;
            }
        };
        tokio::select! {
            () = regularly => {}
            () = end.clone().wait() => {}
        }
        if !end.limit(self.export()).await {
            self.note_failure(ExportError::TooSlow);
        }
    }

    async fn export(&self) {
        let message = self.message(collect(self.shared.clone()).await);
        if let Err(cause) = self.send(message).await {
            self.note_failure(cause);
        }
    }

    fn note_failure(&self, cause: ExportError) {
        let mut export_stats = self.shared.export_stats();
        export_stats.metric_exports_failed += 1;
        export_stats.metric_error = Some(cause.to_string());
    }

    async fn send(&self, message: ExportMetricsServiceRequest) -> Result<(), ExportError> {
        match &self.client {
            Client::Grpc(channel) => {
                let mut request = tonic::Request::new(message);
                *request.metadata_mut() = MetadataMap::from_headers(self.collector.headers.clone());
                let reply = MetricsServiceClient::new(channel.clone()).export(request).await;
                reply.map(drop).map_err(|status| match std::error::Error::source(&status) {
                    Some(cause) => ExportError::Transport(root_cause(cause)),
                    None => ExportError::Grpc(status.code()),
                })
            }
            Client::Http(client) => {
                let request = client.post(self.collector.url.clone()).body(message.encode_to_vec());
                let reply = request.header(CONTENT_TYPE, "application/x-protobuf").send().await;
                let status = reply
                    .map_err(|error| ExportError::Transport(root_cause(&error.without_url())))?
                    .status();
                status.is_success().then_some(()).ok_or(ExportError::Http(status))
            }
        }
    }

    fn message(&self, families: Vec<Family>) -> ExportMetricsServiceRequest {
        let now = Micros::from(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        let period = Period { from_ns: self.shared.spec.started.0 * 1000, until_ns: now.0 * 1000 };
        let scope = otlp::ScopeMetrics {
            scope: Some(InstrumentationScope { name: "tokenstorm".into(), ..Default::default() }),
            metrics: families.into_iter().map(|family| period.metric(family)).collect(),
            ..Default::default()
        };
        let resource_metrics = vec![otlp::ResourceMetrics {
            resource: Some(self.resource.clone()),
            scope_metrics: vec![scope],
            ..Default::default()
        }];
        ExportMetricsServiceRequest { resource_metrics }
    }
}

/// Since the Unix epoch.
struct Period {
    from_ns: u64,
    until_ns: u64,
}

impl Period {
    fn metric(&self, Family { name, unit, help, points }: Family) -> otlp::Metric {
        let aggregation_temporality = otlp::AggregationTemporality::Cumulative.into();
        let numbers = |points: Vec<_>| points.into_iter().map(|point| self.number(point)).collect();
        let data = match points {
            Points::Counter(points) => Data::Sum(otlp::Sum {
                data_points: numbers(points),
                aggregation_temporality,
                is_monotonic: true,
            }),
            Points::Gauge(points) => Data::Gauge(otlp::Gauge { data_points: numbers(points) }),
            Points::Histogram(points) => Data::Histogram(otlp::Histogram {
                data_points: points.into_iter().map(|point| self.histogram(point)).collect(),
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

    fn number(&self, (labels, value): (Labels, f64)) -> otlp::NumberDataPoint {
        otlp::NumberDataPoint {
            attributes: attributes(labels).0,
            start_time_unix_nano: self.from_ns,
            time_unix_nano: self.until_ns,
            value: Some(number_data_point::Value::AsDouble(value)),
            ..Default::default()
        }
    }

    fn histogram(&self, (labels, buckets): (Labels, Buckets)) -> otlp::HistogramDataPoint {
        otlp::HistogramDataPoint {
            attributes: attributes(labels).0,
            start_time_unix_nano: self.from_ns,
            time_unix_nano: self.until_ns,
            count: buckets.counts.iter().sum(),
            sum: Some(buckets.sum_s),
            bucket_counts: buckets.counts,
            explicit_bounds: BOUNDS.iter().map(|bound| bound.as_secs_f64()).collect(),
            ..Default::default()
        }
    }
}

fn attributes(labels: Labels) -> Attributes {
    labels.into_iter().map(|(name, value)| opentelemetry::KeyValue::new(name, value)).into()
}

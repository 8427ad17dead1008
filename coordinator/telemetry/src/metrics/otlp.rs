//! Pushes metrics by OTLP. The next export makes up for one that failed, with deltas too.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use common::Micros;
use http::header::CONTENT_TYPE;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_client::MetricsServiceClient;
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::metrics::v1 as otlp;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::transform::common::tonic::ResourceAttributesWithSchema;
use prost::Message;
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;

use super::batches;
use super::catalog::{collect, take_from_before_resume};
use super::encode::Encoder;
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
    encoder: Encoder,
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
        let encoder = Encoder::new(settings.temporality()?, shared.spec.started, now());
        Ok(Self { client, collector, interval, resource, encoder, shared })
    }

    /// An export under way at the run's end is finished first, or its deltas might count twice.
    pub async fn run(mut self, end: RunEnd) {
        let until_the_end = async {
            while tokio::time::timeout(self.interval, end.clone().wait()).await.is_err() {
                self.export().await;
            }
            self.export().await;
        };
        if !end.clone().limit(until_the_end).await {
            self.note_failure(ExportError::TooSlow);
        }
    }

    async fn export(&mut self) {
        let (families, now) = (collect(self.shared.clone()).await, now());
        let earlier = take_from_before_resume(self.shared.clone()).await;
        self.encoder.note_delivered(earlier, Micros::ZERO);
        let header_bytes = self.message(Vec::new()).encoded_len();
        let mut failure = None;
        for batch in batches::split(families, header_bytes) {
            match self.send(self.message(self.encoder.metrics(&batch, now))).await {
                Ok(()) => self.encoder.note_delivered(batch, now),
                Err(cause) => failure = Some(cause),
            }
        }
        if let Some(cause) = failure {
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

    fn message(&self, metrics: Vec<otlp::Metric>) -> ExportMetricsServiceRequest {
        let scope = otlp::ScopeMetrics {
            scope: Some(InstrumentationScope { name: "tokenstorm".into(), ..Default::default() }),
            metrics,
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
fn now() -> Micros {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().into()
}

//! An OTLP receiver that speaks gRPC and HTTP on one port.

use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::routing::post;
use http::HeaderMap;
use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_server::*;
use opentelemetry_proto::tonic::collector::metrics::v1::*;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::*;
use opentelemetry_proto::tonic::collector::trace::v1::*;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value::Value};
use opentelemetry_proto::tonic::metrics::v1::{ResourceMetrics, metric::Data};
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, Span};
use prost::Message;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Server, ServerTlsConfig};
use tonic::{Request, Response, Status};

#[derive(Default)]
pub struct Received {
    pub headers: Vec<HeaderMap>,
    pub spans: Vec<ResourceSpans>,
    pub metrics: Vec<ResourceMetrics>,
    /// While set, metrics that come by gRPC are refused.
    pub is_down: bool,
}

#[derive(Clone)]
pub struct Receiver {
    pub url: String,
    pub received: Arc<Mutex<Received>>,
}

impl Receiver {
    pub fn start(tls: Option<ServerTlsConfig>) -> Self {
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", incoming.local_addr().unwrap());
        let receiver = Self { url, received: Arc::default() };
        let (of_spans, of_metrics) = (receiver.clone(), receiver.clone());
        let take_spans = async move |headers: HeaderMap, body: Bytes| {
            of_spans.take_spans(headers, Message::decode(body).unwrap());
        };
        let take_metrics = async move |headers: HeaderMap, body: Bytes| {
            of_metrics.take_metrics(headers, Message::decode(body).unwrap());
        };
        let router = Routes::new(TraceServiceServer::new(receiver.clone()))
            .add_service(MetricsServiceServer::new(receiver.clone()))
            .into_axum_router()
            .route("/v1/traces", post(take_spans))
            .route("/v1/metrics", post(take_metrics));
        let mut server = Server::builder().accept_http1(true);
        if let Some(tls) = tls {
            server = server.tls_config(tls).unwrap();
        }
        tokio::spawn(server.add_routes(router.into()).serve_with_incoming(incoming));
        receiver
    }

    fn take_spans(&self, headers: HeaderMap, message: ExportTraceServiceRequest) {
        let mut received = self.received.lock().unwrap();
        received.headers.push(headers);
        received.spans.extend(message.resource_spans);
    }

    fn take_metrics(&self, headers: HeaderMap, message: ExportMetricsServiceRequest) {
        let mut received = self.received.lock().unwrap();
        received.headers.push(headers);
        received.metrics.extend(message.resource_metrics);
    }

    pub fn spans(&self) -> Vec<Span> {
        let batches = self.received.lock().unwrap().spans.clone();
        batches
            .into_iter()
            .flat_map(|batch| batch.scope_spans)
            .flat_map(|scope| scope.spans)
            .collect()
    }

    pub fn span(&self, name: &str) -> Span {
        self.spans().into_iter().find(|span| span.name == name).expect(name)
    }

    /// Every message's part of a metric.
    pub fn metric(&self, name: &str) -> Vec<Data> {
        let received = self.received.lock().unwrap();
        let metrics = received.metrics.iter().flat_map(|batch| &batch.scope_metrics[0].metrics);
        metrics.filter(|it| it.name == name).filter_map(|metric| metric.data.clone()).collect()
    }

    pub fn latest_metric(&self, name: &str) -> Data {
        self.metric(name).pop().expect(name)
    }
}

pub fn attribute(attributes: &[KeyValue], key: &str) -> Option<Value> {
    attributes.iter().find(|pair| pair.key == key)?.value.clone()?.value
}

pub fn text(value: &str) -> Option<Value> {
    Some(Value::StringValue(value.into()))
}

#[tonic::async_trait]
impl TraceService for Receiver {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        self.take_spans(request.metadata().clone().into_headers(), request.into_inner());
        Ok(Response::new(Default::default()))
    }
}

#[tonic::async_trait]
impl MetricsService for Receiver {
    async fn export(
        &self,
        request: Request<ExportMetricsServiceRequest>,
    ) -> Result<Response<ExportMetricsServiceResponse>, Status> {
        if self.received.lock().unwrap().is_down {
            return Err(Status::unavailable("down"));
        }
        self.take_metrics(request.metadata().clone().into_headers(), request.into_inner());
        Ok(Response::new(Default::default()))
    }
}

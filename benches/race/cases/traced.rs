//! What telemetry costs at its default sampling.

use std::future::IntoFuture;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Result, ensure};
use axum::body::Bytes;
use axum::{Router, routing::post};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use proto::Message;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use super::speed::PACED;
use crate::Bench;
use crate::clients::{Load, ours_alone};
use crate::figures::Figure;

pub fn traced(bench: &Bench) -> Result<Vec<Figure>> {
    let load = Load { requests: PACED.streams, ..PACED };
    let (runtime, spans) = (Runtime::new()?, Arc::new(AtomicUsize::new(0)));
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
    let collector = format!("telemetry.otlp_endpoint=http://{}", listener.local_addr()?);
    runtime.spawn(axum::serve(listener, receiver(spans.clone())).into_future());

    let plain = ours_alone(bench, &load, |run| run)?.usage;
    let traced = ours_alone(bench, &load, |run| {
        run.set(collector).set("telemetry.otlp_protocol=http/protobuf")
    })?;
    let spans = spans.load(Relaxed);
    ensure!(spans > 0, "no span reached the receiver");
    let extra = traced.usage.cpu.div_duration_f64(plain.cpu) - 1.0;
    Ok(vec![
        Figure::new("extra CPU, %", 100.0 * extra).at_most(5.0),
        Figure::new("spans received", spans as f64),
    ])
}

fn receiver(spans: Arc<AtomicUsize>) -> Router {
    let count_spans = async move |body: Bytes| {
        let batches = ExportTraceServiceRequest::decode(body).unwrap_or_default().resource_spans;
        let scopes = batches.iter().flat_map(|batch| &batch.scope_spans);
        spans.fetch_add(scopes.map(|scope| scope.spans.len()).sum(), Relaxed);
    };
    Router::new()
        .route("/v1/traces", post(count_spans))
        .route("/v1/metrics", post(async |_: Bytes| {}))
}

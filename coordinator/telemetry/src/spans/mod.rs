//! Spans: a bounded queue, and the task that empties it into the collector.
//!
//! The SDK's own batch processor does not say how many spans it drops.

mod recorder;
mod request;
mod run_trace;

use std::sync::Arc;
use std::time::Duration;

use common::Event;
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::error::OTelSdkError;
use opentelemetry_sdk::trace::{SpanData, SpanExporter as _};
use tokio::sync::mpsc;
use tonic::metadata::MetadataMap;

use self::recorder::Recorder;
use self::run_trace::RunTrace;
use crate::connect::connection_error;
use crate::error::Error;
use crate::resource::resource;
use crate::run_end::RunEnd;
use crate::settings::{Collector, Protocol, Settings};
use crate::state::Shared;

const EXPORT_EVERY: Duration = Duration::from_secs(1);
const MIN_DEFAULT_QUEUE: u32 = 2048;
const QUEUED_SECONDS: u32 = 5;
const MAX_QUEUE: u32 = 100_000;
/// At most 128 MiB of prompts and replies.
const MAX_QUEUE_WITH_CONTENT: u32 = 8192;
/// With or without prompts and replies, a batch stays under gRPC's usual 4 MiB.
const BATCH: usize = 512;
const BATCH_WITH_CONTENT: usize = 64;

enum Item {
    Request { worker: String, traced: Box<proto::Traced> },
    Event(Event),
}

pub struct Queue(mpsc::Sender<Item>);

impl Queue {
    pub fn offer(&self, commit: &journal::Commit, shared: &Shared) {
        let with_content = shared.spec.plan.telemetry.content;
        let requests = commit.frames.iter().flat_map(|accepted| {
            let with_ids = accepted.frame.traced.iter().filter(|traced| request::has_span(traced));
            with_ids.map(|traced| Item::Request {
                worker: accepted.worker.clone(),
                traced: Box::new(request::trimmed(traced, with_content)),
            })
        });
        let mut export_stats = shared.export_stats();
        for item in commit.events.iter().cloned().map(Item::Event).chain(requests) {
            export_stats.spans_offered += 1;
            export_stats.spans_dropped += u64::from(self.0.try_send(item).is_err());
        }
    }
}

pub struct Sender {
    queue: mpsc::Receiver<Item>,
    exporter: SpanExporter,
    batch_size: usize,
    recorder: Recorder,
    run_trace: RunTrace,
    shared: Arc<Shared>,
}

impl Sender {
    pub fn new(
        collector: &Collector,
        settings: &Settings,
        shared: Arc<Shared>,
    ) -> Result<(Queue, Self), Error> {
        let builder = SpanExporter::builder();
        let exporter = match collector.protocol {
            Protocol::Grpc => builder
                .with_tonic()
                .with_channel(collector.grpc_channel()?)
                .with_metadata(MetadataMap::from_headers(collector.headers.clone()))
                .with_timeout(collector.timeout)
                .build(),
            Protocol::Http => builder
                .with_http()
                .with_protocol(opentelemetry_otlp::Protocol::HttpBinary)
                .with_http_client(collector.http_client()?)
                .with_endpoint(collector.url.as_str())
                .with_timeout(collector.timeout)
                .build(),
        };
        let mut exporter = exporter.map_err(connection_error)?;
        exporter.set_resource(&resource(&shared.spec));

        let usual = settings.profile.max_spans_per_s().saturating_mul(QUEUED_SECONDS);
        let capacity = settings.count("OTEL_BSP_MAX_QUEUE_SIZE")?;
        let limit = if settings.profile.content { MAX_QUEUE_WITH_CONTENT } else { MAX_QUEUE };
        let capacity = capacity.unwrap_or(usual.max(MIN_DEFAULT_QUEUE)).min(limit);
        let (items, queue) = mpsc::channel(capacity as usize);
        let batch_size = if settings.profile.content { BATCH_WITH_CONTENT } else { BATCH };
        let recorder = Recorder::new(shared.spec.started);
        let run_trace = RunTrace::new(shared.spec.id);
        Ok((Queue(items), Self { queue, exporter, batch_size, recorder, run_trace, shared }))
    }

    pub async fn run(mut self, end: RunEnd) {
        let until_the_end = async {
            loop {
                let has_ended =
                    tokio::time::timeout(EXPORT_EVERY, end.clone().wait()).await.is_ok();
                self.export_all_due().await;
                if has_ended {
                    return;
                }
            }
        };
        end.clone().limit(until_the_end).await;
    }

    /// The run's own spans bypass the queue, so that requests cannot crowd them out.
    async fn export_all_due(&mut self) {
        let mut spans = self.run_trace.due_spans(&self.recorder, &self.shared);
        self.shared.export_stats().spans_offered += spans.len() as u64;
        while !spans.is_empty() {
            self.export(spans.split_off(spans.len().saturating_sub(BATCH))).await;
        }
        for _ in 0..self.queue.len().div_ceil(self.batch_size) {
            let mut items = Vec::new();
            self.queue.recv_many(&mut items, self.batch_size).await;
            let log = self.shared.run().log.clone();
            let spans = items.into_iter().filter_map(|item| match item {
                Item::Event(event) => self.run_trace.event_span(&self.recorder, &event),
                Item::Request { worker, traced } => {
                    let origin = request::Origin {
                        spec: &self.shared.spec,
                        log: &log,
                        worker: &worker,
                        run_span: self.run_trace.root(),
                    };
                    request::span(&self.recorder, origin, &traced)
                }
            });
            self.export(spans.collect()).await;
        }
    }

    async fn export(&self, spans: Vec<SpanData>) {
        let count = spans.len() as u64;
        let result = self.exporter.export(spans).await;
        let mut export_stats = self.shared.export_stats();
        match result {
            Ok(()) => export_stats.spans_delivered += count,
            Err(error) => {
                export_stats.spans_dropped += count;
                export_stats.span_error = Some(match error {
                    OTelSdkError::InternalFailure(cause) => cause,
                    other => other.to_string(),
                });
            }
        }
    }
}

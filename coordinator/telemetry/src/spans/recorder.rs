//! Turns `tracing` spans into OpenTelemetry's, for things that happened earlier and elsewhere.

use std::sync::{Mutex, mpsc};
use std::time::{Duration, SystemTime};

use common::{Micros, Span};
use opentelemetry::trace::{SpanContext, SpanId, TraceFlags, TraceId, TraceState, TracerProvider};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{Sampler, SdkTracerProvider, SpanData, SpanProcessor};
use tracing::{Dispatch, Level};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

/// A span's real ids and times, which replace those that `tracing` generates.
pub struct SpanHeader {
    pub context: SpanContext,
    pub parent: Option<SpanId>,
    pub time: Span,
}

pub fn sampled(trace: TraceId, span: SpanId) -> SpanContext {
    SpanContext::new(trace, span, TraceFlags::SAMPLED, false, TraceState::NONE)
}

/// `tracing` would export a `u64` as text.
pub fn number(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

/// It has a subscriber of its own, so the process's log lines and their filter play no part.
pub struct Recorder {
    subscriber: Dispatch,
    closed: Mutex<mpsc::Receiver<SpanData>>,
    run_started: Micros,
}

impl Recorder {
    pub fn new(run_started: Micros) -> Self {
        let (sender, closed) = mpsc::channel();
        let provider = SdkTracerProvider::builder()
            .with_sampler(Sampler::AlwaysOn)
            .with_span_processor(ChannelProcessor(sender))
            .build();
        let layer = tracing_opentelemetry::layer()
            .with_tracer(provider.tracer("tokenstorm"))
            .with_location(false)
            .with_threads(false)
            .with_target(false)
            .with_tracked_inactivity(false);
        // An unfiltered subscriber would enable every library's call sites, across the whole
        // process.
        let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::INFO);
        let subscriber = Dispatch::new(tracing_subscriber::registry().with(layer).with(ours));
        Self { subscriber, closed: Mutex::new(closed), run_started }
    }

    pub fn wall_time(&self, run_time: Micros) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from(self.run_started + run_time)
    }

    pub fn record(
        &self,
        header: SpanHeader,
        describe: impl FnOnce() -> tracing::Span,
    ) -> Option<SpanData> {
        tracing::dispatcher::with_default(&self.subscriber, || drop(describe()));
        Some(SpanData {
            span_context: header.context,
            parent_span_id: header.parent.unwrap_or(SpanId::INVALID),
            start_time: self.wall_time(header.time.from),
            end_time: self.wall_time(header.time.until),
            ..self.closed.lock().ok()?.try_recv().ok()?
        })
    }
}

#[derive(Debug)]
struct ChannelProcessor(mpsc::Sender<SpanData>);

impl SpanProcessor for ChannelProcessor {
    fn on_start(&self, _: &mut opentelemetry_sdk::trace::Span, _: &opentelemetry::Context) {}

    fn on_end(&self, span: SpanData) {
        // The receiver lives as long as the subscriber.
        let _ = self.0.send(span);
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}

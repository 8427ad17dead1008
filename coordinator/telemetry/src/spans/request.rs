//! A request's span, following the GenAI semantic conventions. Each is the root of its own trace.

use common::plan::Capabilities;
use common::{Cell, Micros, RunLog, RunSpec, Span};
use opentelemetry::trace::{SpanContext, SpanId, Status, TraceId};
use opentelemetry::{Array, Value};
use opentelemetry_sdk::trace::SpanData;
use proto::record::Outcome;
use proto::{Record, Traced};
use serde_json::json;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use url::Url;

use super::recorder::{Recorder, SpanHeader, number, sampled};
use crate::state::Phase;

const MAX_CONTENT_BYTES: usize = 8 << 10;

pub struct Origin<'a> {
    pub spec: &'a RunSpec,
    pub log: &'a RunLog,
    pub worker: &'a str,
    pub run_span: SpanContext,
}

fn context_of(record: &Record) -> Option<SpanContext> {
    let (trace, span) = record.trace.as_ref()?.split_first_chunk()?;
    Some(sampled(TraceId::from_bytes(*trace), SpanId::from_bytes(span.try_into().ok()?)))
}

pub fn has_span(traced: &Traced) -> bool {
    traced.record.as_ref().and_then(context_of).is_some()
}

/// A copy of bounded size, to queue.
pub fn trimmed(traced: &Traced, with_content: bool) -> Traced {
    let cut = |text: &Option<String>| {
        let text = text.as_ref().filter(|_| with_content)?;
        Some(text[..text.floor_char_boundary(MAX_CONTENT_BYTES)].to_owned())
    };
    let record = traced.record.clone().map(|record| Record { event_gaps_us: Vec::new(), ..record });
    Traced { record, prompt: cut(&traced.prompt), reply: cut(&traced.reply) }
}

fn messages(role: &str, text: &Option<String>) -> Option<String> {
    let parts = json!([{ "type": "text", "content": text.as_ref()? }]);
    Some(json!([{ "role": role, "parts": parts }]).to_string())
}

pub fn span(recorder: &Recorder, origin: Origin, traced: &Traced) -> Option<SpanData> {
    let Origin { spec, log, worker, run_span } = origin;
    let record = traced.record.as_ref()?;
    let cell = Cell::from(record.cell?);
    let plan = log.steps.get(cell.step.index()).map_or(&spec.plan, |it| spec.plan.of(&it.step));
    let endpoint = plan.endpoints.get(cell.lane.endpoint.index())?;
    let request = plan.requests.get(cell.request_type.index())?;
    let region = log.regions.get(cell.lane.region.index())?;
    let target = endpoint.target(region);
    let url = Url::parse(&target.url).ok();
    let model = request.model.as_ref().unwrap_or(&target.model);
    let Capabilities { operation, provider, .. } = endpoint.api.capabilities();
    let seconds = |micros: u64| Micros(micros).as_secs_f64();
    let if_any = |tokens: u64| (tokens > 0).then(|| number(tokens));

    let sent = Micros(record.due_us) + Micros(record.send_lag_us);
    let time =
        Span { from: sent, until: sent + Micros(record.e2e_us.or(record.ttft_us).unwrap_or(0)) };
    recorder.record(SpanHeader { context: context_of(record)?, parent: None, time }, || {
        let span = tracing::info_span!(
            "request",
            otel.name = format!("{operation} {model}").trim_end(),
            otel.kind = "client",
            gen_ai.operation.name = operation,
            gen_ai.provider.name = provider,
            gen_ai.request.model = model,
            gen_ai.request.max_tokens = if_any(record.asked_output_tokens.into()),
            gen_ai.request.stream = request.stream,
            gen_ai.usage.input_tokens = if_any(record.input_tokens),
            gen_ai.usage.output_tokens = if_any(record.output_tokens),
            gen_ai.usage.cache_read.input_tokens = if_any(record.cached_tokens),
            gen_ai.usage.reasoning.output_tokens = if_any(record.reasoning_tokens),
            gen_ai.input.messages = messages("user", &traced.prompt),
            gen_ai.output.messages = messages("assistant", &traced.reply),
            server.address = url.as_ref().and_then(Url::host_str),
            server.port = url.as_ref().and_then(Url::port_or_known_default).map(i64::from),
            http.response.status_code = record.status.map(i64::from),
            "error.type" = record.error_kind,
            tokenstorm.endpoint = endpoint.name,
            tokenstorm.region = region,
            tokenstorm.worker = worker,
            tokenstorm.request_type = request.name,
            tokenstorm.phase = Phase::of(log, cell).map(Phase::name),
            tokenstorm.turn = i64::from(record.turn),
            tokenstorm.outcome = record.outcome().as_str_name().to_lowercase(),
            tokenstorm.good = record.good,
            tokenstorm.backend = record.backend,
            tokenstorm.send_lag_s = seconds(record.send_lag_us),
            tokenstorm.ttft_s = record.ttft_us.map(seconds),
            tokenstorm.tpot_s = record.tpot_us.map(seconds),
            tokenstorm.cost_usd = record.cost_picodollars.map(|cost| common::Money(cost).as_usd()),
        );
        span.add_link(run_span);
        if let Some(reason) = &record.finish_reason {
            let reasons = Value::Array(Array::String(vec![reason.clone().into()]));
            span.set_attribute("gen_ai.response.finish_reasons", reasons);
        }
        if record.outcome() == Outcome::Failed {
            span.set_status(Status::error(record.error_message.clone().unwrap_or_default()));
        }
        let first_answer_us = record.first_answer_us.filter(|&at| Some(at) != record.ttft_us);
        for (name, after_us) in [
            ("connected", record.connect_us),
            ("first_token", record.ttft_us),
            ("first_answer_token", first_answer_us),
        ] {
            if let Some(after_us) = after_us {
                let at = recorder.wall_time(sent + Micros(after_us));
                span.add_event_with_timestamp(name, at, Vec::new());
            }
        }
        span
    })
}

//! `requests.jsonl`: a line for each request record.

use std::io::{self, Write};

use common::{Money, RequestIds, StepId};
use proto::Record;
use proto::record::Outcome;
use serde::Serialize;

use crate::run::{Phase, Run};

#[derive(Serialize)]
struct Row<'a> {
    index: u64,
    turn: u32,
    /// What `{{session}}` and `{{request}}` stood for.
    session: String,
    request_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    recorded_session: Option<&'a str>,
    phase: Phase,
    step: StepId,
    stage: &'a str,
    endpoint: &'a str,
    region: &'a str,
    worker: &'a str,
    request: &'a str,
    outcome: &'static str,
    good: bool,
    due_ms: f64,
    sent_ms: Option<f64>,
    send_lag_ms: Option<f64>,
    connect_ms: Option<f64>,
    ttft_ms: Option<f64>,
    first_answer_ms: Option<f64>,
    tpot_ms: Option<f64>,
    longest_gap_ms: Option<f64>,
    e2e_ms: Option<f64>,
    asked_input_tokens: Option<u32>,
    input_tokens: u64,
    cached_tokens: u64,
    ideal_cached_tokens: u64,
    /// How long its prefix had lain unused on its backend.
    cache_idle_ms: Option<f64>,
    asked_output_tokens: u32,
    output_tokens: u64,
    reasoning_tokens: u64,
    tool_calls: u32,
    cost_usd: Option<f64>,
    weight: u32,
    retries: u32,
    status: Option<u32>,
    finish_reason: Option<&'a str>,
    error: Option<&'a str>,
    error_message: Option<&'a str>,
    backend: Option<&'a str>,
    trace_id: Option<String>,
    span_id: Option<String>,
    /// Each text event's time from the send.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    event_ms: Vec<f64>,
}

pub struct RequestRows<'a> {
    run: &'a Run,
    line: Vec<u8>,
}

fn ms(micros: u64) -> f64 {
    micros as f64 / 1e3
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Its trace id and its span id, if it has a span.
pub fn trace_ids(record: &Record) -> Option<(String, String)> {
    let (trace, span) = record.trace.as_ref()?.split_at_checked(16)?;
    Some((hex(trace), hex(span)))
}

impl<'a> RequestRows<'a> {
    pub fn new(run: &'a Run) -> Self {
        Self { run, line: Vec::new() }
    }

    pub fn write(&mut self, out: &mut impl Write, worker: &str, record: &Record) -> io::Result<()> {
        let run = self.run;
        let cell = record.cell.unwrap_or_default().into();
        let phase = run.phase(&cell);
        let stage =
            run.step(cell.step).and_then(|log| log.step.shape.stages.get(cell.stage.index()));
        let lag = Some(record.send_lag_us).filter(|_| record.outcome() != Outcome::Skipped);
        let (trace_id, span_id) = trace_ids(record).unzip();
        let event_times = record.event_gaps_us.iter().scan(0_u64, |time, &gap| {
            *time = time.saturating_add(gap);
            Some(ms(*time))
        });
        let run_id = run.contents.state.spec.id;
        let ids = RequestIds::new(run_id, cell.step, cell.lane, record.index, record.turn);
        let row = Row {
            index: record.index,
            turn: record.turn,
            session: ids.session.to_string(),
            request_id: ids.request.to_string(),
            recorded_session: record.recorded_session.as_deref(),
            tool_calls: record.tool_calls,
            retries: record.retries,
            phase,
            step: cell.step,
            stage: stage.map_or("", |stage| &stage.name),
            endpoint: run.endpoint_name(cell.lane.endpoint),
            region: run.region_name(cell.lane.region),
            worker,
            request: run.request_name(cell.request_type),
            outcome: match record.outcome() {
                Outcome::Succeeded => "succeeded",
                Outcome::Failed => "failed",
                Outcome::Cancelled => "cancelled",
                Outcome::Skipped => "skipped",
            },
            good: record.good,
            due_ms: ms(record.due_us),
            sent_ms: lag.map(|lag| ms(record.due_us.saturating_add(lag))),
            send_lag_ms: lag.map(ms),
            connect_ms: record.connect_us.map(ms),
            ttft_ms: record.ttft_us.map(ms),
            first_answer_ms: record.first_answer_us.map(ms),
            tpot_ms: record.tpot_us.map(ms),
            longest_gap_ms: record.longest_gap_us.map(ms),
            e2e_ms: record.e2e_us.map(ms),
            asked_input_tokens: record.asked_input_tokens,
            input_tokens: record.input_tokens,
            cached_tokens: record.cached_tokens,
            ideal_cached_tokens: record
                .reuse
                .as_ref()
                .map_or(record.cached_tokens, |it| it.ideal_tokens),
            cache_idle_ms: record
                .reuse
                .as_ref()
                .and_then(|it| Some(ms(it.held.last()?.since_end_us))),
            asked_output_tokens: record.asked_output_tokens,
            output_tokens: record.output_tokens,
            reasoning_tokens: record.reasoning_tokens,
            cost_usd: record.cost_picodollars.map(|cost| Money(cost).as_usd()),
            weight: record.weight.max(1),
            status: record.status,
            finish_reason: record.finish_reason.as_deref(),
            error: record.error_kind.as_deref(),
            error_message: record.error_message.as_deref(),
            backend: record.backend.as_deref(),
            trace_id,
            span_id,
            event_ms: event_times.collect(),
        };
        self.line.clear();
        serde_json::to_writer(&mut self.line, &row)?;
        self.line.push(b'\n');
        out.write_all(&self.line)
    }
}

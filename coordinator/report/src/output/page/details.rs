//! The tables that only the page has room for.

use common::Micros;
use serde_json::Value;

use crate::Report;
use crate::output::requests::trace_ids;
use crate::output::table::Table;
use crate::output::tables;
use crate::run::Scope;
use crate::summary::Summary;
use crate::text::{about, count, millis, number, or_absent, percent, shorten};

const SLOWEST_PER_ENDPOINT: usize = 10;
const MAX_TEXT: usize = 500;

fn run_time(seconds: f64) -> String {
    Micros::from_secs_f64(seconds).to_string()
}

pub fn over_time(summary: &Summary) -> impl Iterator<Item = Table> {
    let headings =
        ["<", "from", "until", "tokens/s", "TTFT p50", "TTFT p95", "TPOT p50", "E2E p95", "failed"];
    let mut drift = Table::new("Whether it changed while the load stayed the same", &headings);
    for each in &summary.drift {
        let samples = [
            ("first fifth", &each.first),
            ("last fifth", &each.last),
            ("worst interval", &each.worst),
        ];
        for (name, sample) in samples {
            drift.add([
                about(&each.label, name),
                run_time(sample.from_s),
                run_time(sample.until_s),
                or_absent(sample.output_tokens_per_s, number),
                or_absent(sample.ttft_p50_ms, millis),
                or_absent(sample.ttft_p95_ms, millis),
                or_absent(sample.tpot_p50_ms, millis),
                or_absent(sample.e2e_p95_ms, millis),
                or_absent(sample.error_rate, percent),
            ]);
        }
    }
    let mut stalls =
        Table::new("The longest pause inside a reply", &["<", "length", "request due at"]);
    for stall in &summary.stalls {
        let due = or_absent(stall.longest_stall_at_s, run_time);
        stalls.add([stall.label.clone(), millis(stall.longest_stall_ms), due]);
    }
    drift.finish().into_iter().chain(stalls.finish())
}

pub fn slowest(report: &Report) -> Option<Table> {
    let run = &report.run;
    let headings = [
        "<",
        "<worker",
        "index",
        "due",
        "E2E",
        "TTFT",
        "longest gap",
        "tokens in",
        "tokens out",
        "<trace",
    ];
    let mut table = Table::new("Slowest requests", &headings);
    let time =
        |micros: Option<u64>| or_absent(micros, |micros| millis(Micros(micros).as_millis_f64()));
    for (endpoint, _) in run.endpoints() {
        let records = run.contents.slowest.iter();
        let records =
            records.filter_map(|each| Some((each, common::Cell::from(each.record.cell?))));
        let own = records.filter(|(_, cell)| cell.lane.endpoint == endpoint);
        for (each, cell) in own.take(SLOWEST_PER_ENDPOINT) {
            let record = &each.record;
            let scope = Scope { request_type: Some(cell.request_type), ..Scope::default() };
            table.add([
                run.label(scope.in_lane(cell.lane)),
                each.worker.clone(),
                count(record.index),
                Micros(record.due_us).to_string(),
                time(record.e2e_us),
                time(record.ttft_us),
                time(record.longest_gap_us),
                count(record.input_tokens),
                count(record.output_tokens),
                or_absent(trace_ids(record), |(trace, _)| trace),
            ]);
        }
    }
    table.finish()
}

pub fn workers(summary: &Summary) -> impl Iterator<Item = Table> {
    let headings = [
        "<",
        "<region",
        "<state",
        "cores",
        "cores used",
        "at peak",
        "saturated",
        "loop delay",
        "open files",
        "ports",
    ];
    let mut health = Table::new("Workers", &headings);
    for worker in &summary.workers {
        health.add([
            worker.name.clone(),
            worker.region.clone(),
            worker.presence.to_string(),
            count(worker.cores.into()),
            or_absent(worker.mean_cores_used, number),
            number(worker.peak_cores_used),
            or_absent(worker.saturated, percent),
            or_absent(worker.mean_loop_delay_ms, millis),
            or_absent(worker.open_files_used, percent),
            or_absent(worker.local_ports_used, percent),
        ]);
    }
    let mut events = Table::new("Events", &["time", "<what happened"]);
    for event in &summary.events {
        events.add([run_time(event.at_s), shorten(&event.text, MAX_TEXT)]);
    }
    [health.finish(), tables::split(summary, "By worker", &summary.by_worker), events.finish()]
        .into_iter()
        .flatten()
}

/// A value's leaves as `name: value`, without those that are absent.
fn describe(value: &Value) -> Option<String> {
    let join = |parts: Vec<String>, separator| (!parts.is_empty()).then(|| parts.join(separator));
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        Value::Array(items) => join(items.iter().filter_map(describe).collect(), "; "),
        Value::Object(fields) => {
            let named = fields.iter().filter_map(|(name, field)| {
                let text = describe(field)?;
                Some(if field.is_object() {
                    format!("{name} ({text})")
                } else {
                    format!("{name}: {text}")
                })
            });
            join(named.collect(), " · ")
        }
        _ => Some(value.to_string()),
    }
}

pub fn config(summary: &Summary) -> Option<Table> {
    let mut table = Table::new("What was measured, and how", &["<", "<"]);
    let config = serde_json::to_value(&summary.config).ok()?;
    for (part, value) in config.as_object()? {
        let part = part.replace('_', " ");
        let rows = match value.as_object().filter(|named| named.values().all(Value::is_object)) {
            Some(named) => named.iter().map(|(name, each)| (about(&part, name), each)).collect(),
            None => vec![(part, value)],
        };
        for (name, value) in rows {
            if let Some(text) = describe(value) {
                table.add([name, shorten(&text, MAX_TEXT)]);
            }
        }
    }
    table.add_note("A sampling setting that is not listed is the server's default.");
    table.finish()
}

//! The tables of sessions, and of their calls by number and by length of context.

use common::{Count, Metric, Share, Tally, ratio};
use journal::Slice;

use super::table::Table;
use crate::Report;
use crate::figures::{context_name, percentile_ms};
use crate::run::Scope;
use crate::text::{counted, millis, number, or_absent, percent};

/// Up to this many turns, each has a row of its own.
const TURNS_SHOWN_APART: u32 = 8;

/// For each endpoint, in a run that has one result.
pub fn whole(report: &Report) -> Option<Table> {
    let summary = &report.summary;
    let headings = [
        "<endpoint",
        "started",
        "completed",
        "failed",
        "cut off",
        "p50",
        "p90",
        "p95",
        "tool calls",
    ];
    let mut table = Table::new("Sessions, and how long they took", &headings);
    let (mut midway, mut unended, mut not_sent) = (0, 0, 0);
    for (name, group) in summary.by_endpoint.0.iter().filter(|_| !summary.pools_steps()) {
        let Some(sessions) = &group.sessions else { continue };
        let name = if summary.by_endpoint.0.len() > 1 { name.clone() } else { String::new() };
        let counts = [sessions.started, sessions.completed, sessions.failed, sessions.cut_off];
        let times = &sessions.estimated_ms;
        let times = [times.p50, times.p90, times.p95].map(|ms| or_absent(ms, millis));
        let calls =
            or_absent(Some(group.tool_calls.calls).filter(|&it| it > 0), |it| it.to_string());
        table.add(
            [name].into_iter().chain(counts.map(|it| it.to_string())).chain(times).chain([calls]),
        );
        midway += sessions.midway;
        unended += sessions.failed + sessions.cut_off;
        not_sent += sessions.calls_not_sent;
    }
    if midway > 0 {
        table.add_note(&format!(
            "{midway} started midway, with their cache primed, and are not timed."
        ));
    }
    if unended > 0 {
        table.add_note(
            "The times allow for sessions that failed or were cut off, and one is missing if too few completed.",
        );
    }
    if not_sent > 0 {
        table.add_note(&format!("Failures left {} unsent.", counted(not_sent, "later call")));
    }
    table.finish()
}

/// Calls of one endpoint that are alike in one way.
pub struct Calls {
    pub name: String,
    pub tally: Tally,
}

impl Calls {
    pub fn mean_prompt(&self) -> Option<f64> {
        ratio(self.tally.counts[Count::InputTokens], self.tally.counts[Count::Succeeded])
    }
}

/// Adjacent slices of the same name are pooled.
fn calls_by(report: &Report, scope: Scope, name: impl Fn(&Slice) -> Option<String>) -> Vec<Calls> {
    let mut groups = Vec::<Calls>::new();
    for (slice, name) in report.run.slices().into_iter().filter_map(|it| Some((it, name(it)?))) {
        let parts = report.run.parts(Scope { slice: Some(slice), ..scope });
        let tally: Tally = parts.iter().map(|part| &part.totals.tally).sum();
        match groups.last_mut().filter(|last| last.name == name) {
            Some(last) => last.tally.merge(&tally),
            None => groups.push(Calls { name, tally }),
        }
    }
    groups.retain(|calls| calls.tally.sent() > 0);
    groups
}

pub fn by_context(report: &Report, scope: Scope) -> Vec<Calls> {
    calls_by(report, scope, |slice| match slice {
        Slice::Context(least) => Some(context_name(*least)),
        _ => None,
    })
}

/// In ranges that double.
fn by_number(report: &Report, scope: Scope) -> Vec<Calls> {
    calls_by(report, scope, |slice| match *slice {
        Slice::Turn(turn @ 0..2) => Some(turn.to_string()),
        Slice::Turn(turn) => {
            Some(format!("{}-{}", 1_u64 << turn.ilog2(), (2_u64 << turn.ilog2()) - 1))
        }
        _ => None,
    })
}

/// Each endpoint's label, and its calls in the step that the report describes.
pub fn scopes(report: &Report) -> impl Iterator<Item = (String, Scope<'static>)> {
    let endpoints = report.run.endpoints().filter(|_| !report.summary.pools_steps());
    endpoints.map(|(id, _)| {
        let scope = Scope { endpoint: Some(id), ..Scope::default() };
        (report.run.label(scope), Scope { step: report.summary.overall_step, ..scope })
    })
}

fn table_of(
    report: &Report,
    (title, heading): (&str, &str),
    groups: fn(&Report, Scope) -> Vec<Calls>,
) -> Option<Table> {
    let headings =
        [heading, "calls", "errors", "prompt", "cached", "TTFT p50", "TTFT p95", "E2E p95"];
    let (mut table, mut most_rows) = (Table::new(title, &headings), 0);
    for (label, scope) in scopes(report) {
        let groups = groups(report, scope);
        most_rows = most_rows.max(groups.len());
        for calls in groups {
            let Calls { name, tally } = &calls;
            let time = |metric, share| or_absent(percentile_ms(tally, metric, share), millis);
            let cached = ratio(tally.counts[Count::CachedTokens], tally.counts[Count::InputTokens]);
            table.add([
                if label.is_empty() { name.clone() } else { format!("{label} / {name}") },
                tally.sent().to_string(),
                or_absent(tally.error_rate().filter(|&rate| rate > 0.0), percent),
                or_absent(calls.mean_prompt(), number),
                or_absent(cached.filter(|_| report.summary.overall.tokens.cached > 0), percent),
                time(Metric::Ttft, Share::P50),
                time(Metric::Ttft, Share::P95),
                time(Metric::E2e, Share::P95),
            ]);
        }
    }
    table.finish().filter(|_| most_rows > 1)
}

/// `None` while sessions are short enough for a row for each turn.
pub fn calls_by_number(report: &Report) -> Option<Table> {
    let is_late = |slice: &&Slice| matches!(slice, Slice::Turn(turn) if *turn >= TURNS_SHOWN_APART);
    report.run.slices().iter().find(|slice| is_late(slice))?;
    table_of(report, ("By call of the session, counting from 0", "<call"), by_number)
}

pub fn calls_by_context(report: &Report) -> Option<Table> {
    table_of(report, ("By length of context, in tokens", "<context"), by_context)
}

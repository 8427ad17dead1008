//! A status in words, for the dashboard and for plain lines alike.

use std::collections::BTreeMap;

pub use common::assessment::Outcome;
use common::grouped as count;
use common::{
    EndpointStatus, FinishedStep, Micros, Money, Presence, Status, StopReason, WorkerStatus,
};
use unicode_width::UnicodeWidthChar;

/// Text from a user or a server as one harmless line of at most `columns`.
pub fn fit(text: &str, columns: usize) -> String {
    let text = common::plain(text);
    // An emoji selector has no width of its own, but widens the character before it.
    let width = |letter: char| letter.width().unwrap_or(0).max((letter == '\u{fe0f}').into());
    if text.chars().map(width).sum::<usize>() <= columns {
        return text;
    }
    let mut used = 0;
    let fits = |&letter: &char| {
        used += width(letter);
        used < columns
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

pub fn clock(elapsed_s: f64) -> String {
    match elapsed_s as u64 {
        secs @ ..3600 => format!("{}:{:02}", secs / 60, secs % 60),
        secs => format!("{}:{:02}:{:02}", secs / 3600, secs / 60 % 60, secs % 60),
    }
}

pub fn time(millis: f64) -> String {
    Micros::from_secs_f64(millis / 1e3).to_string()
}

pub fn spend(status: &Status) -> Option<String> {
    let spent = Money::from_usd(status.spend_usd?);
    Some(match status.max_spend_usd {
        Some(cap) => format!("{spent} of {}", Money::from_usd(cap)),
        None => spent.to_string(),
    })
}

pub fn outcomes(endpoint: &EndpointStatus) -> String {
    let others = [(endpoint.failed, "failed"), (endpoint.skipped, "skipped")].into_iter();
    let shown = [(endpoint.succeeded, "ok")].into_iter().chain(others.filter(|it| it.0 > 0));
    shown.map(|(number, kind)| format!("{} {kind}", count(number))).collect::<Vec<_>>().join(", ")
}

pub fn slo(outcome: Outcome, endpoint: &EndpointStatus) -> String {
    let reason = endpoint.slo_reason.as_ref().map(|reason| format!(": {reason}"));
    format!("{outcome} so far{}", reason.unwrap_or_default())
}

pub fn throughput(endpoint: &EndpointStatus) -> String {
    if endpoint.requests_per_s == 0.0 {
        return "no recent rate".into();
    }
    let tokens = count(endpoint.output_tokens_per_s.round() as u64);
    format!("{:.1} req/s, {tokens} tok/s", endpoint.requests_per_s)
}

/// Its result comes before its figures, which a narrow window may cut.
pub fn finished(step: &FinishedStep, name_columns: usize) -> String {
    let tokens = step.output_tokens_per_s.filter(|&rate| rate > 0.0);
    let tokens = tokens.map(|rate| format!("{} tok/s", count(rate.round() as u64)));
    let latency = |name, p95: Option<f64>| Some(format!("{name} p95 {}", time(p95?)));
    let parts = [
        step.slo.map(|outcome| format!("SLO {outcome}")),
        tokens.or(step.requests_per_s.map(|rate| format!("{rate:.1} req/s"))),
        latency("ttft", step.ttft_p95_ms).or(latency("e2e", step.e2e_p95_ms)),
    ];
    let parts = Vec::from_iter(parts.into_iter().flatten());
    let result = if parts.is_empty() { "no request succeeded".into() } else { parts.join(", ") };
    format!("{}: {result}", fit(&step.name, name_columns))
}

/// What to do about a drain that the user is waiting for.
pub fn hint(status: &Status) -> Option<&'static str> {
    (status.stop_reason == Some(StopReason::Interrupted) && !status.ended)
        .then_some("A second Ctrl-C stops at once, as does `tokenstorm stop --now`.")
}

/// Some of a run's workers.
pub struct WorkerGroup<'a> {
    pub name: String,
    pub workers: Vec<&'a WorkerStatus>,
}

impl<'a> WorkerGroup<'a> {
    /// One for each region, but no more than `limit`: the last then holds all the rest.
    pub fn by_region(status: &'a Status, limit: usize) -> Vec<Self> {
        let mut regions = BTreeMap::<_, Vec<_>>::new();
        for worker in &status.workers {
            regions.entry(&worker.region).or_default().push(worker);
        }
        let mut groups: Vec<_> = regions
            .into_iter()
            .map(|(name, workers)| Self { name: name.clone(), workers })
            .collect();
        if groups.len() > limit {
            let rest = groups.split_off(limit - 1);
            let name = format!("{} regions", rest.len());
            groups
                .push(Self { name, workers: rest.into_iter().flat_map(|it| it.workers).collect() });
        }
        groups
    }

    pub fn has_lost_one(&self) -> bool {
        self.workers.iter().any(|worker| worker.presence == Presence::Lost)
    }

    pub fn describe(&self) -> String {
        let kinds = [Presence::Live, Presence::Leaving, Presence::Lost, Presence::Left];
        let mut parts: Vec<_> = (kinds.into_iter())
            .map(|kind| (self.workers.iter().filter(|it| it.presence == kind).count(), kind))
            .filter(|(number, _)| *number > 0)
            .map(|(number, kind)| format!("{number} {kind}"))
            .collect();
        let in_flight = self.workers.iter().map(|worker| u64::from(worker.in_flight)).sum();
        parts.push(format!("{} in flight", count(in_flight)));
        let live = self.workers.iter().filter(|worker| worker.presence == Presence::Live);
        let busiest = live.map(|worker| worker.cpu).reduce(f64::max);
        parts.extend(busiest.map(|cpu| format!("top CPU {:.0}%", cpu * 100.0)));
        parts.join(", ")
    }
}

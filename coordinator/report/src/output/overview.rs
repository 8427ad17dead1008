//! The lines that every format shows beside its tables.

use common::Micros;

use crate::Verdict;
use crate::figures::Group;
use crate::summary::Summary;
use crate::text::{count, number, percent, usd};

pub fn verdict_word(summary: &Summary) -> String {
    let word =
        if summary.verdict == Verdict::NoSlo { "DONE".into() } else { summary.verdict.to_string() };
    if summary.partial { format!("{word} (partial)") } else { word }
}

/// Each endpoint's totals, unless they would mix a study's steps. A lone endpoint has no name.
pub fn endpoints(summary: &Summary) -> Vec<(&str, &Group)> {
    let several = summary.by_endpoint.0.len() > 1;
    let shown = summary.by_endpoint.0.iter();
    shown
        .filter(|(_, group)| !summary.pools_steps() && group.requests.scheduled > 0)
        .map(|(name, group)| (if several { name.as_str() } else { "" }, group))
        .collect()
}

/// One endpoint's totals, as labelled sentences.
pub fn totals(group: &Group) -> Vec<(&'static str, String)> {
    let list =
        |parts: &[Option<String>]| parts.iter().flatten().cloned().collect::<Vec<_>>().join(", ");
    let some = |amount: u64, what: &str| (amount > 0).then(|| format!("{} {what}", count(amount)));
    let rate =
        |value: Option<f64>, what: &str| value.map(|value| format!("{} {what}", number(value)));
    let (requests, tokens, concurrency) = (&group.requests, &group.tokens, &group.concurrency);
    let per_million = &group.cost_per_million_tokens_usd;
    let unit_costs = [
        (per_million.output, "a million output tokens"),
        (per_million.input, "a million input tokens"),
        (per_million.total, "a million of both"),
    ];
    let unit_costs = unit_costs.iter().filter_map(|(it, of)| Some(format!("{} {of}", usd((*it)?))));
    let unit_costs = unit_costs.reduce(|first, next| format!("{first}, or {next}"));
    let lines = [
        (
            "Requests",
            list(&[
                Some(format!("{} succeeded", count(requests.succeeded))),
                some(requests.failed, "failed"),
                some(requests.cancelled, "cancelled"),
                some(requests.skipped, "skipped"),
                some(requests.unknown, "unknown"),
                group.duration_s.map(|seconds| format!("in {}", Micros::from_secs_f64(seconds))),
                rate(group.request_rate().filter(|&rate| rate > 0.0), "a second"),
                rate(group.offered_sessions_per_s.or(group.sessions_per_s), "sessions a second"),
                group.goodput.map(|share| format!("{} within the SLO (goodput)", percent(share))),
            ]),
        ),
        (
            "Tokens",
            list(&[
                some(tokens.input, "in"),
                some(tokens.output, "out"),
                some(tokens.cached, "cached"),
                some(tokens.reasoning, "reasoning"),
                some(group.wasted_tokens.output, "out in failed or cancelled requests"),
            ]),
        ),
        (
            "Throughput",
            list(
                &[
                    rate(group.throughput(), "output tokens/s"),
                    rate(
                        group.steady_output_tokens_per_s.and(group.output_tokens_per_s),
                        "counting the start and end",
                    ),
                    rate(group.per_user_tokens_per_s, "per user"),
                    rate(group.input_tokens_per_s, "input tokens/s"),
                ]
                .map(|part| part.filter(|_| requests.succeeded > 0)),
            ),
        ),
        (
            "Concurrency",
            list(
                &[
                    concurrency.offered.as_ref().map(|users| format!("{users} offered")),
                    rate(concurrency.mean, "mean"),
                    concurrency.peak.map(|peak| format!("{peak} peak")),
                    rate(concurrency.littles_law, "expected from the rate and latency"),
                ]
                .map(|part| part.filter(|_| requests.succeeded > 0)),
            ),
        ),
        (
            "Cost",
            list(&[
                group.cost_usd.map(usd),
                group.cost_per_request_usd.map(|cost| format!("{} a request", usd(cost))),
            ]),
        ),
        (
            "Unit cost",
            unit_costs.map(|it| format!("the whole cost comes to {it}")).unwrap_or_default(),
        ),
    ];
    lines.into_iter().filter(|(_, line)| !line.is_empty()).collect()
}

//! The lines that every format shows beside its tables.

use common::Micros;

use crate::Verdict;
use crate::figures::Group;
use crate::study::StudyKind;
use crate::summary::Summary;
use crate::text::{self, count, counted, number, percent, usd};

/// What ran, in one line.
pub fn setting(summary: &Summary) -> String {
    let config = &summary.config;
    let models = config.endpoints.0.iter().map(|(name, endpoint)| match &endpoint.target.model {
        model if model == name || model.is_empty() => name.clone(),
        model => format!("{name} ({model})"),
    });
    let load = match &summary.study {
        Some(study) if study.kind == StudyKind::Sweep => format!("sweep of {}", study.axis),
        Some(study) => format!("search of {}", study.axis),
        None => text::some_of(&config.load_model.stages),
    };
    let names: std::collections::BTreeSet<_> =
        summary.workers.iter().map(|one| &one.name).collect();
    let mut workers = counted(names.len() as u64, "worker");
    if summary.by_region.0.len() > 1 {
        workers += &format!(" in {} regions", summary.by_region.0.len());
    }
    let models = text::some_of(&models.collect::<Vec<_>>());
    format!("{models} · {} · {load} · {workers}", config.load_model.pacing)
}

pub fn spend(summary: &Summary) -> Option<String> {
    let spend = &summary.spend;
    let cap = spend.max_spend_usd.map(|cap| format!(" of a {} cap", usd(cap))).unwrap_or_default();
    let others = match summary.unmeasured_requests {
        0 => String::new(),
        unmeasured => format!(", with {}", counted(unmeasured, "unmeasured request")),
    };
    Some(format!("Spent {}{cap}{others}.", usd(spend.spend_usd?)))
}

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
    let views = [
        (per_million.output, "output"),
        (per_million.input, "input"),
        (per_million.total, "total"),
    ];
    let views: Vec<_> =
        views.iter().filter_map(|(cost, of)| Some(format!("{} {of}", usd((*cost)?)))).collect();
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
                group.goodput.map(|share| format!("goodput {}", percent(share))),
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
                        "with the start and drain",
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
                    rate(concurrency.littles_law, "by Little's law"),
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
            "Per million",
            if views.is_empty() {
                String::new()
            } else {
                views.join(" or ") + " tokens: views of one bill"
            },
        ),
    ];
    lines.into_iter().filter(|(_, line)| !line.is_empty()).collect()
}

//! The report's tables.

use std::cmp::Reverse;

use common::{Metric, Micros, Share};

use super::table::Table;
use crate::figures::{Group, Named, Slowdown, StudyKind, round_level};
use crate::run::{Phase, Scope};
use crate::summary::Summary;
use crate::text::{self, count, counted, millis, number, or_absent, percent, usd};
use crate::{Report, Verdict};

/// What ran, in one line.
pub fn setting(summary: &Summary) -> String {
    let contract = &summary.contract;
    let models = contract.endpoints.0.iter().map(|(name, terms)| match &terms.target.model {
        model if model == name || model.is_empty() => name.clone(),
        model => format!("{name} ({model})"),
    });
    let load = match &summary.study {
        Some(study) if study.kind == StudyKind::Sweep => format!("sweep of {}", study.axis),
        Some(study) => format!("search of {}", study.axis),
        None => text::some_of(&contract.load_model.stages),
    };
    let names: std::collections::BTreeSet<_> =
        summary.workers.iter().map(|one| &one.name).collect();
    let mut workers = counted(names.len() as u64, "worker");
    if summary.by_region.0.len() > 1 {
        workers += &format!(" in {} regions", summary.by_region.0.len());
    }
    let models = text::some_of(&models.collect::<Vec<_>>());
    format!("{models} · {} · {load} · {workers}", contract.load_model.pacing)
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

fn at_examined_step(summary: &Summary, title: &str) -> String {
    summary.examined_step.as_ref().map_or(title.into(), |step| format!("{title}, at {step}"))
}

/// The endpoints that can be shown each as a whole, with the name that tells them apart.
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
                    rate(group.output_tokens_per_s, "output tokens/s"),
                    rate(group.steady_output_tokens_per_s, "steady"),
                    rate(group.per_user_tokens_per_s, "per user"),
                    rate(group.input_tokens_per_s, "input tokens/s"),
                    rate(group.requests_per_s, "requests/s"),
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

const SCARCE_NOTE: &str = "* Too few samples: this is simply the slowest.";

/// A percentile, marked where it rests on too few samples.
fn percentile(table: &mut Table, group: &Group, metric: Metric, share: Share) -> String {
    let histogram = &group.tally.latencies[metric];
    let scarce = (1..share.samples_needed()).contains(&histogram.count());
    if scarce && !table.note.as_ref().is_some_and(|note| note.contains(SCARCE_NOTE)) {
        table.add_note(SCARCE_NOTE);
    }
    let time = or_absent(histogram.percentile(share), |time| millis(time.as_millis_f64()));
    if scarce { format!("*{time}") } else { time }
}

pub fn latencies(endpoint: &str, group: &Group) -> Option<Table> {
    let headings = ["<", "mean", "p50", "p90", "p95", "p99", "max", "samples"];
    let title =
        if endpoint.is_empty() { "Latency".into() } else { format!("Latency of {endpoint}") };
    let mut table = Table::new(&title, &headings);
    let reasons = group.latency(Metric::FirstAnswer).mean != group.latency(Metric::Ttft).mean;
    let metrics = [
        (Metric::Ttft, "TTFT"),
        (Metric::FirstAnswer, "first answer"),
        (Metric::Itl, "ITL"),
        (Metric::Tpot, "TPOT"),
        (Metric::E2e, "E2E"),
        (Metric::SendLag, "send lag"),
    ];
    for (metric, name) in metrics.into_iter().filter(|_| group.requests.succeeded > 0) {
        let latency = group.latency(metric);
        if latency.count > 0 && (metric != Metric::FirstAnswer || reasons) {
            let [p50, p90, p95, p99] = [Share::P50, Share::P90, Share::P95, Share::P99]
                .map(|share| percentile(&mut table, group, metric, share));
            let [mean, max] = [latency.mean, latency.max].map(|time| or_absent(time, millis));
            table.add([name.into(), mean, p50, p90, p95, p99, max, count(latency.count)]);
        }
    }
    table.finish()
}

pub fn objectives(summary: &Summary) -> Option<Table> {
    let of_baseline = summary.slo.iter().any(|judged| judged.phase == Phase::Baseline);
    let title = if of_baseline {
        "SLO, for one user alone".into()
    } else {
        at_examined_step(summary, "SLO")
    };
    let mut table = Table::new(&title, &["<", "<objective", "limit", "result", "<", "<"]);
    let mut checks: Vec<_> = summary.slo.iter().collect();
    checks.sort_by_key(|judged| Reverse(judged.check.standing));
    for judged in checks {
        table.add_judged(
            Some(judged.result),
            [
                judged.label.clone(),
                judged.objective.clone(),
                judged.check.limit.to_string(),
                or_absent(judged.check.actual, |actual| actual.to_string()),
                judged.result.to_string(),
                judged.doubt.map(|doubt| doubt.to_string()).unwrap_or_default(),
            ],
        );
    }
    table.finish()
}

fn comparison<'a>(title: &str, groups: impl Iterator<Item = (String, &'a Group)>) -> Option<Table> {
    let headings = [
        "<", "requests", "failed", "TTFT p50", "TTFT p95", "TPOT p50", "E2E p95", "tokens/s",
        "goodput",
    ];
    let mut table = Table::new(title, &headings);
    for (name, group) in groups.filter(|(_, group)| group.requests.scheduled > 0) {
        let mut time = |metric, share| percentile(&mut table, group, metric, share);
        let row = [
            name,
            count(group.requests.scheduled),
            count(group.requests.failed),
            time(Metric::Ttft, Share::P50),
            time(Metric::Ttft, Share::P95),
            time(Metric::Tpot, Share::P50),
            time(Metric::E2e, Share::P95),
            or_absent(group.output_tokens_per_s, number),
            or_absent(group.goodput, percent),
        ];
        table.add(row);
    }
    table.finish()
}

/// Groups side by side, if there are several and they are of one step.
pub fn split(summary: &Summary, title: &str, groups: &Named<Group>) -> Option<Table> {
    let rows = groups.0.iter().map(|(name, group)| (name.clone(), group));
    let mut table =
        comparison(title, rows).filter(|table| table.rows.len() > 1 && !summary.pools_steps())?;
    if summary.by_endpoint.0.len() > 1 {
        table.add_note("Each row pools the endpoints.");
    }
    Some(table)
}

/// Each endpoint's groups side by side, if it has several and they are of one step.
fn crossed(summary: &Summary, title: &str, endpoints: &Named<Named<Group>>) -> Option<Table> {
    let shown =
        endpoints.0.iter().filter(|(_, groups)| groups.0.len() > 1 && !summary.pools_steps());
    let rows = shown.flat_map(|(endpoint, groups)| {
        groups.0.iter().map(move |(name, group)| match endpoints.0.len() {
            1 => (name.clone(), group),
            _ => (format!("{endpoint} / {name}"), group),
        })
    });
    comparison(title, rows)
}

/// The splits that every format shows.
pub fn main_splits(summary: &Summary) -> impl Iterator<Item = Table> {
    let stages = summary.study.is_none().then(|| split(summary, "By stage", &summary.by_stage));
    [
        crossed(summary, "By request type", &summary.by_endpoint_and_request),
        crossed(summary, "By region", &summary.by_endpoint_and_region),
        stages.flatten(),
        split(summary, "By backend", &summary.by_backend),
        split(summary, "By turn, from 0", &summary.by_turn),
    ]
    .into_iter()
    .flatten()
}

/// One for each endpoint.
pub fn study(report: &Report) -> Vec<Table> {
    let Some(study) = &report.summary.study else { return Vec::new() };
    let mut steps: Vec<_> = study.steps.iter().collect();
    steps.sort_by(|one, other| one.level.total_cmp(&other.level));
    let of_endpoint = |(endpoint, knee): (u32, &Option<f64>)| {
        let label = report.run.label(Scope { endpoint: Some(endpoint), ..Scope::default() });
        let headings = [
            "level", "tokens/s", "req/s", "TTFT p95", "TPOT p50", "E2E p95", "goodput", "$/M out",
            "<SLO", "<",
        ];
        let mut table =
            Table::new(&text::about(&label, &format!("Steps of {}", study.axis)), &headings);
        for step in &steps {
            let group = &step.by_endpoint.0[endpoint as usize].1;
            let mut time = |metric, share| percentile(&mut table, group, metric, share);
            let row = [
                round_level(step.level).to_string(),
                or_absent(group.throughput(), number),
                or_absent(group.requests_per_s, number),
                time(Metric::Ttft, Share::P95),
                time(Metric::Tpot, Share::P50),
                time(Metric::E2e, Share::P95),
                or_absent(group.goodput, percent),
                or_absent(group.cost_per_million_tokens_usd.output, usd),
                or_absent(step.slo, |outcome| outcome.to_string()),
                if *knee == Some(step.level) { "knee".into() } else { String::new() },
            ];
            table.add_judged(step.slo, row);
        }
        table.finish()
    };
    let mut unmet = Table::new("Steps that did not meet the SLO", &["level", "<why"]);
    for step in &steps {
        if let Some(reason) = &step.reason {
            unmet.add([round_level(step.level).to_string(), reason.clone()]);
        }
    }
    (0..).zip(study.knee.values()).filter_map(of_endpoint).chain(unmet.finish()).collect()
}

pub fn baseline(summary: &Summary) -> Option<Table> {
    let headings =
        ["<", "TTFT alone", "under load", "TPOT alone", "under load", "E2E alone", "under load"];
    let mut table =
        Table::new(&at_examined_step(summary, "Slowdown from one user (medians)"), &headings);
    let cells = |time: &Slowdown| {
        [
            or_absent(time.alone_ms, millis),
            or_absent(time.slowdown, |factor| format!("{}x", number(factor))),
        ]
    };
    for row in &summary.baseline {
        let times = [&row.ttft, &row.tpot, &row.e2e].into_iter().flat_map(cells);
        table.add(std::iter::once(row.label.clone()).chain(times));
    }
    table.finish()
}

pub fn breakdown(report: &Report) -> Option<Table> {
    let headings = [
        "<",
        "round trip",
        "connect",
        "first text",
        "network",
        "queueing",
        "model",
        "the rest",
        "<cause",
    ];
    let title = at_examined_step(&report.summary, "Where the time goes");
    let mut table = Table::new(&title, &headings);
    for time in &report.summary.time_breakdown {
        let times = [
            time.round_trip_ms,
            time.connect_ms,
            Some(time.first_text_ms),
            time.network_ms,
            time.queueing_ms,
            time.model_ms,
            time.generation_ms,
        ];
        let label = report.run.label(Scope::default().in_lane(time.lane));
        let times = times.map(|time| or_absent(time, millis));
        table.add([label].into_iter().chain(times).chain([time.cause.to_string()]));
    }
    table.finish()
}

pub fn errors(summary: &Summary) -> Option<Table> {
    let mut table = Table::new("Errors", &["<", "<kind", "count", "<commonest message"]);
    let several = summary.by_endpoint.0.len() > 1;
    for (name, group) in &summary.by_endpoint.0 {
        let mut kinds: Vec<_> = group.tally.errors.iter().collect();
        kinds.sort_by_key(|(_, errors)| Reverse(errors.count));
        for (kind, errors) in kinds {
            let endpoint = if several { name.clone() } else { String::new() };
            let message = errors.commonest_message().unwrap_or_default();
            table.add([endpoint, kind.to_string(), count(errors.count), message.into()]);
        }
    }
    table.finish()
}

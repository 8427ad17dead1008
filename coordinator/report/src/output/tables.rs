//! The report's tables.

use std::cmp::Reverse;

use common::{EndpointId, Metric, Share};

use super::sessions;
use super::table::Table;
use crate::Report;
use crate::figures::{Group, Named, Slowdown};
use crate::run::{Phase, Scope};
use crate::slo::SloCheck;
use crate::study::round_level;
use crate::summary::Summary;
use crate::text::{self, count, millis, number, or_absent, percent, usd};

fn at_examined_step(summary: &Summary, title: &str) -> String {
    match (&summary.examined_step, &summary.study) {
        (Some(step), _) => format!("{title}, at {step}"),
        (None, Some(study)) if study.is_grid() => format!("{title}, at each variant's capacity"),
        (None, Some(_)) => format!("{title}, at each endpoint's capacity"),
        (None, None) => title.into(),
    }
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
        (
            Metric::Itl,
            if group.tally.tokens_per_lump().is_some() { "gap between events" } else { "ITL" },
        ),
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
    if group.tally.hides_speed() {
        table.add_note(
            "Streams were buffered or their tokens hidden, so ITL and TPOT are not the model's.",
        );
    }
    table.finish()
}

pub fn objectives(summary: &Summary) -> Option<Table> {
    const MAX_IN_A_ROW: usize = 4;
    let of_baseline = summary.slo.iter().any(|judged| judged.phase == Phase::Baseline);
    let title = if of_baseline {
        "SLO, for one user alone".into()
    } else {
        at_examined_step(summary, "SLO")
    };
    let mut table =
        Table::new(&title, &["<", "<objective", "limit", "result", "95% interval", "<", "<"]);
    let mut checks: Vec<_> = summary.slo.iter().collect();
    let first_of = |objective| summary.slo.iter().position(|judged| judged.objective == objective);
    checks
        .sort_by_cached_key(|judged| (Reverse(judged.check.standing), first_of(judged.objective)));
    // Checks that came out the same share a row.
    let mut rows: Vec<(Vec<&str>, &SloCheck)> = Vec::new();
    for judged in checks {
        match rows
            .iter_mut()
            .find(|(labels, row)| row.check == judged.check && labels.len() < MAX_IN_A_ROW)
        {
            Some((labels, _)) => labels.push(&judged.label),
            None => rows.push((vec![&judged.label], judged)),
        }
    }
    for (labels, judged) in rows {
        table.add_judged(
            Some(judged.result),
            [
                labels.join(", "),
                judged.objective.to_string(),
                judged.check.limit.to_string(),
                match judged.check.has_unfinished_sessions() {
                    true => "unfinished".into(),
                    false => or_absent(judged.check.actual, |actual| actual.to_string()),
                },
                match judged.check.interval {
                    [Some(low), Some(high)] => text::range(&low.to_string(), &high.to_string()),
                    [Some(low), None] => format!("{low} or more"),
                    [None, _] => text::ABSENT.into(),
                },
                judged.result.to_string(),
                (judged.doubt.map(|doubt| {
                    serde_json::json!(doubt).as_str().unwrap_or("").replace('_', " ")
                }))
                .or(judged.detail.clone())
                .or(judged.within_noise.then(|| "within the noise".into()))
                .unwrap_or_default(),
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
            or_absent(group.throughput(), number),
            or_absent(group.goodput, percent),
        ];
        table.add(row);
    }
    table.finish()
}

/// Groups side by side. `None` if there is only one, or if they would mix a study's steps.
pub fn split(summary: &Summary, title: &str, groups: &Named<Group>) -> Option<Table> {
    let rows = groups.0.iter().map(|(name, group)| (name.clone(), group));
    let mut table =
        comparison(title, rows).filter(|table| table.rows.len() > 1 && !summary.pools_steps())?;
    if summary.by_endpoint.0.len() > 1 {
        table.add_note("Each row pools the endpoints.");
    }
    Some(table)
}

/// Like [`split`], with each endpoint's groups kept apart.
fn crossed(summary: &Summary, title: &str, endpoints: &Named<Named<Group>>) -> Option<Table> {
    let is_split = endpoints.values().any(|groups| groups.0.len() > 1);
    let shown = endpoints.0.iter().filter(|_| is_split && !summary.pools_steps());
    let rows = shown.flat_map(|(endpoint, groups)| {
        groups.0.iter().map(move |(name, group)| match endpoints.0.len() {
            1 => (name.clone(), group),
            _ => (format!("{endpoint} / {name}"), group),
        })
    });
    comparison(title, rows)
}

/// The tables that every format shows after the totals.
pub fn extras(report: &Report) -> impl Iterator<Item = Table> {
    let summary = &report.summary;
    let stages = summary.study.is_none().then(|| split(summary, "By stage", &summary.by_stage));
    [
        super::cache::table(report),
        crossed(summary, "By request type", &summary.by_endpoint_and_request),
        crossed(summary, "By region", &summary.by_endpoint_and_region),
        stages.flatten(),
        split(summary, "By backend", &summary.by_backend),
        sessions::whole(report),
        sessions::calls_by_number(report)
            .or_else(|| split(summary, "By turn, counting from 0", &summary.by_turn)),
        sessions::calls_by_context(report),
    ]
    .into_iter()
    .flatten()
    .chain(super::server_tables::all(report))
}

/// One for each endpoint.
pub fn study(report: &Report) -> Vec<Table> {
    let Some(study) = &report.summary.study else { return Vec::new() };
    if study.is_grid() {
        return super::grid::tables(report);
    }
    let mut steps: Vec<_> = study.steps.iter().filter(|step| !step.superseded).collect();
    steps.sort_by(|one, other| one.level.total_cmp(&other.level));
    let of_endpoint = |(endpoint, knee): (EndpointId, &Option<f64>)| {
        let label = report.run.label(Scope { endpoint: Some(endpoint), ..Scope::default() });
        let headings = [
            "level", "tokens/s", "req/s", "TTFT p95", "TPOT p50", "E2E p95", "goodput", "$/M out",
            "<SLO",
        ];
        let mut table =
            Table::new(&text::about(&label, &format!("Steps of {}", study.axis)), &headings);
        for step in &steps {
            let group = &step.by_endpoint.0[endpoint.index()].1;
            if !report.run.step(step.id).is_some_and(|log| log.step.endpoints().contains(&endpoint))
            {
                continue;
            }
            let slo = group.result.as_ref().map(|result| result.slo);
            let mut time = |metric, share| percentile(&mut table, group, metric, share);
            let row = [
                round_level(step.level).to_string(),
                or_absent(group.throughput(), number),
                or_absent(group.request_rate(), number),
                time(Metric::Ttft, Share::P95),
                time(Metric::Tpot, Share::P50),
                time(Metric::E2e, Share::P95),
                or_absent(group.goodput, percent),
                or_absent(group.cost_per_million_tokens_usd.output, usd),
                or_absent(slo, |outcome| outcome.to_string()),
            ];
            table.add_judged(slo, row);
            if step.confirmation {
                table.add_note(&format!("The step at {} was a long one.", round_level(step.level)));
            }
        }
        if report.plan().has_slo() {
            table.add_note("Goodput is the share of requests that succeeded within the SLO.");
        }
        if let Some(knee) = knee {
            let load = study.describe(*knee);
            table.add_note(&format!("Throughput stops growing at {load}, the knee."));
        }
        table.finish()
    };
    let mut unmet = Table::new("Steps that did not hold", &["level", "<why"]);
    for step in &steps {
        for reason in step.by_endpoint.values().filter_map(|it| it.result.as_ref()?.reason.clone())
        {
            unmet.add([round_level(step.level).to_string(), reason]);
        }
    }
    EndpointId::zip(study.knee.values()).filter_map(of_endpoint).chain(unmet.finish()).collect()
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
        "inference",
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
        let times = times.map(|time| or_absent(time, millis));
        table.add(
            [time.label.clone()]
                .into_iter()
                .chain(times)
                .chain([or_absent(time.inference_share, percent), time.cause.to_string()]),
        );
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

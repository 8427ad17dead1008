//! `summary.csv` and `timeline.csv`. An absent figure is an empty field.

use std::collections::BTreeMap;
use std::io::{self, Write};

use common::{Count, Metric, Micros, Share, Span, StepId};
use serde_json::Value;

use crate::Report;
use crate::figures::{Group, Named, overlaps, priced_types, time_buckets};
use crate::run::{Run, Scope};
use crate::text::plain;

/// Text that no spreadsheet runs as a formula.
pub fn escape_formula(text: &str) -> String {
    let text = plain(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}

fn add_columns(path: String, value: &Value, columns: &mut Vec<(String, String)>) {
    match value.as_object() {
        Some(parts) => {
            parts.iter().for_each(|(part, it)| add_columns(format!("{path}.{part}"), it, columns));
        }
        None => {
            columns.push((path, value.as_number().map(ToString::to_string).unwrap_or_default()))
        }
    }
}

/// A group's figures, each under its path in `summary.json`.
pub fn columns(group: &Group) -> io::Result<Vec<(String, String)>> {
    // Their keys differ from group to group, so they cannot be columns.
    const UNEVEN: [&str; 6] =
        ["errors", "error_messages", "too_few_samples", "capacity", "slo", "reason"];
    let mut columns = Vec::new();
    let figures = serde_json::to_value(group)?;
    for (name, value) in figures.as_object().into_iter().flatten() {
        if !UNEVEN.contains(&name.as_str()) {
            add_columns(name.clone(), value, &mut columns);
        }
    }
    let errors: Vec<_> =
        group.errors.iter().map(|(kind, count)| format!("{kind}={count}")).collect();
    columns.push(("errors".into(), errors.join(" ")));
    Ok(columns)
}

pub fn summary_csv(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let summary = &report.summary;
    let mut csv = csv::Writer::from_writer(out);
    let names = Vec::from_iter(columns(&summary.overall)?.into_iter().map(|(name, _)| name));
    csv.write_record(["group", "name"].into_iter().chain(names.iter().map(String::as_str)))?;
    let mut write = |kind: &str, name: &str, group| {
        // A group may lack a whole set of figures, such as those of sessions.
        let mut own = BTreeMap::from_iter(columns(group)?);
        let fields = names.iter().map(|name| own.remove(name).unwrap_or_default());
        io::Result::Ok(
            csv.write_record([kind.into(), escape_formula(name)].into_iter().chain(fields))?,
        )
    };
    write("overall", "overall", &summary.overall)?;
    let splits = [
        ("request", &summary.by_request),
        ("endpoint", &summary.by_endpoint),
        ("region", &summary.by_region),
        ("worker", &summary.by_worker),
        ("stage", &summary.by_stage),
        ("backend", &summary.by_backend),
        ("turn", &summary.by_turn),
        ("context", &summary.by_context),
    ];
    for (kind, groups) in splits {
        groups.0.iter().try_for_each(|(name, group)| write(kind, name, group))?;
    }
    let mut crossed: Vec<(_, _, &Named<Group>)> = Vec::new();
    if summary.by_endpoint.0.len() > 1 {
        for (kind, endpoints) in [
            ("endpoint/request", &summary.by_endpoint_and_request),
            ("endpoint/region", &summary.by_endpoint_and_region),
        ] {
            crossed.extend(endpoints.0.iter().map(|(name, groups)| (kind, name, groups)));
        }
        let steps = summary.study.iter().flat_map(|study| &study.steps);
        crossed.extend(steps.map(|step| ("stage/endpoint", &step.name, &step.by_endpoint)));
    }
    for (kind, outer, groups) in crossed {
        groups
            .0
            .iter()
            .try_for_each(|(name, group)| write(kind, &format!("{outer}/{name}"), group))?;
    }
    csv.flush()
}

/// The step and stage that run in the middle of `span`.
fn stage_in(run: &Run, span: Span) -> Option<(StepId, &common::plan::Stage)> {
    let middle = Micros(span.from.0.midpoint(span.until.0));
    let started = run.load_steps().filter(|log| log.clock.start < span.until);
    let log = started.last()?;
    let shape = &log.step.shape;
    Some((log.step.id, &shape.stages[shape.stage_at(log.clock.offset(middle))]))
}

pub fn timeline_csv(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    const METRICS: [Metric; 5] =
        [Metric::Ttft, Metric::Itl, Metric::Tpot, Metric::E2e, Metric::SendLag];
    const SHARES: [Share; 3] = [Share::P50, Share::P95, Share::P99];
    let run = &report.run;
    let mut csv = csv::Writer::from_writer(out);
    let fixed = "time_s,duration_s,endpoint,region,step,stage,warmup,outage,due,sent,succeeded,\
                 failed,cancelled,skipped,requests_per_s,output_tokens_per_s,concurrency,cost_usd";
    let percentiles = METRICS
        .iter()
        .flat_map(|metric| SHARES.map(|share| format!("{metric}_p{}_ms", share.as_percent())));
    csv.write_record(fixed.split(',').map(String::from).chain(percentiles))?;
    let field = |value: Option<f64>| value.map(|value| value.to_string()).unwrap_or_default();
    let rentals = run.rentals();
    let outages = run.outages();
    for bucket in time_buckets(run, Micros::ZERO) {
        let (step, stage) = stage_in(run, bucket.span).unzip();
        let seconds = bucket.span.length().as_secs_f64();
        for lane in run.lanes() {
            let period = bucket.period(|other| other == lane);
            let (tally, flow) = (&period.tally, &period.flow);
            let hourly: f64 = (rentals.iter().filter(|rental| rental.lanes.contains(&lane)))
                .map(|rental| rental.usd_per_s() * seconds / rental.lanes.len() as f64)
                .sum();
            let priced =
                priced_types(run, Scope { step, ..Scope::default() }, lane).any(|priced| priced);
            let place = [
                bucket.span.from.as_secs_f64().to_string(),
                seconds.to_string(),
                escape_formula(run.endpoint_name(lane.endpoint)),
                escape_formula(run.region_name(lane.region)),
                field(step.map(|step| step.0.into())),
                escape_formula(stage.map_or("", |stage| &stage.name)),
                stage.is_some_and(|stage| stage.warmup).to_string(),
                overlaps(bucket.span, &outages).to_string(),
            ];
            let [succeeded, failed, cancelled] =
                [Count::Succeeded, Count::Failed, Count::Cancelled]
                    .map(|count| tally.counts[count]);
            let counts = [flow.due, flow.sent, succeeded, failed, cancelled, tally.skipped()];
            let rates = [
                period.rate(succeeded),
                period.rate(flow.output_tokens),
                period.concurrency(),
                priced.then(|| tally.token_cost().as_usd() + hourly),
            ];
            let latencies = METRICS.iter().flat_map(|&metric| {
                tally.latencies[metric]
                    .percentiles(SHARES)
                    .map(|time| time.map(Micros::as_millis_f64))
            });
            let figures = rates.into_iter().chain(latencies).map(field);
            csv.write_record(
                place.into_iter().chain(counts.map(|n| n.to_string())).chain(figures),
            )?;
        }
    }
    csv.flush()
}

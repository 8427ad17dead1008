//! The charts along run time.

use std::collections::{BTreeMap, BTreeSet};

use common::{Count, EndpointId, Metric, Micros, ServerSample, Share, Span};

use super::chart::{Chart, Color, Shade, Style, Unit};
use super::limits::Limits;
use crate::Report;
use crate::figures::{Period, bucket_length, percentile_ms, time_buckets};
use crate::run::{Run, Scope};
use crate::text::{about, usd};

// These keep the page small, however long the run and however many its endpoints.
const MAX_POINTS: u64 = 500;
const MAX_POINTS_IN_ALL: u64 = 1500;
const MAX_MARKS: usize = 40;
const MAX_STEPS: usize = 250;

fn chart(title: &str, y: Unit) -> Chart {
    Chart::new(title, (Unit::RunTime, ""), y)
}

/// One endpoint's label and periods.
type EndpointPeriods = (String, Vec<Period>);

fn points(
    periods: &[Period],
    mut value: impl FnMut(&Period) -> Option<f64>,
) -> Vec<(f64, Option<f64>)> {
    let middle = |span: Span| span.from.as_millis_f64().midpoint(span.until.as_millis_f64());
    periods.iter().map(|period| (middle(period.span), value(period))).collect()
}

fn one_line(
    title: &str,
    endpoints: &[EndpointPeriods],
    value: fn(&Period) -> Option<f64>,
) -> Chart {
    let mut chart = chart(title, Unit::Number);
    for (label, periods) in endpoints {
        let name = if label.is_empty() { title } else { label };
        chart.add(name, Style::Line, points(periods, value)).of(label);
    }
    chart
}

fn load(report: &Report, endpoints: &[EndpointPeriods]) -> Chart {
    let mut chart = chart("Requests a second", Unit::Number);
    for (label, periods) in endpoints {
        let rate = |count| points(periods, |period| period.rate(period.tally.counts[count]));
        let due = points(periods, |period| period.rate(period.flow.due));
        chart.add(&about(label, "succeeded"), Style::Line, rate(Count::Succeeded)).of(label);
        chart
            .add(&about(label, "offered"), Style::Dashed, due)
            .of(label)
            .shown_if(endpoints.len() <= 2);
        chart.add_errors(&about(label, "failed"), rate(Count::Failed));
        let skipped = points(periods, |period| period.rate(period.tally.skipped()));
        chart.add_errors(&about(label, "skipped"), skipped).colored(Color::Doubt);
    }
    let events = &report.summary.events;
    let load_began =
        report.run.load_steps().next().map_or(0.0, |log| log.clock.start.as_secs_f64());
    let events: Vec<_> = events.iter().filter(|event| event.at_s > load_began).collect();
    for event in events.iter().step_by(events.len().div_ceil(MAX_MARKS).max(1)) {
        chart.mark(event.at_s * 1e3, &event.text);
    }
    chart
}

fn latency(run: &Run, title: &str, metric: Metric, endpoints: &[EndpointPeriods]) -> Chart {
    let mut chart = chart(title, Unit::Milliseconds);
    let limits = Limits::of_plans(run.plan().variants());
    let main = limits.main_percentile(metric);
    let others =
        [(Share::P50, Style::Dashed), (Share::P95, Style::Dotted), (Share::P99, Style::Dotted)];
    let others = others.into_iter().filter(|(share, _)| *share != main);
    for (share, style) in [(main, Style::Line)].into_iter().chain(others.take(2)) {
        for (label, periods) in endpoints {
            let values = points(periods, |period| percentile_ms(&period.tally, metric, share));
            let is_shown = share == main || (share == Share::P50 && endpoints.len() == 1);
            let name = about(label, &format!("p{}", share.as_percent()));
            chart.add(&name, style, values).of(label).shown_if(is_shown);
        }
    }
    limits.draw(&mut chart, metric, None);
    chart.log_y()
}

fn errors(endpoints: &[EndpointPeriods]) -> Chart {
    let mut chart = chart("Errors a second", Unit::Number);
    let periods = endpoints.iter().flat_map(|(_, periods)| periods);
    let kinds: BTreeSet<_> = periods.flat_map(|period| period.tally.errors.keys()).collect();
    for &&kind in &kinds {
        let mut sums = points(&endpoints[0].1, |_| Some(0.0));
        for (_, periods) in endpoints {
            for ((_, sum), period) in sums.iter_mut().zip(periods) {
                *sum = sum.zip(period.rate(period.tally.errors_of(kind))).map(|(a, b)| a + b);
            }
        }
        let series = chart.add_errors(&kind.to_string(), sums);
        if kinds.len() > 1 {
            series.of(&kind.to_string());
        }
    }
    chart
}

fn spend(report: &Report, endpoints: &[EndpointPeriods]) -> Chart {
    let mut chart = chart("Cost of the load so far", Unit::Dollars);
    let rentals = report.run.rentals();
    let groups = report.summary.by_endpoint.values();
    for (endpoint, ((label, periods), group)) in EndpointId::zip(endpoints.iter().zip(groups)) {
        let own =
            rentals.iter().filter(|each| each.lanes.iter().any(|lane| lane.endpoint == endpoint));
        let usd_per_s: f64 = own.map(|rental| rental.usd_per_s()).sum();
        let mut so_far = 0.0;
        let values = points(periods, |period| {
            so_far +=
                period.tally.token_cost().as_usd() + usd_per_s * period.span.length().as_secs_f64();
            group.cost_usd.and(Some(so_far))
        });
        chart.add(if label.is_empty() { "cost" } else { label }, Style::Line, values).of(label);
    }
    if let Some(cap) = report.summary.spend.max_spend_usd {
        chart.limit(cap, &format!("Cap: {}", usd(cap)));
    }
    chart
}

fn server(run: &Run, title: &str, unit: Unit, value: fn(&ServerSample) -> Option<f64>) -> Chart {
    let mut chart = chart(title, unit);
    let mut replicas = BTreeMap::<_, Vec<_>>::new();
    for sample in &run.contents.server_samples {
        replicas.entry((sample.endpoint, sample.replica)).or_default().push(sample);
    }
    let merged = run.contents.server_samples.len().div_ceil(MAX_POINTS_IN_ALL as usize).max(1);
    for ((endpoint, replica), samples) in replicas {
        let label = run.label(Scope { endpoint: Some(endpoint), ..Scope::default() });
        let highest = samples.chunks(merged).map(|some| {
            (some[0].at.as_millis_f64(), some.iter().filter_map(|one| value(one)).reduce(f64::max))
        });
        chart.add(&about(&label, &format!("replica {}", replica + 1)), Style::Line, highest);
    }
    chart
}

/// Each step of a study, or else each measured stage, if there are several.
fn named_spans(report: &Report) -> Vec<(Span, String)> {
    let (run, study) = (&report.run, report.summary.study.as_ref());
    let spans = run.load_steps().flat_map(|log| {
        let whole = Span { from: log.clock.start, until: run.end_of(log) };
        if let Some(study) = study {
            let step = study.step(log.step.id);
            return Vec::from_iter(step.map(|step| {
                (
                    whole,
                    if study.is_grid() { step.name.clone() } else { study.describe(step.level) },
                )
            }));
        }
        let stages = log.step.shape.stages.iter().zip(log.step.shape.stage_spans());
        let spans = stages.filter(|(stage, _)| !stage.warmup).map(|(stage, span)| {
            let ran = log.clock.offset(whole.until);
            let [from, until] = [span.from, span.until].map(|it| log.clock.run_time(it.min(ran)));
            (Span { from, until }, stage.name.clone())
        });
        spans.collect()
    });
    Some(Vec::from_iter(spans.take(MAX_STEPS))).filter(|it| it.len() > 1).unwrap_or_default()
}

fn shaded(report: &Report) -> Vec<(Span, String, Shade)> {
    let run = &report.run;
    // In a study, the steps' names matter more.
    let name = if report.summary.study.is_some() { "" } else { "warm-up" };
    let warm_ups = run.load_steps().filter_map(|log| {
        let until = log.clock.run_time(log.step.shape.warm_up()?);
        Some((Span { from: log.clock.start, until }, name.into(), Shade::Unmeasured))
    });
    let outages = run.outages().into_iter().map(|span| (span, "outage".into(), Shade::Trouble));
    let named = named_spans(report).into_iter().map(|(span, name)| (span, name, Shade::Step));
    named.chain(warm_ups.take(MAX_MARKS)).chain(outages.take(MAX_MARKS)).collect()
}

pub fn charts(report: &Report) -> Vec<Chart> {
    let run = &report.run;
    let most = (MAX_POINTS_IN_ALL / run.endpoints().count().max(1) as u64).clamp(2, MAX_POINTS);
    let time_buckets = time_buckets(run, bucket_length(run, most));
    if time_buckets.len() < 2 {
        return Vec::new();
    }
    let periods_of = |(endpoint, _)| {
        let periods =
            time_buckets.iter().map(|bucket| bucket.period(|lane| lane.endpoint == endpoint));
        (run.label(Scope { endpoint: Some(endpoint), ..Scope::default() }), periods.collect())
    };
    let endpoints: Vec<EndpointPeriods> = run.endpoints().map(periods_of).collect();
    let mut charts = vec![
        load(report, &endpoints),
        one_line("Output tokens a second", &endpoints, |period| {
            period.rate(period.flow.output_tokens)
        }),
        latency(run, "Time to first token", Metric::Ttft, &endpoints),
        latency(run, "Gap between tokens", Metric::Itl, &endpoints),
        latency(run, "Whole reply", Metric::E2e, &endpoints),
        one_line("Requests in flight", &endpoints, Period::concurrency),
        errors(&endpoints),
        spend(report, &endpoints),
        server(run, "Queued, by the server's count", Unit::Number, |sample| sample.queued),
        server(run, "Running, by the server's count", Unit::Number, |sample| sample.running),
        server(run, "KV cache in use", Unit::Share, |sample| sample.kv_cache_use),
    ];
    for (span, label, shade) in shaded(report) {
        let [from, until] = [span.from, span.until].map(Micros::as_millis_f64);
        charts.iter_mut().for_each(|chart| chart.shade(from, until, &label, shade));
    }
    charts
}

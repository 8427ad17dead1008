//! The charts that are not along run time.

use std::collections::BTreeMap;

use common::{Axis, EndpointId, Histogram, Metric, RequestTypeId, Share};

use super::chart::{Chart, Style, Unit};
use crate::Report;
use crate::figures::{Breakdown, Group};
use crate::run::Scope;
use crate::summary::Summary;
use crate::text::about;

const MAX_CURVES: usize = 24;
const POINTS_PER_NINE: u32 = 20;
const MAX_NINES: u32 = 5;

/// Stops at the highest percentile that has enough samples.
fn percentile_curve(histogram: &Histogram) -> Vec<(f64, Option<f64>)> {
    let buckets = histogram.sorted();
    let (mut buckets, mut seen, mut value) = (buckets.iter(), 0, None);
    let nines =
        (0..=MAX_NINES * POINTS_PER_NINE).map(|n| f64::from(n) / f64::from(POINTS_PER_NINE));
    let point = |nines: f64| {
        let share = Share(((1.0 - 0.1_f64.powf(nines)) * f64::from(Share::WHOLE.0)).round() as u32);
        while seen < share.rank_among(histogram.count()) {
            let (time, count) = buckets.next()?;
            (seen, value) = (seen + count, Some(time.as_millis_f64()));
        }
        (share.samples_needed() <= histogram.count()).then_some((nines, value))
    };
    nines.map_while(point).collect()
}

/// Groups that pool neither endpoints nor steps.
fn distinct_groups(report: &Report) -> Vec<(String, &Group)> {
    let (run, summary) = (&report.run, &report.summary);
    let of_endpoint = |endpoint| Scope { endpoint: Some(endpoint), ..Scope::default() };
    let mut groups = Vec::new();
    if let Some(study) = summary.study.as_ref().filter(|_| summary.pools_steps()) {
        for step in &study.steps {
            let endpoints = EndpointId::zip(step.by_endpoint.values());
            groups.extend(
                endpoints
                    .map(|(id, group)| (about(&run.label(of_endpoint(id)), &step.name), group)),
            );
        }
    } else {
        for (endpoint, types) in EndpointId::zip(summary.by_endpoint_and_request.values()) {
            let label = |id| run.label(Scope { request_type: Some(id), ..of_endpoint(endpoint) });
            groups.extend(RequestTypeId::zip(types.values()).map(|(id, group)| (label(id), group)));
        }
    }
    groups.truncate(MAX_CURVES);
    groups
}

fn or<'a>(label: &'a str, otherwise: &'a str) -> &'a str {
    if label.is_empty() { otherwise } else { label }
}

fn against_prompt_length(report: &Report) -> Chart {
    let summary = &report.summary;
    let mut chart = Chart::new(
        "First text against prompt length",
        (Unit::Number, "prompt tokens"),
        Unit::Milliseconds,
    );
    let load_varies = summary.study.as_ref().is_some_and(|study| study.axis != Axis::InputTokens);
    let steps = summary.study.iter().flat_map(|study| &study.steps);
    let examined = steps
        .filter(|_| load_varies)
        .find(|step| Some(&step.name) == summary.examined_step.as_ref());
    let points = report.records.points.iter();
    let points: Vec<_> =
        points.filter(|point| examined.is_none_or(|step| step.id == point.cell.step)).collect();
    let lengths = || points.iter().map(|point| point.input_tokens as f64);
    if lengths().fold(0.0, f64::max) < lengths().fold(f64::MAX, f64::min) * 1.2 {
        return chart;
    }
    let mut series = BTreeMap::<_, Vec<_>>::new();
    for point in &points {
        let dot = (point.input_tokens as f64, Some(point.first_text.as_millis_f64()));
        series.entry(point.cell.lane).or_default().push(dot);
    }
    for (lane, dots) in series {
        chart.add(
            or(&report.run.label(Scope::default().in_lane(lane)), "request"),
            Style::Dots,
            dots,
        );
    }
    chart
}

pub fn latency(report: &Report) -> Vec<Chart> {
    let groups = distinct_groups(report);
    let in_lumps = groups.iter().any(|(_, group)| group.tally.tokens_per_lump().is_some());
    let gaps = if in_lumps {
        "Gap between events of several tokens, by percentile"
    } else {
        "Gap between tokens, by percentile"
    };
    let metrics = [
        ("Time to first token, by percentile", Metric::Ttft),
        (gaps, Metric::Itl),
        ("Whole reply, by percentile", Metric::E2e),
    ];
    let curves = metrics.map(|(title, metric)| {
        let mut chart = Chart::new(title, (Unit::Nines, ""), Unit::Milliseconds);
        for (label, group) in &groups {
            let curve = percentile_curve(&group.tally.latencies[metric]);
            if curve.len() > 1 {
                chart.add(or(label, "all requests"), Style::Line, curve);
            }
        }
        chart
    });
    curves.into_iter().chain([against_prompt_length(report)]).collect()
}

pub fn breakdown(report: &Report) -> Chart {
    let times = &report.summary.time_breakdown;
    let mut chart =
        Chart::new("Mean time to the first text", (Unit::Number, ""), Unit::Milliseconds);
    for time in times {
        chart.add_category(or(
            &report.run.label(Scope::default().in_lane(time.lane)),
            &time.endpoint,
        ));
    }
    type Share = fn(&Breakdown) -> Option<f64>;
    let parts: [(&str, Share); 4] = [
        ("network", |time| time.network_ms),
        ("queueing", |time| time.queueing_ms),
        ("model", |time| time.model_ms),
        ("model or queueing", |time| {
            time.model_ms.is_none().then(|| time.first_text_ms - time.network_ms.unwrap_or(0.0))
        }),
    ];
    for (name, part) in parts {
        chart.add(name, Style::Bar, (0..).map(f64::from).zip(times.iter().map(part)));
    }
    chart
}

pub fn study(summary: &Summary) -> Vec<Chart> {
    let Some(study) = &summary.study else { return Vec::new() };
    let mut steps: Vec<_> = study.steps.iter().filter(|step| !step.superseded).collect();
    steps.sort_by(|one, other| one.level.total_cmp(&other.level));
    let level = match study.axis {
        Axis::Rate => "arrivals/s",
        Axis::Concurrency => "users",
        Axis::InputTokens => "prompt tokens",
    };
    type Figure = fn(&Group) -> Option<f64>;
    let (ttft, e2e): (Figure, Figure) =
        (|group| group.latency(Metric::Ttft).p95, |group| group.latency(Metric::E2e).p95);
    let cost: Figure = |group| group.cost_per_million_tokens_usd.output;
    // Each chart's title, its figure along x if that is not the level, and its figure along y.
    let plots: [(&str, Option<Figure>, Unit, Figure); 6] = [
        ("Output tokens a second", None, Unit::Number, Group::throughput),
        ("Whole reply p95 against throughput", Some(Group::throughput), Unit::Milliseconds, e2e),
        ("Time to first token, p95", None, Unit::Milliseconds, ttft),
        ("Good requests a second", None, Unit::Number, |group| group.good_requests_per_s),
        ("Tokens a second for each user", None, Unit::Number, |group| group.per_user_tokens_per_s),
        ("Cost per million output tokens", None, Unit::Dollars, cost),
    ];
    let plot = |(title, x, unit, y): (&str, Option<Figure>, Unit, Figure)| {
        let x_name = if x.is_some() { "output tokens/s" } else { level };
        let mut chart = Chart::new(title, (Unit::Number, x_name), unit);
        for (endpoint, (name, knee)) in study.knee.0.iter().enumerate() {
            let mut points = Vec::new();
            for step in &steps {
                let group = &step.by_endpoint.0[endpoint].1;
                let at = x.map_or(Some(step.level), |x| x(group));
                let Some(at) = at.filter(|_| group.requests.scheduled > 0) else { continue };
                points.push((at, y(group)));
                if *knee == Some(step.level) {
                    chart.mark(at, &about(if study.knee.0.len() > 1 { name } else { "" }, "knee"));
                }
            }
            chart.add(name, Style::Steps, points);
        }
        chart
    };
    plots.into_iter().map(plot).collect()
}

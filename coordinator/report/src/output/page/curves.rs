//! The charts that are not along run time.

use std::collections::BTreeMap;

use common::{Axis, Histogram, Metric, Share};

use super::chart::{Chart, Color, Style, Unit};
use super::limits::Limits;
use crate::Report;
use crate::figures::{Breakdown, Group};
use crate::run::Scope;
use crate::study::Study;
use crate::text::{about, plain};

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

/// Requests that pool neither endpoints nor steps.
struct Curve<'a> {
    label: String,
    group: &'a Group,
    color: Color,
    is_shown: bool,
}

/// Of a study's steps, each endpoint's lightest, its heaviest and the one that was examined show.
fn of_steps<'a>(report: &Report, study: &'a Study) -> Vec<Curve<'a>> {
    let mut curves = Vec::new();
    for (endpoint, _) in report.run.endpoints() {
        let label = report.run.label(Scope { endpoint: Some(endpoint), ..Scope::default() });
        let steps = study.steps.iter().map(|it| (it, &it.by_endpoint.0[endpoint.index()].1));
        let mut steps =
            Vec::from_iter(steps.filter(|(it, own)| !it.superseded && own.requests.scheduled > 0));
        steps.sort_by(|(one, _), (other, _)| one.level.total_cmp(&other.level));
        let (last, examined) = (steps.len().saturating_sub(1), study.examined(endpoint));
        curves.extend(steps.into_iter().enumerate().map(|(place, (step, group))| {
            let is_examined = examined.is_some_and(|trial| trial.step == step.id);
            let is_alone = label.is_empty();
            Curve {
                label: if step.name.starts_with(&label) {
                    step.name.clone()
                } else {
                    about(&label, &step.name)
                },
                group,
                color: match is_examined && !is_alone {
                    true => Color::Of(label.clone()),
                    false => Color::Ranked(place as f32 / last.max(1) as f32),
                },
                is_shown: is_examined || (is_alone && [0, last].contains(&place)),
            }
        }));
    }
    curves
}

fn curves(report: &Report) -> Vec<Curve<'_>> {
    let (run, summary) = (&report.run, &report.summary);
    let of_types = || {
        let endpoints = summary.by_endpoint_and_request.0.iter();
        let groups = endpoints.flat_map(|(endpoint, it)| it.0.iter().map(move |it| (endpoint, it)));
        let curves = groups.map(|(endpoint, (request, group))| {
            let names =
                [(endpoint, run.plan().endpoints.len()), (request, run.plan().requests.len())];
            let names = names.iter().filter(|(_, among)| *among > 1).map(|(it, _)| it.as_str());
            let label = Vec::from_iter(names).join(" / ");
            Curve { color: Color::Of(plain(&label)), label, group, is_shown: true }
        });
        curves.collect()
    };
    let study = summary.study.as_ref().filter(|_| summary.pools_steps());
    let mut curves = study.map_or_else(of_types, |study| of_steps(report, study));
    if curves.len() > MAX_CURVES {
        curves.sort_by_key(|curve| !curve.is_shown);
        curves.truncate(MAX_CURVES);
    }
    curves
}

fn or<'a>(label: &'a str, otherwise: &'a str) -> &'a str {
    if label.is_empty() { otherwise } else { label }
}

fn against_prompt_length(report: &Report) -> Chart {
    let summary = &report.summary;
    let mut chart = Chart::new(
        "Time to first token, by the prompt's length",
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
        let label = report.run.label(Scope::default().in_lane(lane));
        chart.add(or(&label, "request"), Style::Dots, dots).of(&label);
    }
    chart
}

pub fn latency(report: &Report) -> Vec<Chart> {
    let groups = curves(report);
    let in_lumps = groups.iter().any(|it| it.group.tally.tokens_per_lump().is_some());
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
        let mut chart = Chart::new(title, (Unit::Nines, ""), Unit::Milliseconds).log_y();
        for Curve { label, group, color, is_shown } in &groups {
            let curve = percentile_curve(&group.tally.latencies[metric]);
            if curve.len() > 1 {
                let series = chart.add(or(label, "all requests"), Style::Line, curve);
                series.colored(color.clone()).shown_if(*is_shown);
            }
        }
        Limits::of_plans(report.plan().variants()).draw(&mut chart, metric, None);
        chart
    });
    curves.into_iter().chain([against_prompt_length(report)]).collect()
}

pub fn breakdown(report: &Report) -> Chart {
    let times = &report.summary.time_breakdown;
    let mut chart = Chart::new(
        "Where the time to the first token goes, on average",
        (Unit::Number, ""),
        Unit::Milliseconds,
    );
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

//! Figures against the load, with a line for each curve.

use common::Metric;

use super::chart::{Chart, Point, Style, Unit};
use super::limits::Limits;
use crate::LoadCurve;
use crate::figures::{Group, percentile_ms};
use crate::text::{about, number, usd};

const KNEE: &str = "The knee is the load past which throughput stops growing.";
/// The knees of more curves would hide each other.
const MAX_KNEES: usize = 2;

fn chart(
    curves: &[&LoadCurve],
    (title, unit): (&str, Unit),
    figure: impl Fn(&Group) -> Option<f64>,
) -> Chart {
    let mut chart = Chart::new(title, (Unit::Number, &curves[0].level_name), unit).log_x();
    for curve in curves {
        let points = curve.points.iter().map(|it| {
            let point = Point::new(it.level, figure(&it.group)).judged(it.standing());
            point.noted(it.flaw.as_deref().unwrap_or_default())
        });
        let name = curve.name_among(curves);
        chart
            .add(if name.is_empty() { &curve.endpoint } else { name }, Style::Steps, points)
            .of(name);
    }
    chart
}

fn throughput(curves: &[&LoadCurve], limits: &Limits) -> Chart {
    // Embeddings have no output tokens.
    let mut points = curves.iter().flat_map(|curve| &curve.points);
    let mut chart = match points.any(|point| point.group.tokens.output > 0) {
        true => chart(curves, ("Output tokens a second", Unit::Number), Group::throughput),
        false => chart(curves, ("Requests a second", Unit::Number), Group::request_rate),
    };
    if let Some(floor) = limits.throughput() {
        chart.limit(floor, &format!("SLO: at least {}", number(floor)));
    }
    let marked = curves.iter().filter(|_| curves.len() <= MAX_KNEES);
    let mut knees = Vec::from_iter(marked.filter_map(|it| Some((it.knee?, it.name_among(curves)))));
    if knees.len() == curves.len() && knees.iter().all(|(knee, _)| *knee == knees[0].0) {
        knees = vec![(knees[0].0, "")];
    }
    knees.iter().for_each(|(knee, name)| chart.mark(*knee, &about(name, "knee")));
    chart.explained(if knees.is_empty() { "" } else { KNEE })
}

/// The most telling come first. None unless one of the curves is a study's, and their levels count
/// the same thing.
pub fn charts(curves: &[&LoadCurve]) -> Vec<Chart> {
    let is_alike = curves.iter().all(|curve| curve.level_name == curves[0].level_name);
    if !is_alike || curves.iter().all(|curve| curve.axis.is_none()) {
        return Vec::new();
    }
    let limits = Limits::of_curves(curves);
    let latency = |(name, metric): (&str, Metric)| {
        let share = limits.main_percentile(metric);
        let title = format!("{name}, p{}", share.as_percent());
        let figure = |group: &Group| percentile_ms(&group.tally, metric, share);
        let mut chart = chart(curves, (&title, Unit::Milliseconds), figure).log_y();
        limits.draw(&mut chart, metric, Some(share));
        chart
    };
    let usual = [("Time to first token", Metric::Ttft), ("Whole reply", Metric::E2e)];
    let others = [
        ("Time to the answer's first token", Metric::FirstAnswer),
        ("Gap between tokens", Metric::Itl),
        ("Time for each output token", Metric::Tpot),
    ];
    let metrics = usual.into_iter().chain(others.into_iter().filter(|it| limits.has_one_on(it.1)));

    let title = ("Tokens a second for each user", Unit::Number);
    let mut speed = chart(curves, title, |group| group.per_user_tokens_per_s);
    if let Some(floor) = limits.speed() {
        speed.limit(floor, &format!("SLO: at least {}", number(floor)));
    }
    let good = curves.iter().all(|curve| !curve.objectives.is_empty()).then(|| {
        let title = ("Requests a second that were within the SLO", Unit::Number);
        chart(curves, title, |group| group.good_requests_per_s)
    });
    let title = ("Cost of a million output tokens", Unit::Dollars);
    let mut cost = chart(curves, title, |group| group.cost_per_million_tokens_usd.output);
    if let Some(limit) = limits.cost() {
        cost.limit(limit, &format!("SLO: at most {}", usd(limit)));
    }
    let first = [throughput(curves, &limits)].into_iter().chain(metrics.map(latency));
    first.chain([speed]).chain(good).chain([cost]).collect()
}

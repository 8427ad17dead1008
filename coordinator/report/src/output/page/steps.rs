//! A study's figures against its load.

use common::assessment::Outcome;
use common::{Axis, EndpointId, Metric};

use super::chart::{Chart, Point, Style, Unit};
use super::limits;
use crate::Report;
use crate::figures::{Group, percentile_ms};
use crate::run::Scope;
use crate::study::Study;
use crate::text::{about, number};

const KNEE: &str = "The knee is the load past which throughput stops growing.";

fn chart(
    report: &Report,
    study: &Study,
    (title, unit): (&str, Unit),
    figure: impl Fn(&Group) -> Option<f64>,
) -> Chart {
    let level = match study.axis {
        Axis::Rate => format!("{} offered a second", report.plan().arrivals_name()),
        Axis::Concurrency => "users".into(),
        Axis::InputTokens => "prompt tokens".into(),
        Axis::None => String::new(),
    };
    let mut chart = Chart::new(title, (Unit::Number, &level), unit).log_x();
    let mut steps: Vec<_> = study.steps.iter().filter(|step| !step.superseded).collect();
    steps.sort_by(|one, other| one.level.total_cmp(&other.level));
    for (endpoint, name) in report.run.endpoints() {
        let groups = steps.iter().map(|step| (step.level, &step.by_endpoint.0[endpoint.index()].1));
        let points = groups.filter(|(_, group)| group.requests.scheduled > 0).map(|(level, it)| {
            let result = it.result.as_ref();
            let reason =
                result.filter(|it| it.slo != Outcome::Met).and_then(|it| it.reason.as_ref());
            (Point::new(level, figure(it)).judged(result.map(|it| it.slo)))
                .noted(reason.map_or("", String::as_str))
        });
        chart.add(name, Style::Steps, points).of(&label(report, endpoint));
    }
    chart
}

fn label(report: &Report, endpoint: EndpointId) -> String {
    report.run.label(Scope { endpoint: Some(endpoint), ..Scope::default() })
}

fn throughput(report: &Report, study: &Study) -> Chart {
    // Embeddings have no output tokens.
    let mut chart = match report.summary.overall.tokens.output {
        0 => chart(report, study, ("Requests a second", Unit::Number), Group::request_rate),
        _ => chart(report, study, ("Output tokens a second", Unit::Number), Group::throughput),
    };
    if let Some(floor) = report.plan().totals_slo.min_output_tokens_per_s {
        chart.limit(floor, &format!("SLO: at least {}", number(floor)));
    }
    let knees = EndpointId::zip(study.knee.values()).filter_map(|(id, it)| Some((id, (*it)?)));
    let knees = Vec::from_iter(knees);
    knees.iter().for_each(|&(id, knee)| chart.mark(knee, &about(&label(report, id), "knee")));
    chart.explained(if knees.is_empty() { "" } else { KNEE })
}

pub fn charts(report: &Report) -> Vec<Chart> {
    let Some(study) = &report.summary.study else { return Vec::new() };
    let plan = report.plan();
    let latency = |(name, metric): (&str, Metric)| {
        let share = limits::main_percentile(plan, metric);
        let title = format!("{name}, p{}", share.as_percent());
        let figure = |group: &Group| percentile_ms(&group.tally, metric, share);
        let mut chart = chart(report, study, (&title, Unit::Milliseconds), figure).log_y();
        let shared = limits::shared(plan, metric).into_iter();
        limits::draw(&mut chart, shared.filter(|limit| limit.percentile == share));
        chart
    };
    let is_limited =
        |metric| limits::slos(plan).flat_map(|it| &it.latencies).any(|it| it.metric == metric);
    let usual = [("Time to first token", Metric::Ttft), ("Whole reply", Metric::E2e)];
    let others = [
        ("Time to the answer's first token", Metric::FirstAnswer),
        ("Gap between tokens", Metric::Itl),
        ("Time for each output token", Metric::Tpot),
    ];
    let metrics = usual.into_iter().chain(others.into_iter().filter(|it| is_limited(it.1)));

    let title = ("Tokens a second for each user", Unit::Number);
    let mut speed = chart(report, study, title, |group| group.per_user_tokens_per_s);
    if let Some(floor) = limits::speed_floor(plan) {
        speed.limit(floor, &format!("SLO: at least {}", number(floor)));
    }
    let good = plan.has_slo().then(|| {
        let title = ("Requests a second that were within the SLO", Unit::Number);
        chart(report, study, title, |group| group.good_requests_per_s)
    });
    let title = ("Cost of a million output tokens", Unit::Dollars);
    let mut cost = chart(report, study, title, |group| group.cost_per_million_tokens_usd.output);
    if let Some(limit) = plan.totals_slo.max_cost_per_million_output_tokens {
        cost.limit(limit.as_usd(), &format!("SLO: at most {limit}"));
    }
    let first = [throughput(report, study)].into_iter().chain(metrics.map(latency));
    first.chain([speed]).chain(good).chain([cost]).collect()
}

//! The top of the page: what was tested, the verdict, the main figures and the findings.

use common::Metric::{E2e, Ttft};
use common::assessment::Outcome;
use common::{Axis, EndpointId};
use maud::{Markup, html};

use super::layout::{self, banner, facts, figures};
use crate::figures::Group;
use crate::output::{overview, tested};
use crate::summary::Summary;
use crate::text::{millis, number, percent, plain, usd};
use crate::{Report, Verdict};

fn of_group(group: &Group) -> impl Iterator<Item = (String, String)> {
    let succeeded = group.requests.succeeded > 0;
    let is_steady = group.steady_output_tokens_per_s.is_some();
    let throughput = if is_steady { "steady output tokens/s" } else { "output tokens/s" };
    let figures = [
        (group.throughput().filter(|&rate| rate > 0.0).map(number), throughput),
        (group.output_tokens_per_s_per_gpu.filter(|&it| it > 0.0).map(number), "tokens/s per GPU"),
        (group.request_rate().filter(|_| succeeded).map(number), "requests/s"),
        (group.latency(Ttft).p95.map(millis), "to the first token, p95"),
        (group.latency(E2e).p95.map(millis), "for a whole reply, p95"),
        (group.goodput.map(percent), "within the SLO"),
        (group.error_rate.map(percent), "failed"),
        (group.cost_per_million_tokens_usd.output.map(usd), "a million output tokens"),
    ];
    figures.into_iter().filter_map(|(value, label)| Some((value?, label.into())))
}

/// A study leads with each endpoint's capacity, and with its figures at that load.
fn at_capacity(summary: &Summary) -> Markup {
    let Some(study) = &summary.study else { return html! {} };
    let of_endpoint = |(id, (name, group)): (EndpointId, &(String, Group))| {
        let capacity = group.capacity.filter(|it| it.axis != Axis::InputTokens)?;
        let step = study.step(study.examined(id)?.step)?;
        let own = of_group(&step.by_endpoint.0[id.index()].1).filter(|(_, it)| it != "failed");
        let held = (study.describe(capacity.level), "the most that met the SLO".into());
        Some(html! {
            @if summary.by_endpoint.0.len() > 1 { h3.endpoint { (plain(name)) } }
            (figures([held].into_iter().chain(own)))
        })
    };
    html! { @for each in EndpointId::zip(&summary.by_endpoint.0).filter_map(of_endpoint) { (each) } }
}

pub fn section(report: &Report) -> Markup {
    let summary = &report.summary;
    let outcome = match summary.verdict {
        Verdict::Pass => Some(Outcome::Met),
        Verdict::Fail => Some(Outcome::Missed),
        Verdict::Inconclusive => Some(Outcome::Undecided),
        Verdict::NoSlo => None,
    };
    let capacities = at_capacity(summary);
    let totals = if capacities.0.is_empty() { overview::endpoints(summary) } else { Vec::new() };
    let findings = html! { @if !summary.findings.is_empty() {
        ul.card.findings { @for finding in &summary.findings {
            li.(finding.severity) { (plain(&finding.text)) }
        } }
    } };
    html! {
        (banner(outcome, html! {
            h1 { (plain(&tested::title(report))) }
            p.reason { b.verdict { (overview::verdict_word(summary)) } " " (plain(&summary.reason)) }
            (facts(&tested::facts(report)))
        }))
        (capacities)
        @for (name, group) in totals {
            @if !name.is_empty() { h3.endpoint { (plain(name)) } }
            (figures(of_group(group)))
        }
        (layout::section("Findings", &[findings]))
    }
}

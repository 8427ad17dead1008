//! `report.html`: one file, which asks the network for nothing.

mod chart;
mod curves;
mod details;
mod timeline;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use self::chart::Chart;
use super::table::Table;
use super::{overview, tables};
use crate::Report;
use crate::figures::Group;
use crate::summary::Summary;
use crate::text::{millis, number, percent, plain, usd};

/// Apache ECharts, which begins with its licence notice.
const ECHARTS: &str = include_str!(env!("ECHARTS_PATH"));
const POLICY: &str =
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:";
const MAX_ROWS: usize = 100;

fn table(table: Table) -> Markup {
    let table = table.limited_to(MAX_ROWS);
    html! {
        .card {
            h3 { (table.title) }
            .scrolls { table {
                thead { tr { @for column in &table.columns {
                    th.words[column.is_text] { (column.heading) }
                } } }
                tbody { @for row in &table.rows {
                    tr { @for (cell, column) in row.cells.iter().zip(&table.columns) {
                        td.words[column.is_text] {
                            @match row.outcome_of(cell) {
                                Some(outcome) => span.badge.(outcome) { (cell) },
                                None => (cell),
                            }
                        }
                    } }
                } }
            } }
            @if let Some(note) = &table.note { p.small { (note) } }
        }
    }
}

fn charts(charts: Vec<Chart>) -> Markup {
    let charts: Vec<_> = charts.into_iter().filter_map(Chart::finish).collect();
    html! {
        @if !charts.is_empty() {
            .charts { @for chart in &charts {
                .card {
                    h3 { (chart.title) }
                    .chart role="img" aria-label=(chart.title) {}
                    script type="application/json" { (PreEscaped(chart.json())) }
                }
            } }
        }
    }
}

fn tables(tables: impl IntoIterator<Item = Table>) -> Markup {
    html! { @for each in tables { (table(each)) } }
}

/// Nothing, if its parts are empty.
fn section(title: &str, parts: &[Markup]) -> Markup {
    html! {
        @if parts.iter().any(|part| !part.0.is_empty()) {
            section { h2 { (title) } @for part in parts { (part) } }
        }
    }
}

fn headline(name: &str, group: &Group) -> Markup {
    use common::Metric::{E2e, Ttft};
    let succeeded = group.requests.succeeded > 0;
    let is_steady = group.steady_output_tokens_per_s.is_some();
    let throughput = if is_steady { "steady output tokens/s" } else { "output tokens/s" };
    let figures = [
        (group.throughput().filter(|&rate| rate > 0.0).map(number), throughput),
        (group.request_rate().filter(|_| succeeded).map(number), "requests/s"),
        (group.latency(Ttft).p95.map(millis), "first token, p95"),
        (group.latency(E2e).p95.map(millis), "whole reply, p95"),
        (group.goodput.map(percent), "goodput"),
        (group.error_rate.map(percent), "failed"),
        (group.cost_per_million_tokens_usd.output.map(usd), "in all, per million output tokens"),
    ];
    html! {
        @if !name.is_empty() { h3.endpoint { (plain(name)) } }
        .figures { @for (value, label) in figures { @if let Some(value) = value {
            .card { strong { (value) } span { (label) } }
        } } }
    }
}

fn results(summary: &Summary) -> Markup {
    html! { @for (name, group) in overview::endpoints(summary) {
        .card {
            h3 { (plain(&crate::text::about(name, "Totals"))) }
            dl { @for (label, line) in overview::totals(group) { dt { (label) } dd { (line) } } }
        }
        (tables(tables::latencies(name, group)))
    } }
}

fn lead(summary: &Summary) -> Markup {
    html! {
        header.card.(summary.verdict.to_string().to_lowercase()) {
            h1 { (overview::verdict_word(summary)) }
            p.reason { (plain(&summary.reason)) }
            p.small {
                (plain(&overview::setting(summary)))
                @if let Some(spend) = overview::spend(summary) { br; (spend) }
            }
        }
        @for (name, group) in overview::endpoints(summary) { (headline(name, group)) }
        @if !summary.findings.is_empty() {
            section {
                h2 { "Findings" }
                ul.card.findings { @for finding in &summary.findings {
                    li.(finding.severity) { (plain(&finding.text)) }
                } }
            }
        }
    }
}

pub fn html(report: &Report) -> String {
    let summary = &report.summary;
    let title = format!("{}: load test {}", overview::verdict_word(summary), summary.run);
    let timeline = charts(timeline::charts(report));
    let how_to_zoom = html! { @if !timeline.0.is_empty() {
        p.small { "Drag across a chart to zoom, and double-click to zoom out." }
    } };
    let body = html! {
        (lead(summary))
        (section("Objectives", &[tables(tables::objectives(summary))]))
        (section("Steps", &[charts(curves::study(summary)), tables(tables::study(report))]))
        (section("Timeline", &[how_to_zoom, timeline, tables(details::over_time(summary))]))
        (section("Results", &[
            results(summary),
            charts(curves::latency(report)),
            tables(tables::main_splits(summary).chain(tables::errors(summary))),
        ]))
        (section("Diagnosis", &[
            charts(vec![curves::breakdown(report)]),
            tables(tables::breakdown(report).into_iter().chain(tables::baseline(summary))),
            tables(details::slowest(report)),
        ]))
        (section("Load generator", &[tables(details::workers(summary))]))
        (section("Measurement contract", &[tables(details::config(summary))]))
    };
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                link rel="icon" href="data:,";
                title { (title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                main {
                    p.small.masthead {
                        span { b { "tokenstorm" } " load test " (summary.run) }
                        span { (summary.started.as_deref().unwrap_or_default().replace('T', " ").replace('Z', " UTC")) }
                    }
                    (body)
                    footer.small { "Charts by Apache ECharts, under the Apache License 2.0." }
                }
                script { (PreEscaped(ECHARTS)) }
                script { (PreEscaped(include_str!("page.js"))) }
            }
        }
    }
    .into_string()
}

//! The parts that every page is made of.

use common::assessment::Outcome;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::chart::Chart;
use crate::output::table::Table;
use crate::text::plain;

/// Apache ECharts, which begins with its licence notice.
const ECHARTS: &str = include_str!(env!("ECHARTS_PATH"));
const POLICY: &str =
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:";
const MAX_ROWS: usize = 250;
/// A longer cell of text may wrap.
const MAX_UNBROKEN: usize = 24;

const TERMS: [(&str, &str); 8] = [
    ("SLO", "The limits that the profile sets on latency, errors, speed or cost."),
    ("TTFT", "The time from sending a request to its first token."),
    ("ITL", "The gap between one token and the next."),
    ("TPOT", "A reply's mean time for each token after the first."),
    ("E2E", "The time from sending a request to the end of its reply."),
    ("p95", "The value that 95% of requests stay within. p50 is the median."),
    ("goodput", "The share of requests that succeeded within the SLO's latency limits."),
    ("steady", "Measured while the endpoint was full, without the load's start and end."),
];

fn table(table: Table) -> Markup {
    let table = table.limited_to(MAX_ROWS);
    let has_headings = table.columns.iter().any(|column| !column.heading.is_empty());
    html! {
        .card {
            h3 { (table.title) }
            .scrolls { table {
                @if has_headings { thead { tr { @for column in &table.columns {
                    th.words[column.is_text] { (column.heading) }
                } } } }
                tbody { @for row in &table.rows {
                    tr { @for (cell, column) in row.cells.iter().zip(&table.columns) {
                        td.words[column.is_text].long[cell.len() > MAX_UNBROKEN] {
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

pub fn tables(tables: impl IntoIterator<Item = Table>) -> Markup {
    html! { @for each in tables { (table(each)) } }
}

pub fn charts(charts: impl IntoIterator<Item = Chart>) -> Markup {
    let charts: Vec<_> = charts.into_iter().filter_map(Chart::finish).collect();
    html! {
        @if !charts.is_empty() {
            .charts { @for chart in &charts {
                figure.card.{ "size-" (chart.size) } {
                    h3 { (chart.title) }
                    .chart role="img" aria-label=(chart.title) {}
                    script type="application/json" { (PreEscaped(chart.json())) }
                    @if !chart.caption.is_empty() { figcaption.small { (chart.caption) } }
                }
            } }
        }
    }
}

/// A line of small print.
pub fn remark(text: &str) -> Markup {
    html! { @if !text.is_empty() { p.small { (plain(text)) } } }
}

/// Labelled lines.
pub fn facts(lines: &[(impl AsRef<str>, String)]) -> Markup {
    html! { dl { @for (label, line) in lines { dt { (plain(label.as_ref())) } dd { (plain(line)) } } } }
}

/// Large numbers, each over its label.
pub fn figures(figures: impl IntoIterator<Item = (String, String)>) -> Markup {
    html! { .figures { @for (value, label) in figures {
        .card { strong { (plain(&value)) } span { (plain(&label)) } }
    } } }
}

/// Shown on request. Nothing, if `content` is empty.
pub fn folded(summary: &str, content: Markup) -> Markup {
    html! { @if !content.0.is_empty() { details { summary { (plain(summary)) } (content) } } }
}

/// Nothing, if its parts are empty.
pub fn section(title: &str, parts: &[Markup]) -> Markup {
    html! {
        @if parts.iter().any(|part| !part.0.is_empty()) {
            section { h2 { (plain(title)) } @for part in parts { (part) } }
        }
    }
}

/// The card at the top of a page, with an edge in the colour of its outcome.
pub fn banner(outcome: Option<Outcome>, content: Markup) -> Markup {
    let class = outcome.map(|outcome| format!("is-{outcome}")).unwrap_or_default();
    html! { header.card.(class) { (content) } }
}

/// One file, which asks the network for nothing. `masthead` is the small print at its top, left and
/// right.
pub fn document(title: &str, masthead: [&str; 2], body: Markup) -> String {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                link rel="icon" href="data:,";
                title { (plain(title)) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                main {
                    p.small.masthead {
                        span { b { "tokenstorm" } " " (plain(masthead[0])) }
                        span { (plain(masthead[1])) }
                    }
                    (body)
                    (section("Terms", &[html! { .card { (facts(&TERMS.map(|(term, it)| (term, it.into())))) } }]))
                    footer.small { "Charts by Apache ECharts, under the Apache License 2.0." }
                }
                script { (PreEscaped(ECHARTS)) }
                script { (PreEscaped(include_str!("chart.js"))) }
                script { (PreEscaped(include_str!("page.js"))) }
            }
        }
    }
    .into_string()
}

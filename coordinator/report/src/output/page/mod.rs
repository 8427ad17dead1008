//! `report.html`, as a list of sections. `layout` and `chart` are what any page is built from.

pub mod by_load;
mod cache;
pub mod chart;
mod curves;
mod details;
pub mod frontier;
mod grid;
pub mod layout;
mod lead;
mod limits;
mod sessions;
mod timeline;

use maud::{Markup, html};

use self::layout::{charts, document, facts, folded, remark, section, tables};
use super::{overview, tables, tested};
use crate::Report;
use crate::summary::Summary;
use crate::text::{about, date, plain};

fn results(summary: &Summary) -> Markup {
    html! { @for (name, group) in overview::endpoints(summary) {
        .card { h3 { (plain(&about(name, "Totals"))) } (facts(&overview::totals(group))) }
        (tables(tables::latencies(name, group)))
    } }
}

fn over_time(report: &Report) -> Markup {
    let timeline = charts(timeline::charts(report));
    let how = match timeline.0.is_empty() {
        true => "",
        false if report.summary.study.is_some() => {
            "Each step is named above the charts, and its warm-up is grey. Drag across a chart to \
             zoom, and double-click to zoom out."
        }
        false => "Drag across a chart to zoom, and double-click to zoom out.",
    };
    section("Timeline", &[remark(how), timeline, tables(details::over_time(&report.summary))])
}

pub fn html(report: &Report) -> String {
    let summary = &report.summary;
    let load_curves = report.load_curves();
    let curves = Vec::from_iter(&load_curves);
    let front = section("Throughput against speed", &[charts(frontier::charts(&curves))]);
    let body = html! {
        (lead::section(report))
        @if summary.is_grid() {
            (grid::section(report))
            (front)
        } @else {
            (front)
            (section("Steps", &[charts(by_load::charts(&curves)), tables(tables::study(report))]))
        }
        (section("Objectives", &[tables(tables::objectives(summary))]))
        (over_time(report))
        (section("Results", &[
            results(summary),
            charts(if summary.is_grid() { Vec::new() } else { curves::latency(report) }),
            charts(sessions::chart(report)),
            charts(cache::charts(report)),
            tables(tables::extras(report).chain(tables::errors(summary))),
        ]))
        (section("Diagnosis", &[
            charts([curves::breakdown(report)]),
            tables(tables::breakdown(report).into_iter().chain(tables::baseline(summary))),
            tables(details::slowest(report)),
        ]))
        (section("How it was measured", &[
            folded("The workers, and what happened to them", tables(details::workers(summary))),
            folded("Every setting", tables(details::config(summary))),
        ]))
    };
    let title = format!("{}: {}", overview::verdict_word(summary), tested::title(report));
    let started = summary.started.as_deref().map(date).unwrap_or_default();
    document(&title, [&format!("run {}", summary.run), &started], body)
}

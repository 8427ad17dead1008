//! The report for a terminal, with the verdict first.

use super::screen::{BOLD, DIM, GREEN, RED, Screen, YELLOW};
use super::table::Table;
use super::{overview, tables, tested};
use crate::findings::Severity;
use crate::text::about;
use crate::{Report, Verdict};

const MAX_ROWS: usize = 24;

fn show(screen: &mut Screen, tables: impl IntoIterator<Item = Table>) {
    tables.into_iter().for_each(|table| screen.table(&table.limited_to(MAX_ROWS)));
}

pub fn terminal(report: &Report, color: bool) -> String {
    let summary = &report.summary;
    let mut screen = Screen { text: String::new(), color };
    let style = match summary.verdict {
        Verdict::Pass => GREEN,
        Verdict::Fail => RED,
        Verdict::Inconclusive => YELLOW,
        Verdict::NoSlo => BOLD,
    };
    screen.paragraph(style, &format!("{}  ", overview::verdict_word(summary)), &summary.reason);
    if !summary.findings.is_empty() {
        screen.line("");
    }
    for finding in &summary.findings {
        match finding.severity {
            Severity::Warning => screen.paragraph(YELLOW, "  ! ", &finding.text),
            Severity::Note => screen.paragraph(DIM, "  - ", &finding.text),
        }
    }
    // A grid's own tables have a row for each variant, and the page has the rest.
    let outside_a_grid = |table: Option<Table>| table.filter(|_| !summary.is_grid());
    let objectives = outside_a_grid(tables::objectives(summary));
    show(&mut screen, tables::study(report).into_iter().chain(objectives));
    for (name, group) in overview::endpoints(summary) {
        screen.heading(&about(name, "Results"));
        screen.facts(&overview::totals(group));
        show(&mut screen, tables::latencies(name, group));
    }
    // A table with one row would only repeat a finding.
    let several = |table: &Table| table.rows.len() > 1;
    let details = [
        tables::errors(summary).filter(several),
        outside_a_grid(tables::baseline(summary)),
        outside_a_grid(tables::breakdown(report).filter(several)),
    ];
    show(&mut screen, tables::extras(report).chain(details.into_iter().flatten()));
    screen.heading("What was tested");
    screen.facts(&tested::facts(report));
    screen.text
}

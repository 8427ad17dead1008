//! The report for a terminal: the verdict first, and never wider than 100 columns.

use common::assessment::Outcome;
use unicode_width::UnicodeWidthStr;

use super::table::Table;
use super::{overview, tables};
use crate::findings::Severity;
use crate::text::{plain, shorten, wrap};
use crate::{Report, Verdict};

const WIDTH: usize = 100;
const INDENT: &str = "  ";
const GAP: &str = "  ";
const MAX_ROWS: usize = 16;
const MAX_LINES_OF_TEXT: usize = 8;
const MIN_TEXT_WIDTH: usize = 6;
const MIN_WRAPPED_WIDTH: usize = 40;

/// The parameters of an SGR escape sequence.
type Style = &'static str;
const BOLD: Style = "1";
const DIM: Style = "2";
const RED: Style = "1;31";
const GREEN: Style = "1;32";
const YELLOW: Style = "1;33";

struct Screen {
    text: String,
    color: bool,
}

impl Screen {
    fn paint(&self, style: Style, text: &str) -> String {
        if self.color { format!("\x1b[{style}m{text}\x1b[0m") } else { text.into() }
    }

    fn line(&mut self, line: &str) {
        self.text.extend([line.trim_end(), "\n"]);
    }

    /// Wrapped text, with a hanging indent the width of `lead`.
    fn paragraph(&mut self, style: Style, lead: &str, text: &str) {
        let columns = WIDTH - lead.width();
        let text = shorten(&plain(text), columns * MAX_LINES_OF_TEXT);
        for (index, line) in wrap(&text, columns).iter().enumerate() {
            let lead = if index == 0 { self.paint(style, lead) } else { " ".repeat(lead.width()) };
            self.line(&(lead + line));
        }
    }

    fn heading(&mut self, title: &str) {
        self.line("");
        self.line(&self.paint(BOLD, &shorten(&plain(title), WIDTH)));
    }

    fn table(&mut self, table: Table) {
        let table = table.limited_to(MAX_ROWS);
        self.heading(&table.title);
        self.grid(&table);
        if let Some(note) = &table.note {
            self.paragraph(DIM, INDENT, note);
        }
    }

    fn grid(&mut self, table: &Table) {
        let widths = fit(table);
        let lay_out = |cells: &mut dyn Iterator<Item = (&str, Option<Style>)>| {
            let cells =
                cells.zip(&table.columns).zip(&widths).map(|(((cell, style), column), &width)| {
                    let cell = shorten(cell, width);
                    let padding = " ".repeat(width.saturating_sub(cell.width()));
                    let cell = style
                        .filter(|_| !cell.is_empty())
                        .map_or(cell.clone(), |style| self.paint(style, &cell));
                    if column.is_text { cell + &padding } else { padding + &cell }
                });
            format!("{INDENT}{}", cells.collect::<Vec<_>>().join(GAP))
        };
        let mut lines =
            vec![lay_out(&mut table.columns.iter().map(|column| (column.heading, Some(DIM))))];
        for row in &table.rows {
            let style = |cell| {
                row.outcome_of(cell).map(|outcome| match outcome {
                    Outcome::Met => GREEN,
                    Outcome::Undecided => YELLOW,
                    Outcome::Missed => RED,
                })
            };
            // A wide last column wraps, since shortening a sentence would lose its meaning.
            let last = widths.len() - 1;
            let wrapped = match table.columns[last].is_text && widths[last] >= MIN_WRAPPED_WIDTH {
                true => {
                    wrap(&shorten(&row.cells[last], widths[last] * MAX_LINES_OF_TEXT), widths[last])
                }
                false => vec![row.cells[last].clone()],
            };
            let mut wrapped = wrapped.iter().map(String::as_str);
            let cells = row.cells[..last].iter().map(String::as_str).chain(wrapped.next());
            lines.push(lay_out(&mut cells.map(|cell| (cell, style(cell)))));
            for more in wrapped {
                lines.push(lay_out(
                    &mut std::iter::repeat_n("", last).chain([more]).map(|cell| (cell, None)),
                ));
            }
        }
        lines.iter().for_each(|line| self.line(line));
    }
}

impl Table {
    /// Its headings and all its rows, in aligned columns without colour.
    pub fn text(&self) -> String {
        let mut screen = Screen { text: String::new(), color: false };
        screen.grid(self);
        screen.text
    }
}

/// Each column's width. Text columns shrink first; columns that still do not fit are left off.
fn fit(table: &Table) -> Vec<usize> {
    let widest = |(index, column): (usize, &super::table::Column)| {
        table
            .rows
            .iter()
            .map(|row| row.cells[index].width())
            .fold(column.heading.width(), usize::max)
    };
    let mut widths: Vec<_> =
        table.columns.iter().enumerate().map(|each| widest(each).min(WIDTH)).collect();
    while INDENT.len() + widths.iter().sum::<usize>() + GAP.len() * (widths.len() - 1) > WIDTH {
        let words = widths.iter_mut().zip(&table.columns).filter(|(_, column)| column.is_text);
        match words.map(|(width, _)| width).max().filter(|width| **width > MIN_TEXT_WIDTH) {
            Some(width) => *width -= 1,
            None => drop(widths.pop()),
        }
    }
    widths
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
    tables::study(report).into_iter().for_each(|table| screen.table(table));
    tables::objectives(summary).into_iter().for_each(|table| screen.table(table));
    for (name, group) in overview::endpoints(summary) {
        screen.heading(&crate::text::about(name, "Results"));
        for (label, line) in overview::totals(group) {
            screen.paragraph(DIM, &format!("{INDENT}{label:<13}"), &line);
        }
        tables::latencies(name, group).into_iter().for_each(|table| screen.table(table));
    }
    // A table with one row would only repeat a finding.
    let several = |table: &Table| table.rows.len() > 1;
    let details = [
        tables::errors(summary).filter(several),
        tables::baseline(summary),
        tables::breakdown(report).filter(several),
    ];
    tables::main_splits(summary)
        .chain(details.into_iter().flatten())
        .for_each(|table| screen.table(table));
    screen.line("");
    screen.paragraph(DIM, "", &overview::setting(summary));
    if let Some(spend) = overview::spend(summary) {
        screen.paragraph(DIM, "", &spend);
    }
    screen.text
}

//! `summary.md`, for a pull request or a CI job's summary.

use super::table::Table;
use super::{overview, tables, tested};
use crate::Report;
use crate::findings::Severity;
use crate::text::{about, plain};

const MAX_ROWS: usize = 40;

/// Text that makes no markup, link or mention.
pub fn escape(text: &str) -> String {
    let text = plain(text);
    let mut escaped = String::new();
    for (at, c) in text.char_indices() {
        let starts_list = at == 0 && "-+".contains(c);
        if "\\`*_[]<>|#~&!$".contains(c) || starts_list {
            escaped.push('\\');
        }
        escaped.push(c);
        // GitHub and GitLab link these even when they are escaped, but not with an empty comment
        // inside.
        let (before, after) = text.split_at(at + c.len_utf8());
        if "@#".contains(c) || before.ends_with("www") || (c == ':' && after.starts_with("//")) {
            escaped.push_str("<!---->");
        }
    }
    escaped
}

impl Table {
    /// Its headings and all its rows.
    pub fn markdown(&self) -> String {
        let row = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
        let columns = || self.columns.iter();
        let mut text = row(columns().map(|column| escape(&column.heading)).collect());
        text += &row(columns()
            .map(|column| if column.is_text { ":--" } else { "--:" }.into())
            .collect());
        for each in &self.rows {
            text += &row(each.cells.iter().map(|cell| escape(cell)).collect());
        }
        text
    }
}

fn table(table: Table) -> String {
    let table = table.limited_to(MAX_ROWS);
    let mut text = format!("### {}\n\n{}", escape(&table.title), table.markdown());
    text.extend(table.note.map(|note| format!("\n{}\n", escape(&note))));
    text
}

/// A line with no label continues the one before.
fn facts(lines: &[(&str, String)]) -> String {
    let item = |(label, line): &(&str, String)| match *label {
        "" => format!("  - {}\n", escape(line)),
        label => format!("- {label}: {}\n", escape(line)),
    };
    lines.iter().map(item).collect()
}

pub fn markdown(report: &Report) -> String {
    let summary = &report.summary;
    let title =
        format!("## {}: {}\n", overview::verdict_word(summary), escape(&tested::title(report)));
    let mut blocks = vec![title, escape(&summary.reason) + "\n", facts(&tested::facts(report))];
    let findings = summary.findings.iter().map(|finding| match finding.severity {
        Severity::Warning => format!("- **Warning:** {}\n", escape(&finding.text)),
        Severity::Note => format!("- {}\n", escape(&finding.text)),
    });
    blocks.extend((!summary.findings.is_empty()).then(|| "### Findings\n".into()));
    blocks.push(findings.collect());
    blocks.extend(tables::study(report).into_iter().chain(tables::objectives(summary)).map(table));
    for (name, group) in overview::endpoints(summary) {
        blocks.push(format!("### {}\n", escape(&about(name, "Results"))));
        blocks.push(facts(&overview::totals(group)));
        blocks.extend(tables::latencies(name, group).map(table));
    }
    let details = [tables::errors(summary), tables::baseline(summary), tables::breakdown(report)];
    blocks.extend(tables::extras(report).chain(details.into_iter().flatten()).map(table));
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n")
}

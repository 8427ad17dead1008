//! A comparison as text, Markdown and JSON.

use report::screen::{BOLD, DIM, INDENT, Screen};
use report::{Table, escape_markdown as escaped};

use crate::comparison::{Comparison, Load, Row, RunComparison};
use crate::decision::Verdict;
use crate::describe::{describe_change, describe_interval, describe_value};
use crate::figure::Figure;
use crate::gate::GateResult;
use crate::overview;
use crate::setup::Setup;

/// A part's change is shown from this size on.
const NOTABLE_CHANGE: f64 = 0.05;
const MAX_PART_ROWS: usize = 20;
// The terminal shows no more than these.
const MAX_DIFFERENCES: usize = 8;
const MAX_RESULTS: usize = 12;
const MAX_GATE_LINES: usize = 12;

pub enum Block {
    Heading(String),
    Sentence(String),
    Items(Vec<String>),
    Table(Table),
}

fn cells(&Row { figure, base, value, change, .. }: &Row) -> [String; 6] {
    let absent = || "-".to_owned();
    let interval = change.map(|change| match change.interval {
        Some(interval) => describe_interval(figure, interval),
        None => "unknown".into(),
    });
    let direction = change.filter(|change| change.is_significant()).map(|change| {
        match (figure, change.estimate * figure.worse_sign() > 0.0) {
            (Figure::ReplyLength, true) => "longer",
            (Figure::ReplyLength, false) => "shorter",
            (_, true) => "worse",
            (_, false) => "better",
        }
    });
    [
        figure.to_string(),
        base.map_or_else(absent, |value| describe_value(figure, value)),
        value.map_or_else(absent, |value| describe_value(figure, value)),
        change.map_or_else(absent, |change| describe_change(figure, change.estimate)),
        interval.unwrap_or_else(absent),
        direction.unwrap_or_default().into(),
    ]
}

/// A table of these rows, each after its own label.
fn labelled<'a>(title: &str, rows: impl Iterator<Item = (String, &'a Row)>) -> Vec<Block> {
    let headings = ["<", "<figure", "base", "this run", "change", "interval", "<"];
    let mut table = Table::new(title, &headings);
    rows.for_each(|(label, row)| table.add([label].into_iter().chain(cells(row))));
    match table.rows.len() {
        0 => Vec::new(),
        _ => vec![Block::Table(table)],
    }
}

/// The figures of request types and regions that have surely changed, the largest changes first.
fn part_blocks(load: &Load) -> Vec<Block> {
    let size = |row: &Row| row.change.map_or(0.0, |change| change.estimate.abs());
    let rows = load.parts.iter().flat_map(|part| {
        let label = part.part.label();
        let notable =
            part.figures.iter().filter(|row| row.stands_out && size(row) >= NOTABLE_CHANGE);
        notable.map(move |row| (label.clone(), row))
    });
    let mut rows = Vec::from_iter(rows);
    rows.sort_by(|one, other| size(other.1).total_cmp(&size(one.1)));
    let title = "The largest sure changes among its request types and regions";
    labelled(title, rows.into_iter().take(MAX_PART_ROWS))
}

impl RunComparison {
    /// Request types and regions that pass are counted, and not listed.
    fn gate_lines(&self) -> Vec<(Verdict, String)> {
        let is_minor = |it: &&GateResult| it.is_of_unnamed_part && it.verdict == Verdict::Pass;
        let (minor, listed): (Vec<_>, Vec<_>) = self.gate.iter().partition(is_minor);
        let only_load = if let [load] = &self.loads[..] { Some(&load.name) } else { None };
        let lines = listed.into_iter().map(|it| {
            let load = it.load.as_ref().filter(|&load| Some(load) != only_load);
            let place = load.map(|load| format!(" of {load}")).unwrap_or_default();
            (it.verdict, format!("{} {}{place}: {}", it.verdict, it.figure, it.reason))
        });
        let count = (!minor.is_empty()).then(|| {
            format!(
                "PASS in {} checks of request types and regions: none is surely past",
                minor.len()
            )
        });
        lines.chain(count.map(|line| (Verdict::Pass, line))).collect()
    }

    /// With `is_named`, they say which run they are about.
    pub(crate) fn gate_blocks(&self, is_named: bool) -> Vec<Block> {
        let name = is_named.then(|| Block::Sentence(format!("{}:", self.info.dir)));
        let blocks = name
            .into_iter()
            .chain([Block::Items(self.gate_lines().into_iter().map(|(_, it)| it).collect())]);
        blocks.filter(|_| !self.gate.is_empty()).collect()
    }

    /// Every figure of the first few loads.
    pub(crate) fn figure_blocks(&self, most_loads: usize) -> Vec<Block> {
        let mut blocks = Vec::new();
        for load in self.loads.iter().take(most_loads) {
            let headings = ["<figure", "base", "this run", "change", "95% interval", "<"];
            let mut table = Table::new(&format!("Endpoint {}", load.name), &headings);
            load.figures.iter().for_each(|row| table.add(cells(row)));
            load.note.iter().for_each(|note| table.add_note(&format!("{note}.")));
            blocks.extend([Block::Table(table)].into_iter().chain(part_blocks(load)));
        }
        if let Some(more) = self.loads.len().checked_sub(most_loads).filter(|&more| more > 0) {
            blocks.push(Block::Sentence(format!("{more} more loads are in --format json.")));
        }
        let capacities = self.capacities.iter().map(|it| {
            (
                it.variant.iter().fold(it.endpoint.clone(), |name, at| format!("{name} at {at}")),
                &it.row,
            )
        });
        blocks.extend(labelled("Capacity", capacities));
        if !self.unmatched.is_empty() {
            blocks.push(Block::Sentence("Only one of the two has:".into()));
            blocks.push(Block::Items(self.unmatched.clone()));
        }
        blocks
    }
}

/// The gate's verdict, and what it means.
pub fn gate_sentence(verdict: Verdict) -> Option<(String, &'static str)> {
    let meaning = match verdict {
        Verdict::NoGate => return None,
        Verdict::Pass => "Each figure is within its limit.",
        Verdict::Undecided => "The gate could not be decided.",
        Verdict::Regression => "A figure is past its limit, by more than noise explains.",
    };
    Some((verdict.to_string(), meaning))
}

fn first_of(mut items: Vec<String>, most: usize) -> Block {
    if items.len() > most {
        let more = items.split_off(most - 1).len();
        items.push(format!("and {more} more"));
    }
    Block::Items(items)
}

impl Comparison {
    /// What follows the headline in every format.
    fn lead(&self, most_differences: usize, most_results: usize) -> Vec<Block> {
        let mut blocks = vec![Block::Items(self.conclusion.details.clone())];
        let unfinished = self.runs.iter().filter(|_| !self.conclusion.is_of_trends);
        blocks.extend(unfinished.filter_map(|run| {
            Some(Block::Sentence(format!("{} {}.", run.info.dir, run.info.unfinished.as_ref()?)))
        }));
        let differences = overview::differences(&self.runs);
        if !differences.is_empty() {
            let lines = differences.iter().map(overview::describe_difference).collect();
            blocks.extend([
                Block::Heading("What differed".into()),
                first_of(lines, most_differences),
            ]);
        } else if self.runs.len() > 1 {
            blocks.push(Block::Sentence("Their settings and labels are the same.".into()));
        }
        let mut setups = Setup::all(&self.runs);
        if self.conclusion.is_of_trends {
            setups.sort_by_key(|setup| &setup.run.started);
            setups.reverse();
        }
        let more = setups.split_off(most_results.min(setups.len())).len();
        blocks.extend(overview::results(&setups).map(|mut table| {
            if more > 0 {
                table.add_note(&format!("{more} more are on the page of --format html."));
            }
            Block::Table(table)
        }));
        blocks
    }

    /// Where there are many results, the worst.
    fn short_gate(&self) -> Vec<Block> {
        let lines = self.others.iter().flat_map(|other| {
            let name =
                if self.others.len() > 1 { format!("{}: ", other.info.dir) } else { String::new() };
            other
                .gate_lines()
                .into_iter()
                .map(move |(verdict, line)| (verdict, format!("{name}{line}")))
        });
        let mut lines = Vec::from_iter(lines);
        if lines.len() > MAX_GATE_LINES {
            lines.sort_by_key(|(verdict, _)| std::cmp::Reverse(*verdict));
        }
        let lines = Vec::from_iter(lines.into_iter().map(|(_, line)| line));
        match lines.is_empty() {
            true => Vec::new(),
            false => vec![Block::Heading("Gate".into()), first_of(lines, MAX_GATE_LINES)],
        }
    }

    /// Short, and at most 80 columns wide.
    pub fn text(&self) -> String {
        let mut blocks = self.lead(MAX_DIFFERENCES, MAX_RESULTS);
        match &self.others[..] {
            [only] if only.loads.len() == 1 && only.unmatched.is_empty() => {
                blocks.extend(only.figure_blocks(1));
            }
            _ => blocks.push(Block::Sentence(
                "For charts and every figure, add --format html --out FILE.".into(),
            )),
        }
        let mut screen = Screen::default();
        screen.paragraph(BOLD, "", &self.conclusion.headline);
        for block in blocks.into_iter().chain(self.short_gate()) {
            match block {
                Block::Heading(text) => screen.heading(&text),
                Block::Sentence(text) => {
                    screen.line("");
                    screen.paragraph(DIM, "", &text);
                }
                Block::Items(items) => {
                    items.iter().for_each(|it| screen.paragraph(DIM, &format!("{INDENT}- "), it));
                }
                Block::Table(table) => screen.table(&table),
            }
        }
        if let Some((word, meaning)) = gate_sentence(self.verdict) {
            screen.line("");
            screen.paragraph(BOLD, &format!("{word}: "), meaning);
        }
        screen.text
    }

    pub fn markdown(&self) -> String {
        let mut blocks = self.lead(usize::MAX, usize::MAX);
        for other in &self.others {
            blocks.push(Block::Heading(format!("{} against {}", other.info.dir, self.base.dir)));
            blocks.extend(
                other.gate_blocks(false).into_iter().chain(other.figure_blocks(usize::MAX)),
            );
        }
        let blocks = blocks.into_iter().map(|block| match block {
            Block::Heading(text) => format!("### {}\n", escaped(&text)),
            Block::Sentence(text) => format!("{}\n", escaped(&text)),
            Block::Items(items) => items.iter().map(|it| format!("- {}\n", escaped(it))).collect(),
            Block::Table(table) => {
                let note = table.note.as_ref().map(|note| format!("\n{}\n", escaped(note)));
                let title = escaped(&table.title);
                format!("#### {title}\n\n{}{}", table.markdown(), note.unwrap_or_default())
            }
        });
        let gate = gate_sentence(self.verdict).map(|(word, it)| format!("**{word}: {it}**\n"));
        let headline = format!("{}\n", escaped(&self.conclusion.headline));
        let all = gate.into_iter().chain([headline]).chain(blocks);
        Vec::from_iter(all.filter(|block| !block.is_empty())).join("\n")
    }

    pub fn json(&self) -> String {
        serde_json::to_string_pretty(self).expect("every key is a string") + "\n"
    }
}

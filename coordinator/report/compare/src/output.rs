//! A comparison as text, Markdown and JSON.

use common::{Micros, Money, plain};
use report::{Table, escape_markdown as escaped};
use serde_json::Value;

use crate::comparison::{Comparison, Load, Row, RunComparison};
use crate::decision::Verdict;
use crate::describe::{describe_change, describe_interval};
use crate::figure::Figure;
use crate::gate::GateResult;
use crate::part::Part;
use crate::run::RunInfo;

/// A part's change is shown from this size on.
const NOTABLE_CHANGE: f64 = 0.05;
const MAX_PART_ROWS: usize = 20;
const MAX_SETTING_CHARS: usize = 200;

enum Block {
    Heading(String),
    Sentence(String),
    Items(Vec<String>),
    Table(Table),
}

fn describe_value(figure: Figure, value: f64) -> String {
    match figure {
        Figure::Percentile(..) | Figure::Mean(_) => Micros::from_secs_f64(value / 1e3).to_string(),
        Figure::ErrorRate | Figure::Goodput => format!("{:.2}%", value * 100.0),
        Figure::CostPerRequest | Figure::CostPerMillionOutputTokens => {
            Money::from_usd(value).to_string()
        }
        _ if value < 100.0 => format!("{value:.2}"),
        _ => format!("{value:.0}"),
    }
}

fn describe_setting(value: &Value) -> String {
    let text = match value {
        Value::Null => "(none)".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    match text.char_indices().nth(MAX_SETTING_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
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

fn remark(info: &RunInfo) -> Option<Block> {
    info.unfinished.as_ref().map(|why| Block::Sentence(format!("{} {why}.", info.dir)))
}

/// A table of these rows, each after its own label.
fn labelled<'a>(title: &str, rows: impl Iterator<Item = (String, &'a Row)>) -> Vec<Block> {
    let headings = ["<", "<figure", "base", "this run", "change", "interval", "<"];
    let mut table = Table::new(title, &headings);
    rows.for_each(|(label, row)| table.add([label].into_iter().chain(cells(row))));
    match table.rows.len() {
        0 => Vec::new(),
        _ => vec![Block::Sentence(title.into()), Block::Table(table)],
    }
}

/// The figures of request types and regions that have surely changed, the largest changes first.
fn part_blocks(load: &Load) -> Vec<Block> {
    let size = |row: &Row| row.change.map_or(0.0, |change| change.estimate.abs());
    let rows = load.parts.iter().flat_map(|part| {
        let label = match &part.part {
            Part::Request(name) => format!("request {name}"),
            Part::Region(name) => format!("region {name}"),
            Part::Whole => String::new(),
        };
        let notable =
            part.figures.iter().filter(|row| row.stands_out && size(row) >= NOTABLE_CHANGE);
        notable.map(move |row| (label.clone(), row))
    });
    let mut rows = Vec::from_iter(rows);
    rows.sort_by(|one, other| size(other.1).total_cmp(&size(one.1)));
    let title = "The largest sure changes among its request types and regions:";
    labelled(title, rows.into_iter().take(MAX_PART_ROWS))
}

impl RunComparison {
    /// Request types and regions that pass are counted, and not listed.
    fn gate_lines(&self) -> Vec<String> {
        let is_minor = |it: &&GateResult| it.is_of_unnamed_part && it.verdict == Verdict::Pass;
        let (minor, listed): (Vec<_>, Vec<_>) = self.gate.iter().partition(is_minor);
        let only_load = if let [load] = &self.loads[..] { Some(&load.name) } else { None };
        let lines = listed.into_iter().map(|it| {
            let load = it.load.as_ref().filter(|&load| Some(load) != only_load);
            let place = load.map(|load| format!(" of {load}")).unwrap_or_default();
            format!("{} {}{place}: {}", it.verdict, it.figure, it.reason)
        });
        let count = (!minor.is_empty()).then(|| {
            format!(
                "PASS in {} checks of request types and regions: none is surely past",
                minor.len()
            )
        });
        lines.chain(count).collect()
    }

    fn blocks(&self, base: &RunInfo) -> Vec<Block> {
        let mut blocks = vec![Block::Heading(format!("{} against {}", self.info.dir, base.dir))];
        blocks.extend([base, &self.info].into_iter().filter_map(remark));
        let differences = self.contract_differences.iter().map(|it| {
            format!("{}: {} → {}", it.key, describe_setting(&it.base), describe_setting(&it.value))
        });
        blocks.extend(match self.contract_differences.len() {
            0 => vec![Block::Sentence("The contracts and labels are the same.".into())],
            _ => vec![
                Block::Sentence("The contracts differ:".into()),
                Block::Items(differences.collect()),
            ],
        });
        for load in &self.loads {
            let headings = ["<figure", "base", "this run", "change", "95% interval", "<"];
            let mut table = Table::new(&format!("Endpoint {}:", load.name), &headings);
            load.figures.iter().for_each(|row| table.add(cells(row)));
            blocks.extend([Block::Sentence(table.title.clone()), Block::Table(table)]);
            blocks.extend(load.note.iter().map(|note| Block::Sentence(format!("{note}."))));
            blocks.extend(part_blocks(load));
        }
        let capacities = self.capacities.iter().map(|it| (it.endpoint.clone(), &it.row));
        blocks.extend(labelled("Capacity:", capacities));
        if !self.unmatched.is_empty() {
            blocks.push(Block::Sentence("Only one of the two has:".into()));
            blocks.push(Block::Items(self.unmatched.clone()));
        }
        if !self.gate.is_empty() {
            blocks.extend([Block::Sentence("Gate:".into()), Block::Items(self.gate_lines())]);
        }
        blocks
    }
}

impl Comparison {
    fn blocks(&self) -> impl Iterator<Item = Block> {
        self.others.iter().flat_map(|other| other.blocks(&self.base))
    }

    fn conclusion(&self) -> Option<String> {
        let meaning = match self.verdict {
            Verdict::NoGate => return None,
            Verdict::Pass => "each figure is within its limit",
            Verdict::Undecided => "the gate could not be decided",
            Verdict::Regression => "a figure is past its limit, by more than noise explains",
        };
        Some(format!("{}: {meaning}.", self.verdict))
    }

    pub fn text(&self) -> String {
        let lines = self.blocks().flat_map(|block| match block {
            Block::Heading(text) => vec![String::new(), format!("== {text} ==")],
            Block::Sentence(text) => vec![String::new(), text],
            Block::Items(items) => items.iter().map(|item| format!("  {item}")).collect(),
            Block::Table(table) => table.text().lines().map(String::from).collect(),
        });
        let lines = lines.chain(self.conclusion().into_iter().flat_map(|it| [String::new(), it]));
        lines.skip(1).map(|line| plain(&line) + "\n").collect()
    }

    pub fn markdown(&self) -> String {
        let blocks = self.blocks().map(|block| match block {
            Block::Heading(text) => format!("### {}\n", escaped(&text)),
            Block::Sentence(text) => format!("{}\n", escaped(&text)),
            Block::Items(items) => items.iter().map(|it| format!("- {}\n", escaped(it))).collect(),
            Block::Table(table) => table.markdown(),
        });
        let conclusion = self.conclusion().map(|text| format!("**{text}**\n"));
        conclusion.into_iter().chain(blocks).collect::<Vec<_>>().join("\n")
    }

    pub fn json(&self) -> String {
        serde_json::to_string_pretty(self).expect("every key is a string") + "\n"
    }
}

//! A comparison as text, Markdown and JSON.

use common::{Micros, Money, plain};
use report::{Table, escape_markdown as escaped};
use serde_json::Value;

use crate::comparison::{Comparison, Row, RunComparison};
use crate::describe::{describe_change, describe_interval};
use crate::figure::Figure;
use crate::gate::Verdict;
use crate::run::RunInfo;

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
    match value {
        Value::Null => "(none)".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn cells(&Row { figure, base, value, change, .. }: &Row) -> [String; 6] {
    let absent = || "-".to_owned();
    let interval = change.map(|change| match change.interval {
        Some(interval) => describe_interval(figure, interval),
        None => "unknown".into(),
    });
    let direction = change
        .filter(|change| change.is_significant())
        .map(|change| if change.estimate * figure.worse_sign() > 0.0 { "worse" } else { "better" });
    [
        figure.to_string(),
        base.map_or_else(absent, |value| describe_value(figure, value)),
        value.map_or_else(absent, |value| describe_value(figure, value)),
        change.map_or_else(absent, |change| describe_change(figure, change.estimate)),
        interval.unwrap_or_else(absent),
        direction.unwrap_or_default().into(),
    ]
}

fn remarks(info: &RunInfo) -> impl Iterator<Item = Block> {
    let unfinished = info.unfinished.iter().map(|why| format!("{} {why}.", info.dir));
    let capacity = info.capacity.as_object().and_then(|capacity| capacity.iter().next());
    let capacity =
        capacity.map(|(axis, level)| format!("{} found a capacity of {axis}={level}.", info.dir));
    unfinished.chain(capacity).map(Block::Sentence)
}

impl RunComparison {
    fn blocks(&self, base: &RunInfo) -> Vec<Block> {
        let mut blocks = vec![Block::Heading(format!("{} against {}", self.info.dir, base.dir))];
        blocks.extend(remarks(base).chain(remarks(&self.info)));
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
        }
        if !self.unmatched.is_empty() {
            blocks.push(Block::Sentence("Only one of the two has:".into()));
            blocks.push(Block::Items(self.unmatched.clone()));
        }
        if !self.gate.is_empty() {
            let results = self.gate.iter().map(|it| {
                let load = it.load.as_ref().filter(|_| self.loads.len() > 1);
                let place = load.map(|load| format!(" of {load}")).unwrap_or_default();
                format!("{} {}{place}: {}", it.verdict, it.figure, it.reason)
            });
            blocks.extend([Block::Sentence("Gate:".into()), Block::Items(results.collect())]);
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
            Verdict::Pass => "no figure is surely worse and past its limit",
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

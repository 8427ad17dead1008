//! The rows of the printed table.

use std::fmt;

#[derive(Clone, Copy)]
enum Target {
    AtMost(f64),
    TimesLessThanPeer(f64),
}

#[derive(Clone)]
pub struct Figure {
    label: String,
    ours: f64,
    peer: Option<f64>,
    target: Option<Target>,
}

impl Figure {
    /// The label ends with the unit.
    pub fn new(label: impl Into<String>, ours: f64) -> Self {
        Self { label: label.into(), ours, peer: None, target: None }
    }

    pub fn beside(self, peer: Option<f64>) -> Self {
        Self { peer, ..self }
    }

    pub fn at_most(self, limit: f64) -> Self {
        Self { target: Some(Target::AtMost(limit)), ..self }
    }

    pub fn times_less(self, factor: f64) -> Self {
        Self { target: Some(Target::TimesLessThanPeer(factor)), ..self }
    }
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    let upper = values.get(values.len() / 2)?;
    Some(upper.midpoint(values[(values.len() - 1) / 2]))
}

/// Every run has the same rows.
pub fn medians(runs: &[Vec<Figure>]) -> Vec<Figure> {
    let row = |(place, first): (usize, &Figure)| {
        Some(Figure {
            ours: median(runs.iter().map(|run| run[place].ours))?,
            peer: median(runs.iter().filter_map(|run| run[place].peer)),
            ..first.clone()
        })
    };
    runs[0].iter().enumerate().filter_map(row).collect()
}

fn line([label, ours, peer, ratio, target, verdict]: [&str; 6]) -> String {
    let line = format!("  {label:<50}{ours:>11}{peer:>12}{ratio:>11}{target:>10}  {verdict}");
    line.trim_end().into()
}

pub fn print_heading() {
    println!("{}", line(["", "tokenstorm", "vllm-bench", "peer/ours", "target", ""]));
}

fn rounded(value: f64) -> String {
    let decimals = match value.abs() {
        size if size >= 100.0 || size.fract() == 0.0 => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

impl fmt::Display for Figure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let ratio = self.peer.map(|peer| peer / self.ours).filter(|ratio| ratio.is_finite());
        let (target, met) = match self.target {
            None => (String::new(), None),
            Some(Target::AtMost(limit)) => (format!("≤ {limit}"), Some(self.ours <= limit)),
            Some(Target::TimesLessThanPeer(factor)) => {
                (format!("{factor}x less"), ratio.map(|ratio| ratio >= factor))
            }
        };
        out.write_str(&line([
            &self.label,
            &rounded(self.ours),
            &self.peer.map(rounded).unwrap_or_default(),
            &ratio.map(|ratio| rounded(ratio) + "x").unwrap_or_default(),
            &target,
            met.map_or("", |met| if met { "met" } else { "MISSED" }),
        ]))
    }
}

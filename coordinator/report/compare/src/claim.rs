//! The changes that a conclusion may state: those of the main figures that are beyond noise, large
//! enough to matter and not in doubt.

use common::{Metric, Share};
use report::text::number;

use crate::estimate::Change;
use crate::figure::Figure;
use crate::limit::Limit;
use crate::load::MeasuredLoad;
use crate::run::Pair;

/// In the order that a sentence names them, each with its name there.
pub const MAIN_FIGURES: [(Figure, &str); 6] = [
    (Figure::ErrorRate, "failures"),
    (Figure::OutputTokensPerS, "throughput"),
    (Figure::Percentile(Metric::Ttft, Share::P95), "time to the first token (p95)"),
    (Figure::PerUserTokensPerS, "speed per user"),
    (Figure::Percentile(Metric::E2e, Share::P95), "time for a whole reply (p95)"),
    (Figure::CostPerMillionOutputTokens, "cost per token"),
];

/// A smaller change is not worth a sentence. For a share it is a plain difference.
pub fn least_change(figure: Figure) -> f64 {
    if figure.is_share() { 0.01 } else { 0.05 }
}

fn limit(figure: Figure) -> Limit {
    Limit { name: None, figure, allowed: least_change(figure), is_implied: true }
}

/// The limits against which each run's main figures are checked for doubts.
pub fn limits() -> impl Iterator<Item = Limit> {
    MAIN_FIGURES.into_iter().map(|(figure, _)| limit(figure))
}

/// Why one of a load's main figures cannot be trusted.
pub fn doubt(load: &MeasuredLoad, figure: Figure) -> Option<&str> {
    load.distrust(&limit(figure)).map(|it| it.reason.as_str())
}

pub fn noun(figure: Figure) -> &'static str {
    match MAIN_FIGURES.iter().find(|(main, _)| *main == figure) {
        Some((_, noun)) => noun,
        None if figure == Figure::Capacity => "capacity",
        None => "reply length",
    }
}

/// As in "31% less" or "2.4 times the", to go before a noun.
pub fn amount(figure: Figure, change: f64) -> String {
    let direction = match (change > 0.0, figure.is_share()) {
        (true, _) => "more",
        (false, true) => "fewer",
        (false, false) => "less",
    };
    match change {
        _ if figure.is_share() => format!("{} points {direction}", number(change.abs() * 100.0)),
        0.95..1.05 => "twice the".into(),
        1.05..9.0 => format!("{:.1} times the", change + 1.0),
        9.0.. => format!("{:.0} times the", change + 1.0),
        ..-0.995 => "over 99% less".into(),
        _ => format!("{:.0}% {direction}", change.abs() * 100.0),
    }
}

#[derive(Clone, Copy)]
pub struct Claim {
    pub figure: Figure,
    pub change: Change,
}

impl Claim {
    /// `alpha` is the chance that it may be noise.
    pub fn of(pair: Pair, figure: Figure, alpha: f64) -> Option<Self> {
        let change = pair.change(figure, alpha)?;
        let is_trusted = [pair.base, pair.other].iter().all(|it| doubt(it, figure).is_none());
        let matters = change.estimate.abs() >= least_change(figure);
        (is_trusted && matters && change.is_significant()).then_some(Self { figure, change })
    }

    pub fn is_better(&self) -> bool {
        self.change.estimate * self.figure.worse_sign() < 0.0
    }

    /// As in "25% more throughput".
    pub fn phrase(&self) -> String {
        format!("{} {}", amount(self.figure, self.change.estimate), noun(self.figure))
    }
}

/// As in "a, b and c".
pub fn and_list(items: impl IntoIterator<Item = String>) -> String {
    let mut items = Vec::from_iter(items);
    match items.pop() {
        Some(last) if !items.is_empty() => format!("{} and {last}", items.join(", ")),
        last => last.unwrap_or_default(),
    }
}

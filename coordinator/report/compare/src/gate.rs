//! The regression gate.

use std::str::FromStr;

use serde::Serialize;

use crate::figure::Figure;
use crate::output::{describe_change, describe_interval};
use crate::run::{Pair, Run};

/// In rising order of how bad it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Verdict {
    #[strum(to_string = "NO GATE")]
    NoGate,
    Pass,
    Undecided,
    Regression,
}

/// How much worse a figure may get, written as `ttft.p95=10%`.
#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    pub(crate) figure: Figure,
    allowed: f64,
}

impl FromStr for Limit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let usage = "give a figure and a percentage with its sign, as in ttft.p95=10%";
        let (name, amount) = text.split_once('=').ok_or(usage)?;
        let figure = Figure::named(name.trim())?;
        let percent = amount.trim().strip_suffix('%').and_then(|it| it.trim().parse::<f64>().ok());
        let allowed = percent.filter(|it| it.is_finite() && *it >= 0.0).ok_or(usage)? / 100.0;
        if allowed >= 1.0 && (figure.is_share() || figure.worse() < 0.0) {
            return Err(format!("{figure} cannot get worse by more than 100%: give less"));
        }
        Ok(Self { figure, allowed })
    }
}

/// One limit, on one load.
#[derive(Debug, Serialize)]
pub struct Ruling {
    pub figure: Figure,
    pub limit: f64,
    pub load: Option<String>,
    pub verdict: Verdict,
    pub reason: String,
}

impl Limit {
    /// Latencies are of successes only, so any gate also needs a limit on errors.
    pub(crate) fn with_error_rate(limits: &[Self]) -> Vec<Self> {
        let implied = Self { figure: Figure::ErrorRate, allowed: 0.01 };
        let is_needed = !limits.is_empty() && limits.iter().all(|it| it.figure != implied.figure);
        limits.iter().cloned().chain(is_needed.then_some(implied)).collect()
    }

    /// `doubt` is the chance of taking noise for a change, in each ruling.
    pub(crate) fn rule(&self, runs: [&Run; 2], pairs: &[Pair], doubt: f64) -> Vec<Ruling> {
        let ruling = |load, (verdict, reason)| Ruling {
            figure: self.figure,
            limit: self.allowed,
            load,
            verdict,
            reason,
        };
        let undecided = |reason| ruling(None, (Verdict::Undecided, reason));
        let unfinished = runs.iter().find_map(|Run { outline, .. }| {
            Some(format!("{} {}", outline.dir, outline.unfinished.as_ref()?))
        });
        if let Some(reason) = unfinished {
            return vec![undecided(reason)];
        }
        let mut rulings: Vec<_> = pairs
            .iter()
            .map(|pair| ruling(Some(pair.name.clone()), self.weigh(pair, doubt)))
            .collect();
        if pairs.is_empty() || pairs.len() < runs[0].loads.len() {
            rulings.push(undecided("it lacks an endpoint or a step that the base has".into()));
        }
        rulings
    }

    /// A regression is past the limit, and more than the two runs' own noise.
    fn weigh(&self, pair: &Pair, doubt: f64) -> (Verdict, String) {
        let figure = self.figure;
        let Some(change) = pair.change(figure, doubt) else {
            let reason = match pair.estimates(figure) {
                [Some(_), Some(_)] => "it is zero in the base",
                [None, _] => "the base has no value for it",
                [_, None] => "this run has no value for it",
            };
            return (Verdict::Undecided, reason.into());
        };
        let Some(interval) = change.interval else {
            return (
                Verdict::Undecided,
                "too few samples, or too near zero: run for longer".into(),
            );
        };
        let [found, limit] =
            [change.estimate, self.allowed * figure.worse()].map(|it| describe_change(figure, it));
        let is_past = |amount: f64| amount * figure.worse() > self.allowed + 1e-9;
        let noise = describe_interval(figure, interval);
        match (is_past(change.estimate), change.is_real()) {
            (true, true) => (Verdict::Regression, format!("{found} is past {limit}")),
            (true, false) => (
                if is_past(change.estimate / 2.0) { Verdict::Undecided } else { Verdict::Pass },
                format!("{found} is past {limit}, but may be noise ({noise}): run for longer"),
            ),
            (false, _) if interval.into_iter().any(is_past) => {
                (Verdict::Pass, format!("{found} is within {limit}, though not surely ({noise})"))
            }
            (false, _) => (Verdict::Pass, format!("{found} is within {limit}")),
        }
    }
}

//! The regression gate.

use std::str::FromStr;

use serde::Serialize;

use crate::describe::{describe_change, describe_interval};
use crate::figure::Figure;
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

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum LimitError {
    #[error("give a figure and a percentage with its sign, as in ttft.p95=10%")]
    Malformed,
    #[error("{0:?} is not a figure. Give {names}", names = Figure::known_names())]
    UnknownFigure(String),
    #[error("{0} cannot get worse by more than 100%: give less")]
    TooLarge(Figure),
}

impl FromStr for Limit {
    type Err = LimitError;

    fn from_str(text: &str) -> Result<Self, LimitError> {
        let (name, amount) = text.split_once('=').ok_or(LimitError::Malformed)?;
        let name = name.trim();
        let figure = Figure::named(name).ok_or_else(|| LimitError::UnknownFigure(name.into()))?;
        let percent = amount.trim().strip_suffix('%').and_then(|it| it.trim().parse::<f64>().ok());
        let allowed =
            percent.filter(|it| it.is_finite() && *it >= 0.0).ok_or(LimitError::Malformed)? / 100.0;
        if allowed >= 1.0 && (figure.is_share() || figure.worse_sign() < 0.0) {
            return Err(LimitError::TooLarge(figure));
        }
        Ok(Self { figure, allowed })
    }
}

/// One limit, on one load.
#[derive(Debug, Serialize)]
pub struct GateResult {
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

    /// `alpha` is the significance level of each result.
    pub(crate) fn evaluate(&self, runs: [&Run; 2], pairs: &[Pair], alpha: f64) -> Vec<GateResult> {
        let result = |load, (verdict, reason)| GateResult {
            figure: self.figure,
            limit: self.allowed,
            load,
            verdict,
            reason,
        };
        let undecided = |reason| result(None, (Verdict::Undecided, reason));
        let unfinished = runs.iter().find_map(|Run { info, .. }| {
            Some(format!("{} {}", info.dir, info.unfinished.as_ref()?))
        });
        if let Some(reason) = unfinished {
            return vec![undecided(reason)];
        }
        let mut results: Vec<_> = pairs
            .iter()
            .map(|pair| result(Some(pair.name.clone()), self.judge(pair, alpha)))
            .collect();
        if pairs.is_empty() || pairs.len() < runs[0].loads.len() {
            results.push(undecided("it lacks an endpoint or a step that the base has".into()));
        }
        results
    }

    /// A regression is past the limit, and more than the two runs' own noise.
    fn judge(&self, pair: &Pair, alpha: f64) -> (Verdict, String) {
        let figure = self.figure;
        let Some(change) = pair.change(figure, alpha) else {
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
        let [found, limit] = [change.estimate, self.allowed * figure.worse_sign()]
            .map(|it| describe_change(figure, it));
        let is_past = |amount: f64| amount * figure.worse_sign() > self.allowed + 1e-9;
        let noise = describe_interval(figure, interval);
        match (is_past(change.estimate), change.is_significant()) {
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

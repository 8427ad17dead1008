//! Whether one change keeps to one limit. A pass and a regression must each be earned.

use serde::Serialize;

use crate::describe::{describe_change, describe_interval};
use crate::estimate::Change;
use crate::figure::Figure;
use crate::limit::Limit;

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

/// What a pass takes, where no regression is found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standard {
    /// The runs rule out a change past the limit.
    RuledOut,
    /// The change is not past twice the limit. For a limit that the user did not state, and for one
    /// of 0%, which identical runs could never rule out.
    NotSuspected,
    /// The figure is neither twice as bad nor likely past the limit. For a request type or region
    /// that the limit does not name: its lack of samples must not block a decided whole.
    NotGross,
}

/// What two runs show of one figure.
pub struct Evidence {
    /// With the interval that a regression must clear, which is widened for the number of checks.
    pub change: Change,
    /// The interval whose worse end a pass must have within the limit.
    pub bounds: Option<[f64; 2]>,
    /// For a part's percentile, the change in its mean, which few samples can show.
    pub mean: Option<Change>,
    /// Even its better bound, or that of its `mean`, is past the limit.
    pub is_likely_past: bool,
    /// How many times as long the longer replies are, if the two runs' differ.
    pub length_factor: Option<f64>,
}

pub struct Decision {
    pub verdict: Verdict,
    pub reason: String,
}

impl Decision {
    pub fn undecided(reason: impl Into<String>) -> Self {
        Self { verdict: Verdict::Undecided, reason: reason.into() }
    }
}

/// How many times as bad a figure has become.
fn factor(figure: Figure, change: f64) -> f64 {
    (1.0 + change).powf(figure.worse_sign())
}

fn is_gross(figure: Figure, change: f64) -> bool {
    if figure.is_share() {
        change * figure.worse_sign() > 0.5
    } else {
        factor(figure, change) > 2.0
    }
}

pub fn decide(limit: &Limit, standard: Standard, evidence: &Evidence) -> Decision {
    let (figure, Evidence { change, bounds, mean, is_likely_past, length_factor }) =
        (limit.figure, evidence);
    let [found, allowed] = [change.estimate, limit.allowed * figure.worse_sign()]
        .map(|it| describe_change(figure, it));
    let is_past = limit.is_exceeded_by(change.estimate);
    let is_sure =
        |change: &Change| change.is_significant() && limit.is_exceeded_by(change.estimate);
    if is_past && (is_sure(change) || mean.as_ref().is_some_and(is_sure)) {
        let reason = format!("{found} is past {allowed}");
        let at_equal_length =
            |by: f64| (factor(figure, change.estimate) / by).powf(figure.worse_sign()) - 1.0;
        return match length_factor.filter(|_| figure.depends_on_reply_length()) {
            Some(by) if figure.is_share() || !limit.is_exceeded_by(at_equal_length(by)) => {
                Decision::undecided(format!("{reason}, but the replies' length may explain that"))
            }
            _ => Decision { verdict: Verdict::Regression, reason },
        };
    }

    let is_ruled_out =
        bounds.is_some_and(|ends| !ends.into_iter().any(|it| limit.is_exceeded_by(it)));
    let passes = match standard {
        Standard::RuledOut => is_ruled_out,
        Standard::NotSuspected => bounds.is_some() && !limit.is_exceeded_by(change.estimate / 2.0),
        Standard::NotGross => {
            !is_past || !(*is_likely_past || is_gross(figure, mean.unwrap_or(*change).estimate))
        }
    };
    let side = if is_past { "past" } else { "within" };
    let doubt = match bounds {
        _ if is_ruled_out => String::new(),
        Some(ends) => format!(", but it may be {}", describe_interval(figure, *ends)),
        None => ", but there are too few samples, or it is too near zero".into(),
    };
    let advice = match figure {
        Figure::Capacity => ": search with a finer precision and longer steps, or widen the limit",
        _ => ": run both for longer",
    };
    let (verdict, advice) = if passes { (Verdict::Pass, "") } else { (Verdict::Undecided, advice) };
    Decision { verdict, reason: format!("{found} is {side} {allowed}{doubt}{advice}") }
}

/// How many times as long the longer replies are, if they surely differ by more than `allowed`.
pub fn length_factor(change: Change, allowed: f64) -> Option<f64> {
    let ratio = 1.0 + change.estimate;
    (change.is_significant() && change.estimate.abs() > allowed).then(|| ratio.max(ratio.recip()))
}

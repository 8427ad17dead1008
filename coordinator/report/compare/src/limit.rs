//! How much worse a figure may get, as `--max-regression` says it.

use std::str::FromStr;

use crate::figure::Figure;
use crate::part::{LoadName, Part};

/// Written as `ttft.p95=10%`, or as `chat.ttft.p95=10%` for one request type, region or endpoint.
#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    pub(crate) name: Option<String>,
    pub(crate) figure: Figure,
    /// A fraction of the base; for a share, a plain difference.
    pub(crate) allowed: f64,
    /// The user did not ask for it.
    pub(crate) is_implied: bool,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum LimitError {
    #[error("give a figure and a percentage with its sign, as in ttft.p95=10%")]
    Malformed,
    #[error("{0:?} does not end in a figure. Give {names}", names = Figure::known_names())]
    UnknownFigure(String),
    #[error("{0} cannot get worse by more than 100%: give less")]
    TooLarge(Figure),
}

impl FromStr for Limit {
    type Err = LimitError;

    fn from_str(text: &str) -> Result<Self, LimitError> {
        let (subject, amount) = text.rsplit_once('=').ok_or(LimitError::Malformed)?;
        let subject = subject.trim();
        // A name may hold dots too, so each is tried as its end.
        let splits =
            subject.match_indices(['.', ':']).map(|(at, _)| (&subject[..at], &subject[at + 1..]));
        let (name, figure) = ([("", subject)].into_iter().chain(splits))
            .find_map(|(name, figure)| Some((name, Figure::named(figure)?)))
            .ok_or_else(|| LimitError::UnknownFigure(subject.into()))?;
        let percent = amount.trim().strip_suffix('%').and_then(|it| it.trim().parse::<f64>().ok());
        let allowed =
            percent.filter(|it| it.is_finite() && *it >= 0.0).ok_or(LimitError::Malformed)? / 100.0;
        if allowed >= 1.0 && (figure.is_share() || figure.worse_sign() < 0.0) {
            return Err(LimitError::TooLarge(figure));
        }
        let name = (!name.is_empty()).then(|| name.into());
        Ok(Self { name, figure, allowed, is_implied: false })
    }
}

impl Limit {
    /// Adds what any gate needs. Latencies are of successes only, so errors must be limited too, and
    /// shorter replies are quicker, so their length must be.
    pub(crate) fn with_implied(limits: &[Self]) -> Vec<Self> {
        let is_of_steps = limits.iter().any(|limit| limit.figure != Figure::Capacity);
        let implied = [
            (Figure::ErrorRate, 0.01, is_of_steps),
            (Figure::ReplyLength, 0.05, !limits.is_empty()),
        ];
        let is_stated = |figure| limits.iter().any(|it| it.figure == figure && it.name.is_none());
        let implied = (implied.into_iter())
            .filter(|&(figure, _, is_needed)| is_needed && !is_stated(figure))
            .map(|(figure, allowed, _)| Self { name: None, figure, allowed, is_implied: true });
        limits.iter().cloned().chain(implied).collect()
    }

    /// Whether it has the load's name: plain, or as a path of summary.json to tell a request type
    /// from a region of the same name.
    pub(crate) fn names(&self, load: &LoadName) -> bool {
        let (prefix, own) = match &load.part {
            Part::Whole => ("by_endpoint.", &load.endpoint),
            Part::Request(name) => ("by_request.", name),
            Part::Region(name) => ("by_region.", name),
        };
        self.name.as_ref().is_some_and(|name| name == own || name.strip_prefix(prefix) == Some(own))
    }

    /// Whether this change is for the worse by more than is allowed.
    pub(crate) fn is_exceeded_by(&self, change: f64) -> bool {
        change * self.figure.worse_sign() > self.allowed + 1e-9
    }
}

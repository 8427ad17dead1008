//! One objective against its result.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::stats::Z_95;
use crate::{Metric, Micros, Money, RegionId, RequestTypeId, Share};

/// In rising order of how bad it is.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Met,
    Undecided,
    Missed,
}

/// An outcome, with the reason if it is undecided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Met,
    Undecided(Doubt),
    Missed,
}

impl Standing {
    pub fn outcome(self) -> Outcome {
        match self {
            Self::Met => Outcome::Met,
            Self::Undecided(_) => Outcome::Undecided,
            Self::Missed => Outcome::Missed,
        }
    }

    pub fn doubt(self) -> Option<Doubt> {
        match self {
            Self::Undecided(doubt) => Some(doubt),
            _ => None,
        }
    }
}

/// The evidence that an objective lacks. A later one is the better explanation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    #[strum(to_string = "it has no samples")]
    NoSamples,
    #[strum(to_string = "it has too few samples")]
    TooFewSamples,
    #[strum(to_string = "the sessions that were cut off before they could end could change it")]
    SessionsCutOff,
    #[strum(to_string = "the load ended before the endpoint had filled")]
    NeverFull,
    #[strum(
        to_string = "the sessions were still building up, so the load was lighter than planned"
    )]
    StillFilling,
    #[strum(to_string = "the sessions began afresh after a pause, so their prompts were shorter")]
    SessionsRestarted,
    #[strum(to_string = "it may have been a burst that a rate limit allows only for a while")]
    Burst,
    #[strum(to_string = "it is missed only by the users' first requests, which came all at once")]
    Lockstep,
    #[strum(
        to_string = "the requests that met a closed connection and were resent could change it"
    )]
    Resent,
    #[strum(to_string = "it is met from the send but missed from the due time")]
    SendLag,
    #[strum(to_string = "the requests that we lost could change it")]
    LostRequests,
    #[strum(to_string = "some users were missing")]
    UsersMissing,
    #[strum(to_string = "the load ended before its last stage")]
    StageNotReached,
    #[strum(to_string = "the replies that had no such text could change it")]
    NoText,
    #[strum(
        to_string = "the streams were buffered or their tokens hidden, so their speed is unknown"
    )]
    Buffered,
    #[strum(to_string = "replies were shorter than asked, so the load was lighter than planned")]
    ShortReplies,
    #[strum(to_string = "replies were cut short under load")]
    CutUnderLoad,
    #[strum(to_string = "the replies that a content filter stopped could change it")]
    Filtered,
    #[strum(to_string = "the prompts that the server cut could change it")]
    PromptsCut,
    #[strum(to_string = "the replies with no known finish reason could change it")]
    UnconfirmedEnd,
    #[strum(to_string = "the arrivals that were skipped at max_in_flight could change it")]
    Skipped,
    #[strum(to_string = "the queue grows, so it would not last")]
    QueueGrows,
}

impl Doubt {
    /// What to change to have it decided.
    pub fn remedy(self) -> &'static str {
        match self {
            Self::NoSamples | Self::TooFewSamples => "send more requests",
            Self::NeverFull | Self::StillFilling | Self::Lockstep => "add a warm-up",
            Self::SessionsRestarted => "run again without a pause, or for longer",
            Self::Burst => "make each step at least two minutes long",
            Self::Resent => "check the server's keep-alive settings",
            Self::SendLag | Self::LostRequests => {
                "run again, with more workers if they were the limit"
            }
            Self::UsersMissing | Self::SessionsCutOff => "run longer",
            Self::StageNotReached => "raise the cap or the number of requests",
            Self::NoText => "raise the output limit",
            Self::Buffered => "turn off buffering in any proxy, or set the limit on e2e",
            Self::ShortReplies => "set exact_output, or ask for fewer tokens",
            Self::CutUnderLoad => "lower the load, or set exact_output if the model ends early",
            Self::Filtered => "use other prompts",
            Self::PromptsCut => "raise the server's context length",
            Self::UnconfirmedEnd => "have the server send a standard finish reason",
            Self::Skipped => "raise max_in_flight, or lower the rate",
            Self::QueueGrows => "lower the rate, or run longer to see it settle",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Quantity {
    /// [`Micros::NEVER`] stands for a request that timed out, or whose user hung up.
    Time(Micros),
    Fraction(f64),
    TokensPerSecond(f64),
    Cost(Money),
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Time(Micros::NEVER) => f.write_str("timed out"),
            Self::Time(time) => time.fmt(f),
            Self::Fraction(fraction) => write!(f, "{}%", (fraction * 1e5).round() / 1e3),
            Self::TokensPerSecond(rate) => write!(f, "{rate:.1} tokens/s"),
            Self::Cost(cost) => cost.fmt(f),
        }
    }
}

/// What an SLO can limit. It displays as a profile spells it, such as `ttft.p95`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Objective {
    Latency(Metric, Share),
    ErrorRate,
    Goodput,
    /// The share of replies that pass the request type's `checks`.
    Checks,
    PerUserTokensPerS,
    OutputTokensPerS,
    CostPerRequest,
    CostPerMillionOutputTokens,
}

impl fmt::Display for Objective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Latency(metric, share) => return write!(f, "{metric}.p{}", share.as_percent()),
            Self::ErrorRate => "error_rate",
            Self::Goodput => "goodput",
            Self::Checks => "checks",
            Self::PerUserTokensPerS => "per_user_tokens_per_s",
            Self::OutputTokensPerS => "output_tokens_per_s",
            Self::CostPerRequest => "cost_per_request",
            Self::CostPerMillionOutputTokens => "cost_per_million_output_tokens",
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Check {
    /// `None` for all regions together.
    pub region: Option<RegionId>,
    /// `None` for the whole load.
    pub request_type: Option<RequestTypeId>,
    pub objective: Objective,
    pub limit: Quantity,
    pub actual: Option<Quantity>,
    /// The 95% interval of `actual`. An end is `None` where the samples do not bound it.
    pub interval: [Option<Quantity>; 2],
    pub standing: Standing,
    pub samples: u64,
    pub samples_needed: u64,
    /// The samples that were past the limit, unless it is on a mean.
    pub misses: Option<u64>,
    /// How many standard errors `actual` is from the limit.
    pub certainty: f64,
    /// No sample came near the limit.
    pub is_far: bool,
    /// The figures behind its standing, if `actual` does not explain it.
    pub detail: Option<String>,
}

impl Check {
    /// One with no result yet.
    pub(super) fn new(objective: Objective, limit: Quantity) -> Self {
        Self {
            region: None,
            request_type: None,
            objective,
            limit,
            actual: None,
            interval: [None; 2],
            standing: Standing::Undecided(Doubt::NoSamples),
            samples: 0,
            samples_needed: 1,
            misses: None,
            certainty: 0.0,
            is_far: false,
            detail: None,
        }
    }

    /// Whether chance alone could have put the result on the other side of the limit.
    pub fn is_within_noise(&self) -> bool {
        self.standing.doubt().is_none() && self.certainty < Z_95
    }

    /// Whether its percentile falls among sessions that failed or never ended.
    pub fn has_unfinished_sessions(&self) -> bool {
        matches!(self.objective, Objective::Latency(Metric::Session, _))
            && self.actual == Some(Quantity::Time(Micros::NEVER))
    }

    /// Takes away a pass that `doubt` leaves unearned. It never hides a miss.
    pub(super) fn cast_doubt(&mut self, doubt: Doubt, detail: &str) {
        if self.standing < Standing::Undecided(doubt) {
            (self.standing, self.detail) = (Standing::Undecided(doubt), Some(detail.into()));
        }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.actual {
            Some(_) if self.has_unfinished_sessions() => {
                let Self { objective, limit, .. } = self;
                write!(f, "for {objective}, too many sessions failed or took over {limit}")?;
            }
            Some(actual) => write!(f, "{} is {actual} against {}", self.objective, self.limit)?,
            None => write!(f, "{} has no result against {}", self.objective, self.limit)?,
        }
        let detail = self.detail.as_ref().map_or(String::new(), |detail| format!(" ({detail})"));
        match self.standing.doubt() {
            Some(doubt) => write!(f, ", and {doubt}{detail}: {}", doubt.remedy()),
            None if self.is_within_noise() => write!(f, "{detail}, within the noise"),
            None => f.write_str(&detail),
        }
    }
}

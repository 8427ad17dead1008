//! The counts and histograms of a set of requests. Tallies only ever add.

use std::collections::{BTreeMap, BTreeSet};

use enum_map::{Enum, EnumMap};
use serde::{Deserialize, Serialize};

use crate::{Cost, ErrorKind, Histogram, Money};

/// Journals store these by position: add new ones at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enum)]
pub enum Count {
    Succeeded,
    Failed,
    Cancelled,
    /// Arrivals that met the limit on requests in flight.
    SkippedAtLimit,
    /// Arrivals that we could not send through a fault of our own.
    SkippedInOutage,
    /// Requests that a lost worker may have sent.
    Unknown,
    /// Successes left out of the histograms, since their worker froze while they ran.
    Untimed,
    /// Successes that met every latency limit and check.
    Good,
    /// Those that also met the limits counting from when they were due.
    GoodFromDue,

    // Tokens of successes.
    InputTokens,
    OutputTokens,
    CachedTokens,
    CacheWriteTokens,
    ReasoningTokens,
    // Tokens of failed and cancelled requests.
    WastedInputTokens,
    WastedOutputTokens,
    // For successes with synthetic prompts: what was asked for, and the output that came.
    AskedInputTokens,
    AskedOutputTokens,
    SyntheticOutputTokens,
    // For streamed successes with text.
    TextEvents,
    StreamedTokens,
    /// Only in journals of format 1, which have no series: the tokens that arrived in this stage
    /// under its full load.
    SteadyTokens,
    /// The time that sent requests were in flight, whatever their outcome.
    BusyMicros,
    /// What tokens cost, billed or estimated. An hourly price is not in here.
    CostPicodollars,
    /// Requests that may have been billed, and whose usage we did not get.
    WithoutUsage,

    // Successes, by how their tokens were counted.
    CountedByUsage,
    CountedByTokenizer,
    CountedByEvents,

    // Successes, by what the reply was like.
    Truncated,
    Filtered,
    /// Under half the length that a synthetic prompt asked for.
    Short,
    NoText,
    /// The server counted far fewer prompt tokens than we sent.
    PromptCut,
    CheckFailed,

    /// Sent a second time, because a kept-alive connection had closed.
    Resent,
    /// Replies whose headers said that under a tenth of a rate limit was left.
    NearRateLimit,
    /// Output tokens billed past the limit.
    OverrunTokens,
    /// What requests cost beyond their worst case, other than for input that the server added.
    OverrunPicodollars,
    /// Cancelled because the run could not wait for them, so they may be its very worst.
    Aborted,
    /// Made to wait by an HTTP/2 server's limit on streams.
    HeldBack,

    /// The part of `CostPicodollars` that is estimated.
    EstimatedPicodollars,
    /// What requests without usage may have cost besides.
    UnconfirmedPicodollars,
    /// The time that a closed loop's users waited after failures, beyond their think time.
    BackoffMicros,
    /// All of those users' time: in requests, thinking and backing off.
    UserMicros,

    /// Successes whose finish reason was unknown or missing.
    UnconfirmedEnd,
    /// Attempts after a request's first, with `retries`.
    Retries,
    /// Requests whose first attempt failed, whatever came of them.
    FirstAttemptFailed,
    /// Attempts that met a rate limit, retried or not; and those known to be by each kind of limit.
    RateLimitedAttempts,
    LimitedByRequests,
    LimitedByTokens,

    /// Requests that were not the first of their session.
    LaterTurns,
    /// Planned hang-ups that had already missed a latency limit.
    CancelledLate,
    /// Successes whose events came in a few lumps.
    Buffered,
    /// Those of `CheckFailed` that lacked only the expected answer.
    WrongAnswer,
    /// Replies whose headers said that over a tenth of a rate limit was used.
    RateLimitInUse,
    /// Requests that an HTTP/2 server refused unprocessed at least once.
    RefusedStream,

    // Sessions, in the stage in which they began. Each that started ends in one of three ways.
    SessionsStarted,
    SessionsCompleted,
    /// One of their calls failed.
    SessionsFailed,
    /// The step ended first, or their user hung up or left.
    SessionsCut,
    /// Those that started past their first call. They are in no histogram of sessions.
    SessionsMidway,
    /// Calls that were never sent, because one before them in their agent failed.
    CallsAfterFailure,
    /// Of successes; and the successes that had any.
    ToolCalls,
    CalledTools,

    /// Successes whose cache hit was compared with its ideal. Older runs have none.
    CacheJudged,
    /// Those of them that start with text that other workers may have sent too.
    SharedStart,
    /// What their hits fell short of the ideal that their worker knew of, and what that cost.
    CacheLostTokens,
    CacheLostPicodollars,
}

/// Journals store these by position: add new ones at the end.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Enum, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Metric {
    Ttft,
    FirstAnswer,
    Itl,
    Tpot,
    E2e,
    /// Of every request sent. All the others are of successes only.
    SendLag,
    // Open loop only, counted from when the request was due.
    TtftFromDue,
    FirstAnswerFromDue,
    E2eFromDue,
    /// DNS, TCP and TLS, for requests that opened a connection.
    Connect,
    /// A bare TCP handshake with the endpoint, taken with the probe.
    RoundTrip,
    ServerQueue,
    ServerPrefill,
    ServerDecode,
    /// E2E less the time that the server accounts for.
    OutsideServer,

    // Of planned hang-ups: the TTFT of those that had text, the wait of those that had none, and
    // the wait of all.
    CancelledTtft,
    CancelledWait,
    CancelledE2e,
    /// Of replies whose speed could not be seen: the most that their TPOT can have been.
    TpotAtMost,

    // From a session's first send: to its last reply, to its first failure, and to when it was cut.
    Session,
    FailedSession,
    CutSession,
    /// From the start of its step to the end of a priming call.
    Primed,
}

impl Metric {
    /// Those that an SLO or a gate can limit.
    pub const JUDGED: [Self; 5] = [Self::Ttft, Self::FirstAnswer, Self::Itl, Self::Tpot, Self::E2e];

    /// Whether it is about how fast tokens follow each other.
    pub fn is_speed(self) -> bool {
        matches!(self, Self::Itl | Self::Tpot)
    }

    /// Whether it only bounds another latency, and is no figure of its own.
    pub fn is_a_bound(self) -> bool {
        matches!(
            self,
            Self::CancelledTtft
                | Self::CancelledWait
                | Self::CancelledE2e
                | Self::TpotAtMost
                | Self::FailedSession
                | Self::CutSession
                | Self::Primed
        )
    }

    /// The same latency, counted from when the request was due.
    pub fn counted_from_due(self) -> Option<Self> {
        match self {
            Self::Ttft => Some(Self::TtftFromDue),
            Self::FirstAnswer => Some(Self::FirstAnswerFromDue),
            Self::E2e => Some(Self::E2eFromDue),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Errors {
    pub count: u64,
    /// The first few different messages, each with its count.
    pub messages: BTreeMap<String, u64>,
}

impl Errors {
    const MAX_MESSAGES: usize = 3;

    pub fn note(&mut self, message: &str, count: u64) {
        if let Some(seen) = self.messages.get_mut(message) {
            *seen += count;
        } else if self.messages.len() < Self::MAX_MESSAGES {
            self.messages.insert(message.to_owned(), count);
        }
    }

    pub fn commonest_message(&self) -> Option<&str> {
        self.messages.iter().max_by_key(|(_, count)| **count).map(|(message, _)| message.as_str())
    }
}

pub type Counts = EnumMap<Count, u64>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally {
    pub counts: Counts,
    pub latencies: EnumMap<Metric, Histogram>,
    pub errors: BTreeMap<ErrorKind, Errors>,
    /// The first reply that its price did not cover, with the rate to add.
    pub price_error: Option<String>,
    /// The first few of `UnconfirmedEnd`.
    pub unknown_finish_reasons: BTreeSet<String>,
}

impl Tally {
    pub fn add(&mut self, count: Count, amount: u64) {
        self.counts[count] = self.counts[count].saturating_add(amount);
    }

    pub fn note_unknown_finish_reason(&mut self, reason: &str) {
        const MAX_REASONS: usize = 5;
        if self.unknown_finish_reasons.len() < MAX_REASONS {
            self.unknown_finish_reasons.insert(reason.into());
        }
    }

    pub fn add_failure(&mut self, kind: ErrorKind, message: &str) {
        self.add(Count::Failed, 1);
        let errors = self.errors.entry(kind).or_default();
        errors.count += 1;
        errors.note(message, 1);
    }

    pub fn merge(&mut self, other: &Self) {
        for (count, &amount) in &other.counts {
            self.add(count, amount);
        }
        for (metric, histogram) in &other.latencies {
            self.latencies[metric].merge(histogram);
        }
        for reason in &other.unknown_finish_reasons {
            self.note_unknown_finish_reason(reason);
        }
        if self.price_error.is_none() {
            self.price_error.clone_from(&other.price_error);
        }
        for (&kind, theirs) in &other.errors {
            let ours = self.errors.entry(kind).or_default();
            ours.count += theirs.count;
            theirs.messages.iter().for_each(|(message, &count)| ours.note(message, count));
        }
    }

    pub fn skipped(&self) -> u64 {
        self.counts[Count::SkippedAtLimit] + self.counts[Count::SkippedInOutage]
    }

    pub fn sent(&self) -> u64 {
        self.counts[Count::Succeeded] + self.counts[Count::Failed] + self.counts[Count::Cancelled]
    }

    pub fn scheduled(&self) -> u64 {
        self.sent() + self.skipped() + self.counts[Count::Unknown]
    }

    pub fn errors_of(&self, kind: ErrorKind) -> u64 {
        self.errors.get(&kind).map_or(0, |errors| errors.count)
    }

    pub fn commonest_error(&self) -> Option<(ErrorKind, &Errors)> {
        self.errors
            .iter()
            .max_by_key(|(_, errors)| errors.count)
            .map(|(&kind, errors)| (kind, errors))
    }

    /// The commonest error with its message, for the end of a sentence.
    pub fn describe_errors(&self) -> Option<String> {
        let (kind, errors) = self.commonest_error()?;
        Some(format!("{kind}: {}", errors.commonest_message().unwrap_or("")))
    }

    pub fn error_rate(&self) -> Option<f64> {
        ratio(
            self.counts[Count::Failed],
            self.counts[Count::Succeeded] + self.counts[Count::Failed],
        )
    }

    /// The requests that goodput is a share of: all but the planned hang-ups that came in time.
    pub fn meant_to_finish(&self) -> u64 {
        let counted = self.counts[Count::Aborted] + self.counts[Count::CancelledLate];
        self.scheduled() - self.counts[Count::Cancelled].saturating_sub(counted)
    }

    pub fn requests_per_session(&self) -> f64 {
        ratio(self.sent(), self.sent().saturating_sub(self.counts[Count::LaterTurns]))
            .unwrap_or(1.0)
    }

    pub fn tokens_per_event(&self) -> Option<f64> {
        ratio(self.counts[Count::StreamedTokens], self.counts[Count::TextEvents])
    }

    /// The mean tokens in a text event, if that is several. ITL is then a gap between events.
    pub fn tokens_per_lump(&self) -> Option<f64> {
        self.tokens_per_event().filter(|&it| it >= 1.5)
    }

    /// How long the replies to generated prompts were, against what was asked for.
    pub fn share_of_asked_length(&self) -> Option<f64> {
        ratio(self.counts[Count::SyntheticOutputTokens], self.counts[Count::AskedOutputTokens])
    }

    /// Whether most streams came in a few lumps.
    pub fn is_buffered(&self) -> bool {
        self.counts[Count::Buffered] > self.counts[Count::Succeeded] / 2
    }

    /// Whether the speed of most replies could not be seen, as they were buffered or their
    /// tokens were hidden.
    pub fn hides_speed(&self) -> bool {
        self.latencies[Metric::TpotAtMost].count() > self.counts[Count::Succeeded] / 2
    }

    pub fn goodput(&self) -> Option<f64> {
        ratio(self.counts[Count::Good], self.meant_to_finish())
    }

    /// One user's speed: 1 ÷ the mean TPOT.
    pub fn per_user_tokens_per_s(&self) -> Option<f64> {
        self.latencies[Metric::Tpot].mean_ms().filter(|&ms| ms > 0.0).map(|ms| 1000.0 / ms)
    }

    /// The share of a closed loop's users' time that went on waiting after failures.
    pub fn backoff_share(&self) -> Option<f64> {
        ratio(self.counts[Count::BackoffMicros], self.counts[Count::UserMicros])
    }

    pub fn add_cost(&mut self, cost: Cost) {
        self.add(Count::CostPicodollars, cost.spend().0);
        self.add(Count::EstimatedPicodollars, cost.estimated.0);
        self.add(Count::UnconfirmedPicodollars, cost.unconfirmed.0);
    }

    pub fn cost(&self) -> Cost {
        let estimated = Money(self.counts[Count::EstimatedPicodollars]);
        let unconfirmed = Money(self.counts[Count::UnconfirmedPicodollars]);
        Cost { billed: self.token_cost() - estimated, estimated, unconfirmed }
    }

    /// Billed and estimated.
    pub fn token_cost(&self) -> Money {
        Money(self.counts[Count::CostPicodollars])
    }
}

impl<'a> std::iter::Sum<&'a Tally> for Tally {
    fn sum<I: Iterator<Item = &'a Tally>>(tallies: I) -> Self {
        let mut total = Self::default();
        tallies.for_each(|tally| total.merge(tally));
        total
    }
}

/// `None` when `whole` is zero.
pub fn ratio(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

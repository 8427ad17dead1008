//! The figures of whole sessions.

use common::{Count, Metric, Micros, SessionTimes, Share, Tally};
use serde::Serialize;

/// Where some sessions were cut off, the few that completed first are the short ones.
const MIN_COMPLETED_BESIDE_CUT: u64 = 5;

/// A session counts in the stage in which it began.
#[derive(Serialize)]
pub struct Sessions {
    pub started: u64,
    pub completed: u64,
    pub failed: u64,
    /// The load ended first, or the user hung up or left.
    pub cut_off: u64,
    /// Of those that started. They have no time of their own.
    pub midway: u64,
    /// Because a call before them had failed.
    pub calls_not_sent: u64,
    pub estimated_ms: EstimatedTimes,
}

/// Unlike `session_ms`, these allow for the sessions that failed or were cut off. One is `None` if
/// too few completed to show it.
#[derive(Serialize)]
pub struct EstimatedTimes {
    pub p50: Option<f64>,
    pub p90: Option<f64>,
    pub p95: Option<f64>,
}

impl Sessions {
    pub fn of(tally: &Tally) -> Option<Self> {
        let (counts, times) = (&tally.counts, SessionTimes::of(tally));
        let [completed, cut] = [Metric::Session, Metric::CutSession].map(|it| &tally.latencies[it]);
        let is_shown = cut.count() == 0 || completed.count() >= MIN_COMPLETED_BESIDE_CUT;
        let [p50, p90, p95] = [Share::P50, Share::P90, Share::P95]
            .map(|share| times.percentile(share).filter(|_| is_shown).map(Micros::as_millis_f64));
        (counts[Count::SessionsStarted] > 0).then(|| Self {
            started: counts[Count::SessionsStarted],
            completed: counts[Count::SessionsCompleted],
            failed: counts[Count::SessionsFailed],
            cut_off: counts[Count::SessionsCut],
            midway: counts[Count::SessionsMidway],
            calls_not_sent: counts[Count::CallsAfterFailure],
            estimated_ms: EstimatedTimes { p50, p90, p95 },
        })
    }
}

#[derive(Serialize)]
pub struct ToolCalls {
    pub calls: u64,
    /// The successes that made any.
    pub replies: u64,
}

impl ToolCalls {
    pub fn of(tally: &Tally) -> Self {
        Self { calls: tally.counts[Count::ToolCalls], replies: tally.counts[Count::CalledTools] }
    }
}

/// The name of a [`common::turn_bucket`].
pub fn turns_name(first: u32) -> String {
    match first < common::FIRST_POOLED_TURN {
        true => first.to_string(),
        false => format!("{first}-{}", 2 * u64::from(first) - 1),
    }
}

/// The name of a [`common::context_bucket`].
pub fn context_name(least: u32) -> String {
    let thousands = u64::from(least / 1000);
    format!("{thousands}k-{}k", (2 * thousands).max(1))
}

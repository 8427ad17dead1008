//! When a step that chooses its own length has enough.

use super::sizing::{Pace, RATE_LIMIT_WINDOW, shows_no_queue};
use super::trial::{CLEAR_GROWTH, CONFIRMED, Grade, certainty, is_stray};
use crate::assessment::{AMPLE, Assessment, Check, Standing};
use crate::plan::Cache;
use crate::{Metric, Micros, Money, RunView, Share, Sizing, StepLog};

/// A step is looked at many times, so a miss must be this many standard errors out to end it.
const CLEAR_MISS: f64 = 3.0;
/// An endpoint has filled after this many reply times, so latency that still climbs is a queue.
const FILLED_AFTER_REPLIES: u64 = 6;
/// With this many requests for each shared prefix, the first ones' cache misses decide nothing.
const REQUESTS_PER_COLD_PREFIX: u64 = 40;

/// Whether more of the running step could hardly change what `assessment` says.
pub fn has_enough(run: RunView, logged: &StepLog, assessment: &Assessment) -> bool {
    let (sizing, Assessment { checks, tally, growth, .. }) = (logged.step.sizing, assessment);
    let (length, elapsed) = (sizing.length(), logged.measured_time(run.log.now));
    let times_needed = if sizing == Sizing::Coarse { 1 } else { AMPLE };
    let has_samples = |check: &Check| check.samples >= times_needed * check.samples_needed;

    // Only a search's steps have a warm-up of their own to fill the cache.
    let is_cache_warm = match run.plan.cache {
        Cache::SharedPrefix { groups, .. } => {
            tally.scheduled() >= REQUESTS_PER_COLD_PREFIX * u64::from(groups)
        }
        _ => true,
    };
    // Near the capacity, one burst of arrivals makes a run of misses.
    let is_past_a_burst = sizing == Sizing::Coarse
        || !logged.step.shape.is_random()
        || tally.scheduled() >= length.least_requests / 2;
    // So does one pause of the server, which the rest of a confirmation may make up for.
    let is_past_a_pause = sizing != Sizing::Confirm || elapsed >= RATE_LIMIT_WINDOW;
    let is_missed = |check: &Check| {
        let is_fair = if sizing.is_search() {
            is_past_a_burst && is_past_a_pause
        } else {
            has_samples(check) && is_cache_warm
        };
        check.standing == Standing::Missed && check.certainty >= CLEAR_MISS && is_fair
    };
    let piles_up = growth.is_some_and(|growth| {
        growth.strength >= CLEAR_GROWTH * if is_past_a_burst { 1.0 } else { 2.0 }
            && logged.clock.offset(run.log.now) >= growth.first_replies.times(FILLED_AFTER_REPLIES)
    });
    let grade = Grade::of(run, assessment, sizing);
    if grade == Grade::TooHeavy && (piles_up || checks.iter().any(is_missed)) {
        return sizing.is_search() || elapsed >= length.least_time;
    }

    let endpoint = assessment.endpoint;
    let mut earlier = run.cells.iter().filter(|(cell, _)| cell.lane.endpoint == endpoint);
    let is_rate_limited = earlier.any(|(_, totals)| Pace::of(&totals.tally).is_rate_limited);
    let mut pace = Pace { is_rate_limited, ..Pace::of(tally) };
    if sizing == Sizing::Auto {
        // It has no warm-up, and a server fills only as fast as its slow replies pile up.
        pace.reply =
            pace.reply.max(tally.latencies[Metric::E2e].percentile(Share::P95).unwrap_or_default());
    }
    // A large server shows no sign of a limit that is near, so random load is confirmed at length.
    let is_calm = checks.iter().all(|check| check.is_far || is_stray(assessment, check))
        && (shows_no_queue(tally) || logged.step.shape.is_closed_loop())
        && !(sizing == Sizing::Confirm && logged.step.shape.is_random());
    // A limit that no header states shows only within its window.
    let awaits_a_window =
        sizing == Sizing::Auto && grade == Grade::Holds && affords_a_window(run, elapsed);
    let is_long_enough = elapsed >= sizing.least_time(run.plan, pace)
        && (elapsed >= RATE_LIMIT_WINDOW || !awaits_a_window)
        && tally.scheduled() >= run.plan.load.shape.requests.unwrap_or(0)
        && (is_calm || tally.scheduled() >= length.least_requests);
    let is_settled = |check: &Check| {
        // A search leaves stray failures to its confirmation, which has the samples for them.
        let can_wait =
            matches!(sizing, Sizing::Coarse | Sizing::Fine) && is_stray(assessment, check);
        let is_clear =
            certainty(run, check) >= length.certainty || (check.is_far && sizing == Sizing::Coarse);
        (can_wait && check.standing != Standing::Missed) || (has_samples(check) && is_clear)
    };
    let is_likely_missed =
        |check: &Check| check.standing == Standing::Missed && check.certainty >= CONFIRMED;
    is_long_enough
        && match grade {
            Grade::Holds | Grade::TooLight => checks.iter().all(is_settled),
            Grade::Marginal => sizing == Sizing::Confirm && checks.iter().any(is_likely_missed),
            Grade::TooHeavy => !checks.iter().any(|check| check.standing == Standing::Missed),
            Grade::Disturbed => sizing.is_search(),
            Grade::Invalid => true,
        }
}

/// Whether the load can go on to a whole window without the cap ending a run that is decided.
fn affords_a_window(run: RunView, elapsed: Micros) -> bool {
    let Some(cap) = run.log.cap else { return true };
    let spent: Money = run.cells.values().map(|totals| totals.tally.token_cost()).sum();
    let by_then = (spent + run.log.time_cost).scaled(RATE_LIMIT_WINDOW.0, elapsed.0.max(1));
    by_then <= cap.scaled(3, 4)
}

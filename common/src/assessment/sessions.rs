//! A limit on the time of whole sessions.

use super::check::{Check, Doubt, Objective, Quantity};
use super::evidence::{Counted, Unknown};
use crate::plan::LatencyLimit;
use crate::{Count, Metric, Micros, SessionTimes, Share, Tally};

/// `of_calls` are the calls that leave any latency in doubt.
pub fn check(tally: &Tally, objective: &LatencyLimit, of_calls: Vec<Unknown>) -> Check {
    let &LatencyLimit { percentile, limit, .. } = objective;
    let (times, counts) = (SessionTimes::of(tally), &tally.counts);
    let [completed, failed, cut] =
        [Metric::Session, Metric::FailedSession, Metric::CutSession].map(|it| &tally.latencies[it]);
    let bad = completed.count_above(limit) + failed.count() + cut.count_above(limit);
    let good = completed.count() - completed.count_above(limit);
    // If none ran as long as the limit, nothing shows how those that were left would have ended.
    let unseen = if times.longest <= limit { times.unfinished } else { 0.0 };
    let bad_share = 1.0 - times.completed_within(limit) - unseen;
    // As many as, with none cut off, would have had this many misses.
    let samples = match bad {
        0 => good,
        _ => ((bad as f64 / bad_share).round() as u64).clamp(bad, bad + good),
    };

    let unknown = |count, doubt| Unknown { count, doubt, is_sampled: false };
    let ended = [Count::SessionsCompleted, Count::SessionsFailed, Count::SessionsCut];
    let lost =
        counts[Count::SessionsStarted].saturating_sub(ended.map(|it| counts[it]).iter().sum());
    let unfinished = (samples.max(1) as f64 * unseen / (1.0 - unseen)).min(cut.count() as f64);
    let mut unknowns = vec![
        unknown(lost, Doubt::LostRequests),
        unknown(unfinished.round() as u64, Doubt::SessionsCutOff),
    ];
    // A lost call's session is already among those that are lost or cut off.
    unknowns.extend(of_calls.into_iter().filter(|it| it.doubt != Doubt::LostRequests));
    let counted = Counted {
        allowed: Share(Share::WHOLE.0 - percentile.0),
        bad,
        samples,
        samples_needed: percentile.samples_needed(),
        unknowns,
        lockstep: 0,
        design_effect: 1.0,
        is_far: bad == 0 && completed.reach().is_some_and(|[_, most]| most < limit),
    };

    let mut check =
        Check::new(Objective::Latency(Metric::Session, percentile), Quantity::Time(limit));
    let actual = times.percentile(percentile);
    if actual.is_some() {
        let shares = counted.proportion(percentile.as_fraction()).interval();
        check.interval = shares.map(|share| times.at(share).map(Quantity::Time));
    }
    let is_past_the_limit = bad_share > counted.allowed.as_fraction();
    check.actual = actual.or(is_past_the_limit.then_some(Micros::NEVER)).map(Quantity::Time);
    let mut check = counted.decide(check);
    if failed.count() + cut.count() > 0 {
        let [completed, failed, cut] = [completed, failed, cut].map(|it| it.count());
        let ends =
            format!("{completed} sessions completed, {failed} failed and {cut} were cut off");
        check.detail = Some(check.detail.map_or(ends.clone(), |first| format!("{first}; {ends}")));
    }
    check
}

#[cfg(test)]
mod tests {
    use super::super::Standing;
    use super::*;

    /// Of `session.p90 = "100s"`. Each group is a number of sessions and their seconds.
    fn standing(completed: (u64, u64), failed: u64, cut: (u64, u64)) -> Standing {
        let mut tally = Tally::default();
        for (count, metric, (sessions, seconds)) in [
            (Count::SessionsCompleted, Metric::Session, completed),
            (Count::SessionsFailed, Metric::FailedSession, (failed, 1)),
            (Count::SessionsCut, Metric::CutSession, cut),
        ] {
            [Count::SessionsStarted, count].into_iter().for_each(|it| tally.add(it, sessions));
            (0..sessions).for_each(|_| tally.latencies[metric].record(Micros::from_secs(seconds)));
        }
        let limit = Micros::from_secs(100);
        let objective = LatencyLimit { metric: Metric::Session, percentile: Share::P90, limit };
        check(&tally, &objective, Vec::new()).standing
    }

    #[test]
    fn sessions_that_were_cut_off_young_leave_a_pass_standing() {
        assert_eq!(standing((40, 50), 0, (40, 20)), Standing::Met);
    }

    #[test]
    fn sessions_that_failed_or_ran_past_the_limit_are_misses() {
        assert_eq!(standing((40, 50), 10, (0, 0)), Standing::Missed);
        assert_eq!(standing((40, 50), 0, (10, 120)), Standing::Missed);
    }

    #[test]
    fn a_step_too_short_to_show_the_slow_sessions_decides_nothing() {
        let undecided = Standing::Undecided(Doubt::SessionsCutOff);
        assert_eq!(standing((40, 50), 0, (10, 90)), undecided);
        assert_eq!(standing((0, 0), 0, (10, 90)), undecided);
    }
}

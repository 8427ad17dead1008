//! How long sessions take, where some failed and some were cut off before their end.
//!
//! The completed ones alone would flatter: the longer a session, the likelier that the step ends
//! first. So each that was cut off hands its weight to those that were still running then, as in
//! Kaplan and Meier's estimate. One that failed never completes.

use crate::{Metric, Micros, Share, Tally};

/// In this order at any one instant.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum End {
    Completed,
    Failed,
    Cut,
}

pub struct SessionTimes {
    /// For each time at which some completed, the share of all that had by then.
    completed_by: Vec<(Micros, f64)>,
    /// The longest that any was seen to run.
    pub longest: Micros,
    /// The share that was still running then.
    pub unfinished: f64,
}

impl SessionTimes {
    pub fn of(tally: &Tally) -> Self {
        let kinds = [
            (Metric::Session, End::Completed),
            (Metric::FailedSession, End::Failed),
            (Metric::CutSession, End::Cut),
        ];
        let of_kind = |(metric, end): (Metric, End)| {
            tally.latencies[metric]
                .sorted()
                .into_iter()
                .map(move |(time, count)| (time, end, count))
        };
        let mut ends: Vec<_> = kinds.into_iter().flat_map(of_kind).collect();
        ends.sort_unstable();
        let mut running: u64 = ends.iter().map(|&(.., count)| count).sum();
        let mut times = Self { completed_by: Vec::new(), longest: Micros::ZERO, unfinished: 1.0 };
        let mut completed = 0.0;
        for (time, end, count) in ends {
            let share = times.unfinished * count as f64 / running as f64;
            if end != End::Cut {
                times.unfinished -= share;
            }
            if end == End::Completed {
                completed += share;
                times.completed_by.push((time, completed));
            }
            (running, times.longest) = (running - count, time);
        }
        times
    }

    pub fn completed_within(&self, limit: Micros) -> f64 {
        let within = self.completed_by.partition_point(|&(time, _)| time <= limit);
        within.checked_sub(1).map_or(0.0, |last| self.completed_by[last].1)
    }

    /// `None` if so many were never seen to complete.
    pub fn at(&self, share: f64) -> Option<Micros> {
        const ROUNDING: f64 = 1e-9;
        self.completed_by.iter().find(|&&(_, by)| by + ROUNDING >= share).map(|&(time, _)| time)
    }

    pub fn percentile(&self, share: Share) -> Option<Micros> {
        self.at(share.as_fraction())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(completed: &[u64], failed: &[u64], cut: &[u64]) -> SessionTimes {
        let mut tally = Tally::default();
        let kinds = [Metric::Session, Metric::FailedSession, Metric::CutSession];
        for (metric, times) in kinds.into_iter().zip([completed, failed, cut]) {
            times.iter().for_each(|&time| tally.latencies[metric].record(Micros(time)));
        }
        SessionTimes::of(&tally)
    }

    #[test]
    fn a_session_that_was_cut_off_counts_as_those_that_outlasted_it() {
        let times = times(&[10, 30], &[], &[20, 20]);
        assert_eq!([10, 29, 30].map(|it| times.completed_within(Micros(it))), [0.25, 0.25, 1.0]);
        assert_eq!(times.percentile(Share::P50), Some(Micros(30)));
    }

    #[test]
    fn neither_a_failed_session_nor_the_longest_unfinished_one_ever_completes() {
        let times = times(&[10, 20], &[5], &[40]);
        assert_eq!((times.percentile(Share::P50), times.at(0.6)), (Some(Micros(20)), None));
        assert_eq!((times.longest, times.unfinished), (Micros(40), 0.25));
    }
}

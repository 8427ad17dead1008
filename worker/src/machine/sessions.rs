//! The figures of whole sessions. Each counts in the stage in which it began.

use common::{Cell, Count, Metric, Micros};
use proto::Job;

use super::recorder::Recorder;
use super::tree::Tree;

impl Recorder {
    /// `at` is in run time.
    pub fn start_session(&mut self, at: Micros, cell: Cell, job: &Job) {
        let tally = self.tally_of(at, cell);
        tally.add(Count::SessionsStarted, 1);
        tally.add(Count::SessionsMidway, (job.first_turn > 0).into());
    }

    /// `offset` is the same instant as `at`.
    pub fn end_session(&mut self, at: Micros, tree: &Tree, offset: Micros) {
        let Some((cell, began)) = tree.session else { return };
        let is_cut = tree.cut_at.is_some() || tree.job.is_cut;
        let (count, metric, end) = match tree.first_failure {
            Some(failed) => (Count::SessionsFailed, Metric::FailedSession, failed),
            None if is_cut => {
                (Count::SessionsCut, Metric::CutSession, offset.max(tree.cut_at.unwrap_or(offset)))
            }
            None => (Count::SessionsCompleted, Metric::Session, offset),
        };
        let tally = self.tally_of(at, cell);
        tally.add(count, 1);
        tally.add(Count::CallsAfterFailure, tree.doomed);
        if tree.job.first_turn == 0 {
            tally.latencies[metric].record(end - began);
        }
    }
}

//! Counting a closed loop's time, so that waiting out an outage cannot hide it.

use common::random::{Key, Stream};
use common::{Cell, Count, Micros, Reply, Span};

use super::figures::succeeded;
use super::job::Claimed;
use super::state::Machine;
use super::step::CurrentStep;

impl Machine {
    /// Sets the user's backoff. Gives the time that the request and the thinking after it take.
    pub(super) fn after_reply(&mut self, now: Micros, claimed: &Claimed, reply: &Reply) -> Micros {
        let Some(slot) = claimed.slot.filter(|_| claimed.is_closed_loop()) else {
            return Micros::ZERO;
        };
        let (user, job) = ((claimed.endpoint, slot), &claimed.job);
        let jitter = Key(self.plan.seed).stream(Stream::Backoff).with(job.index);
        let timeout = self.plan.of(claimed.step()).load.timeouts.total;
        let backoff = self.backoffs.after(user, reply, jitter, timeout);
        self.trees.get(claimed.tree).backoff = backoff;
        if !claimed.step().is_load() {
            return Micros::ZERO;
        }
        let next_turn = job.turns.get(claimed.turn + 1).filter(|_| succeeded(reply));
        let think = Micros(next_turn.map_or(job.think_us, |turn| turn.think_us));
        let offset = self.offset(&claimed.current, now);
        let wait = Span { from: offset + think, until: offset + backoff };
        self.backoffs.begin(user, claimed.cell(), wait);
        reply.end + think.min(claimed.current.duration - offset)
    }

    /// Counts the rest of the wait of a user that is about to send again.
    pub(super) fn count_backoff_of(&mut self, now: Micros, claimed: &Claimed) {
        let offset = self.offset(&claimed.current, now);
        let wait =
            claimed.slot.and_then(|slot| self.backoffs.take_of((claimed.endpoint, slot), offset));
        if let Some((cell, passed)) = wait {
            self.count_wait(now, &claimed.current, cell, passed);
        }
    }

    /// Counts the waits so far. One counts only while the user would otherwise have been sending.
    pub(super) fn count_backoffs(&mut self, now: Micros) {
        let Some(current) = self.current.clone() else { return };
        let stopped_at = current.clock().stopped_at.unwrap_or(Micros::NEVER);
        let offset = current.clock().offset(self.clock.to_run(now).min(stopped_at));
        for ((endpoint, slot), cell, passed) in self.backoffs.take_all(offset.min(current.duration))
        {
            let is_active =
                current.step().shape.next_active(slot, passed.from) == Some(passed.from);
            if is_active && self.queues[endpoint.index()].has_work_for(slot) {
                self.count_wait(now, &current, cell, passed);
            }
        }
    }

    fn count_wait(&mut self, now: Micros, current: &CurrentStep, cell: Cell, wait: Span) {
        let stage = current.step().shape.stage_at(wait.from);
        let tally = self.recorder.tally_of(self.clock.to_run(now), Cell { stage, ..cell });
        tally.add(Count::BackoffMicros, wait.length().0);
        tally.add(Count::UserMicros, wait.length().0);
    }
}

//! The end of a request, and of a job: paying for it, recording it and freeing its slot.

use common::{Count, Ending, ErrorKind, Micros, Money, Purpose, Reply, TokenBound};

use super::figures::{Figures, Observation, credible_usage, succeeded};
use super::job::{Claimed, InFlight};
use super::queue::{Claim, Queue};
use super::recorder::Ended;
use super::state::Machine;

/// An arrival this late is skipped: sending it would bunch the load.
const MAX_LATENESS: Micros = Micros::from_millis(500);
/// One that waits for money may be later: by then it is paid for, or the cap has ended the run.
pub(super) const MAX_WAIT_FOR_MONEY: Micros = Micros::from_millis(2500);

impl Machine {
    /// Records the reply. Gives the job back if it has another turn to send.
    pub fn finish(
        &mut self,
        now: Micros,
        flight: InFlight,
        observation: &Observation,
    ) -> Option<Claimed> {
        let mut claimed = self.record(now, flight, observation);
        match claimed.job.turns.get(claimed.turn).filter(|_| succeeded(&observation.reply)) {
            Some(next) => {
                claimed.due = self.offset(&claimed.current, now) + Micros(next.think_us);
                Some(claimed)
            }
            None => {
                self.abandon(now, claimed);
                None
            }
        }
    }

    /// Ends a request that the run cannot wait for, and its job.
    pub fn cancel(&mut self, now: Micros, flight: InFlight) {
        self.recorder.tally(self.clock.to_run(now), &flight.claimed).add(Count::Aborted, 1);
        let reply =
            Reply { ending: Ending::Cancelled, end: now - flight.started, ..Reply::default() };
        let claimed = self.record(now, flight, &Observation { reply, ..Observation::default() });
        self.abandon(now, claimed);
    }

    /// Ends a job without sending any more of its turns.
    pub fn abandon(&mut self, now: Micros, claimed: Claimed) {
        let is_closed_loop = claimed.is_closed_loop();
        self.retire(now, claimed);
        if is_closed_loop {
            self.shed(now);
        }
    }

    /// Gives the request's cost, and whether that is its worst case for want of usage.
    fn pay(&mut self, flight: &InFlight, reply: &Reply) -> (Option<Money>, bool) {
        let Some(price) = self.token_price(flight.claimed.endpoint, &flight.claimed.job) else {
            return (None, false);
        };
        let billed = credible_usage(reply).map(|usage| price.cost(&usage));
        // A broken stream's usage may be from its start, so only a proper end settles below the worst case.
        let (cost, in_full) = match billed {
            _ if reply.is_free() => (Money::ZERO, false),
            Some(cost) if succeeded(reply) && reply.usage.is_some_and(|usage| usage.input > 0) => {
                (cost, false)
            }
            _ => (flight.reserved.max(billed.unwrap_or_default()), true),
        };
        self.budget.settle(flight.reserved, cost);
        (Some(cost), in_full)
    }

    fn record(&mut self, now: Micros, mut flight: InFlight, observation: &Observation) -> Claimed {
        self.refresh(&mut flight.claimed);
        self.in_flight -= 1;
        if flight.claimed.current.limits_in_flight {
            self.release_slot(&mut flight.claimed, Micros::ZERO);
        }
        let (reply, claimed) = (&observation.reply, &flight.claimed);
        let (cost, in_full) = self.pay(&flight, reply);
        let ended = Ended {
            flight: &flight,
            request: &self.plan.requests[claimed.job.request_type_id()],
            observation,
            figures: Figures::of(observation),
            cost,
        };
        let good = ended.is_good(Micros::ZERO);
        let was_cut = reply.failure().is_some_and(|failure| failure.kind == ErrorKind::Overrun);
        let extra_tokens =
            ended.figures.usage.output.saturating_sub(flight.bound.output).max(was_cut.into());
        let mut extra_cost = cost.unwrap_or_default() - flight.reserved;
        if let Some(price) = self.token_price(claimed.endpoint, &claimed.job).filter(|_| was_cut) {
            extra_cost =
                extra_cost.max(price.worst_case(TokenBound { input: 0, output: extra_tokens }));
        }
        self.records.add(now, &ended, good);
        let tally = self.recorder.record(&ended, good);
        tally.add(Count::CostPicodollars, cost.unwrap_or_default().0);
        tally.add(Count::ChargedInFull, in_full.into());
        tally.add(Count::OverrunTokens, extra_tokens);
        tally.add(Count::OverrunPicodollars, extra_cost.0);

        // The probe exists to find such a server, and the coordinator decides what follows it.
        let is_probe = matches!(claimed.step().purpose, Purpose::Probe { .. });
        if extra_cost > Money::ZERO && self.budget.is_capped() && !is_probe {
            (self.overrun, self.outbox.has_news) = (true, true);
        }
        self.end_turn(&mut flight.claimed);
        flight.claimed
    }

    /// Whether it is an arrival that the schedule called for and that can no longer go out on time.
    pub(super) fn is_missed(&self, now: Micros, claimed: &Claimed) -> bool {
        let stopped_at = claimed.current.clock().stopped_at.unwrap_or(Micros::NEVER);
        let allowed = if claimed.blocked > Money::ZERO { MAX_WAIT_FOR_MONEY } else { MAX_LATENESS };
        !claimed.is_closed_loop()
            && claimed.turn == 0
            && claimed.due_in_run_time() + allowed < self.clock.to_run(now).min(stopped_at)
    }

    pub(super) fn skip(&mut self, claimed: &mut Claimed, why: Count) {
        self.recorder.skip(claimed, why);
        self.records.add_skipped(claimed);
        self.end_turn(claimed);
    }

    fn end_turn(&mut self, claimed: &mut Claimed) {
        let warming_up =
            claimed.is_closed_loop() && claimed.step().shape.stages[claimed.cell().stage].warmup;
        self.remove_pending(claimed, 1, warming_up);
        claimed.turn += 1;
    }

    /// `uncounted` hands the requests back to the step's total, so that others are assigned for them.
    fn remove_pending(&mut self, claimed: &mut Claimed, requests: u64, uncounted: bool) {
        let cell = claimed.current.pending_cell(claimed.endpoint, &claimed.job);
        let was_counted = claimed.is_closed_loop() || claimed.step().is_measured(cell.stage);
        if let Some(queue) = self.refresh(claimed).filter(|_| uncounted && was_counted) {
            queue.uncounted += requests;
        }
        if let Some(pending) = self.pending.get_mut(&cell) {
            *pending -= requests;
            if *pending == 0 {
                self.pending.remove(&cell);
                self.outbox.has_news |= self.pending.is_empty();
            }
        }
    }

    fn release_slot(&mut self, claimed: &mut Claimed, ready: Micros) {
        if let (Some(slot), Some(queue)) = (claimed.slot.take(), self.refresh(claimed)) {
            queue.release(claimed.core, slot, &claimed.step().shape, ready);
        }
    }

    pub(super) fn retire(&mut self, now: Micros, mut claimed: Claimed) {
        self.refresh(&mut claimed);
        if self.is_missed(now, &claimed) {
            self.skip(&mut claimed, Count::SkippedInOutage);
        }
        let unsent = (claimed.job.turns.len() - claimed.turn) as u64;
        if unsent > 0 {
            self.remove_pending(&mut claimed, unsent, true);
        }
        self.budget.unqueue(claimed.queued);
        self.budget.restate_wait(claimed.blocked, Money::ZERO);
        let ready = self.offset(&claimed.current, now) + Micros(claimed.job.think_us);
        self.release_slot(&mut claimed, ready);
    }

    /// Hands back the queued jobs that will never be sent from here.
    pub(super) fn shed(&mut self, now: Micros) {
        let Some(current) = &self.current else { return };
        let users_are_done = self.leaving || self.offset(current, now) >= current.duration;
        if current.clock().stopped_at.is_some() || (current.is_closed_loop() && users_are_done) {
            self.retire_queued(now, Queue::clear);
        } else {
            self.retire_queued(now, Queue::take_surplus);
        }
    }

    pub(super) fn retire_queued(
        &mut self,
        now: Micros,
        take_out: fn(&mut Queue) -> Vec<proto::Job>,
    ) {
        let Some(current) = self.current.clone() else { return };
        for endpoint in common::EndpointId::of(&self.queues) {
            for job in take_out(&mut self.queues[endpoint.index()]) {
                let claim = Claim { due: Micros(job.due_us()), job, slot: None };
                self.retire(now, self.claimed(&current, 0, endpoint, claim));
            }
        }
    }
}

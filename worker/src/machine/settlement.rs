//! The end of a request: paying for it, recording it and freeing its slot.

use common::{Cost, Count, Ending, Micros, Money, PriceError, Probe, Quote, Reply, Size};

use super::billing::{Charge, final_usage};
use super::figures::{Figures, Observation, succeeded};
use super::job::{Claimed, InFlight};
use super::queue::{Claim, Queue, Queued};
use super::recorder::Ended;
use super::state::Machine;
use super::tree::TurnEnd;

/// An arrival this late is skipped: sending it would bunch the load.
const MAX_LATENESS: Micros = Micros::from_millis(500);
/// The same limit for an arrival that waits for money. By then it is funded or the run has ended.
pub(super) const MAX_WAIT_FOR_MONEY: Micros = Micros::from_millis(2500);

fn cancelled(now: Micros, flight: &InFlight) -> Reply {
    Reply { ending: Ending::Cancelled, end: now - flight.started, ..Reply::default() }
}

/// What a reply adds to the next prompt.
fn size_in_history(reply: &Reply, quote: &Quote) -> Size {
    // Reasoning goes back with tool calls, and stands in for an answer that never came.
    let keeps_reasoning = !reply.tool_calls.is_empty() || reply.answer.trim().is_empty();
    let kept = final_usage(reply).map(|usage| match keeps_reasoning {
        true => usage.output,
        false => usage.output.saturating_sub(usage.reasoning),
    });
    // Without usage, the reply may have been as long as its limit.
    let calls = reply.tool_calls.iter().map(Size::around_tool_call);
    Size::of_reply(kept.unwrap_or(quote.likely.output)) + calls.sum()
}

impl Machine {
    /// Records the reply. Gives a turn of its job that may go now; `claim` gives any others.
    pub fn finish(
        &mut self,
        now: Micros,
        flight: InFlight,
        observation: &Observation,
    ) -> Option<Claimed> {
        let reply = &observation.reply;
        let is_our_fault = flight.is_cut_short || observation.frozen || reply.local_shortage;
        let end = match reply.ending {
            _ if succeeded(reply) => TurnEnd::Succeeded(size_in_history(reply, &flight.quote)),
            Ending::Failed(_) if !is_our_fault => TurnEnd::Failed,
            _ => TurnEnd::Cut,
        };
        let claimed = self.record(now, flight, observation);
        let is_closed_loop = claimed.is_closed_loop();
        let next = self.end_turn(now, claimed, end);
        if next.is_none() && is_closed_loop {
            self.shed(now);
        }
        next
    }

    /// Ends a request that the run cannot wait for.
    pub fn cancel(&mut self, now: Micros, mut flight: InFlight) {
        flight.is_cut_short = true;
        let observation = Observation { reply: cancelled(now, &flight), ..Observation::default() };
        let next = self.finish(now, flight, &observation);
        debug_assert!(next.is_none(), "nothing follows a turn that was cut");
    }

    /// Gives up a turn without sending it, and so the turns that wait for it.
    pub fn abandon(&mut self, now: Micros, claimed: Claimed) {
        let is_closed_loop = claimed.is_closed_loop();
        self.retire(now, claimed);
        if is_closed_loop {
            self.shed(now);
        }
    }

    /// Settles the request's reservation, and learns from its usage.
    fn pay(&mut self, flight: &InFlight, observation: &Observation) -> Charge {
        let (claimed, reply) = (&flight.claimed, &observation.reply);
        let (key, probe) = (claimed.tariff_key(), claimed.step().probe());
        let reserved = flight.quote.worst_case + self.pricing.end(key, flight.top_ups_before);
        let charge = Charge::of(self.pricing.tariff(key), &flight.quote, reserved, observation);
        self.budget.settle(reserved, charge.cost.unwrap_or_default().possible());
        if succeeded(reply) {
            let input_tokens = final_usage(reply).map(|usage| usage.input);
            let is_own_probe = probe == Some(Probe::Own);
            let top_up = self.pricing.observe(key, &flight.quote, input_tokens, is_own_probe);
            self.budget.top_up(top_up);
            self.outbox.has_news |= self.pricing.has_news();
        }
        // The probe exists to find such a server, and the coordinator decides what follows it.
        if charge.overrun > Money::ZERO && self.budget.is_capped() && probe.is_none() {
            (self.overrun, self.outbox.has_news) = (true, true);
        }
        charge
    }

    /// Sends nothing more after a reply that its price does not cover.
    fn check_price(&mut self, flight: &InFlight, reply: &Reply) -> Option<PriceError> {
        let price = self.pricing.tariff(flight.claimed.tariff_key()).price()?;
        let error = price.check_reply(reply.usage.as_ref()?, self.budget.is_capped()).err()?;
        (self.overrun, self.outbox.has_news) = (true, true);
        Some(error)
    }

    fn record(&mut self, now: Micros, mut flight: InFlight, observation: &Observation) -> Claimed {
        self.refresh(&mut flight.claimed);
        self.in_flight -= 1;
        if flight.claimed.current.limits_in_flight {
            self.release_slot(&mut flight.claimed);
        }
        let charge = self.pay(&flight, observation);
        let first_attempt_failed = flight.retries > 0 || observation.reply.failure().is_some();
        if let Some(wait) =
            observation.reply.retry_after.filter(|_| observation.reply.failure().is_some())
        {
            self.retry_at = self.retry_at.max(self.clock.to_run(now) + wait);
        }
        let price_error = self.check_price(&flight, &observation.reply);
        self.quotas.note(
            self.clock.to_run(now),
            &flight.claimed,
            &observation.reply,
            &mut self.recorder,
        );
        // A request that the run's end cut short counts as cancelled: a retry might have succeeded.
        let cut_short = flight
            .is_cut_short
            .then(|| Observation { reply: cancelled(now, &flight), ..Observation::default() });
        let observation = cut_short.as_ref().unwrap_or(observation);
        let user_time = self.after_reply(now, &flight.claimed, &observation.reply);
        let figures = Figures::of(observation, flight.quote.bound.output);
        let cache = self.use_cache(&flight, observation, &figures);
        let ended = Ended {
            is_in_session: flight.claimed.is_in_session(&self.plan),
            flight: &flight,
            slo: self.plan.of(flight.claimed.step()).slo(
                flight.claimed.endpoint,
                Some(&self.region),
                flight.claimed.job.request_type_id(),
            ),
            observation,
            figures,
            cache,
            cost: charge.cost.map(Cost::spend),
        };
        let good = ended.is_good(Micros::ZERO);
        self.records.add(now, &ended, good);
        let tally = self.recorder.record(&ended, good);
        tally.add_cost(charge.cost.unwrap_or_default());
        tally.add(Count::WithoutUsage, charge.lacks_usage.into());
        tally.add(Count::OverrunTokens, charge.overrun_tokens);
        tally.add(Count::OverrunPicodollars, charge.overrun.0);
        tally.add(Count::Aborted, flight.is_cut_short.into());
        tally.add(Count::Retries, flight.retries.into());
        tally.add(Count::FirstAttemptFailed, first_attempt_failed.into());
        tally.add(Count::UserMicros, user_time.0);
        if let Some(error) = price_error {
            tally.price_error.get_or_insert_with(|| error.to_string());
        }

        self.count_off(&flight.claimed);
        flight.claimed
    }

    /// Whether it is an arrival that the schedule called for and that can no longer go out on time.
    pub(super) fn is_missed(&self, now: Micros, claimed: &Claimed) -> bool {
        let stopped_at = claimed.current.clock().stopped_at.unwrap_or(Micros::NEVER);
        let allowed = if claimed.blocked > Money::ZERO { MAX_WAIT_FOR_MONEY } else { MAX_LATENESS };
        !claimed.is_closed_loop()
            && claimed.is_opening
            && claimed.due_in_run_time() + allowed < self.clock.to_run(now).min(stopped_at)
    }

    /// Frees a request's room among an open loop's requests in flight.
    fn release_slot(&mut self, claimed: &mut Claimed) {
        if let (Some(slot), Some(queue)) = (claimed.slot.take(), self.refresh(claimed)) {
            queue.release(claimed.core, slot, &claimed.step().shape, Micros::ZERO);
        }
    }

    pub(super) fn retire(&mut self, now: Micros, mut claimed: Claimed) {
        self.refresh(&mut claimed);
        if self.is_missed(now, &claimed) {
            let why =
                if claimed.awaits_a_reply { Count::SkippedAtLimit } else { Count::SkippedInOutage };
            self.skip(now, claimed, why);
        } else {
            self.end_turn(now, claimed, TurnEnd::Cut);
        }
    }

    /// Hands back the queued jobs that will never be sent from here.
    pub(super) fn shed(&mut self, now: Micros) {
        let Some(current) = &self.current else { return };
        let users_are_done = self.leaving || self.offset(current, now) >= current.duration;
        if current.clock().stopped_at.is_some() || (current.is_closed_loop() && users_are_done) {
            self.count_backoffs(now);
            self.retire_queued(now, Queue::clear);
        } else {
            self.retire_queued(now, Queue::take_surplus);
        }
    }

    pub(super) fn retire_queued(&mut self, now: Micros, take_out: fn(&mut Queue) -> Vec<Queued>) {
        let Some(current) = self.current.clone() else { return };
        for endpoint in common::EndpointId::of(&self.queues) {
            for queued in take_out(&mut self.queues[endpoint.index()]) {
                let claim = Claim { due: queued.due(), queued, slot: None };
                let claimed = self.start_job(&current, 0, endpoint, claim);
                self.retire(now, claimed);
            }
        }
    }
}

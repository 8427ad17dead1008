//! Claiming a job, and the checks that every send must pass.

use common::{Count, EndpointId, Micros, Money, Quote};

use super::job::{Claimed, InFlight};
use super::state::Machine;
use super::step::CurrentStep;

const MAX_TEXT_EVENTS_WITHOUT_A_LIMIT: u64 = 1 << 20;
/// Some gateways split a token over several events. The probe finds that out from the usage.
const MAX_EVENTS_PER_TOKEN: u32 = 3;

pub enum Admission {
    /// Send it now.
    Send(InFlight),
    /// It is not due until then.
    Early(Claimed, Micros),
    /// It has no lease or no money yet. Ask again when something changes.
    Wait(Claimed),
    /// It will never be sent, nor will the turns that wait for it.
    Dropped,
}

impl Machine {
    /// Whether a closed loop's users may start requests now.
    fn users_may_start(&self, current: &CurrentStep, now: Micros) -> bool {
        let (clock, run_time) = (current.clock(), self.clock.to_run(now));
        let paused =
            run_time < clock.start || clock.pauses.iter().any(|pause| pause.contains(run_time));
        now < self.lease_end && !paused && !self.overrun
    }

    /// A turn of a job that this core is playing, or else the opening turn of a new one.
    pub fn claim(&mut self, core: usize, now: Micros) -> Option<Claimed> {
        if let Some(claimed) = self.ready.pop(core) {
            return Some(claimed);
        }
        let current = &self.current.clone()?;
        if current.is_closed_loop() && !self.users_may_start(current, now) {
            return None;
        }
        let offset = self.offset(current, now);
        // Earliest first, so that one endpoint cannot crowd out another.
        loop {
            let (_, endpoint) = EndpointId::zip(&self.queues)
                .filter_map(|(endpoint, queue)| Some((queue.next_claim(core)?, endpoint)))
                .min()
                .filter(|&(next, _)| next <= offset)?;
            if let Some(claim) =
                self.queues[endpoint.index()].claim(core, &current.step().shape, offset)
            {
                let claimed = self.start_job(current, core, endpoint, claim);
                if !self.is_missed(now, &claimed) {
                    self.count_backoff_of(now, &claimed);
                    return Some(claimed);
                }
                // A worker that is behind must not spend its time on prompts that it will never send.
                self.retire(now, claimed);
            }
        }
    }

    /// When `claim` is next worth calling, unless a lease comes or a job ends first.
    pub fn next_claim_at(&self, core: usize, now: Micros) -> Micros {
        if self.ready.has_any_for(core) {
            return now;
        }
        let next = self.queues.iter().filter_map(|queue| queue.next_claim(core)).min();
        let (Some(current), Some(next)) = (&self.current, next) else { return Micros::NEVER };
        if current.is_closed_loop() && (now >= self.lease_end || self.overrun) {
            return Micros::NEVER;
        }
        self.clock.to_local(current.clock().run_time(next.max(self.offset(current, now))))
    }

    fn is_called_off(&mut self, now: Micros, claimed: &mut Claimed) -> bool {
        let user = claimed.slot.filter(|_| claimed.is_closed_loop());
        let still_ours =
            self.refresh(claimed).is_some_and(|queue| user.is_none_or(|slot| queue.owns(slot)));
        let current = &claimed.current;
        let on_schedule = !claimed.is_closed_loop() && claimed.is_opening;
        let offset = self.offset(current, now).max(claimed.due);
        let out_of_time = !on_schedule && offset >= current.duration;
        // A session may outlast the stage that had room for its user.
        let user_has_left = user.is_some_and(|slot| {
            !claimed.is_opening && current.step().shape.next_active(slot, offset) != Some(offset)
        });
        let stopped =
            current.clock().stopped_at.is_some() || self.overrun || (self.leaving && !on_schedule);
        !still_ours || out_of_time || user_has_left || stopped || self.is_missed(now, claimed)
    }

    /// Asks to send the turn.
    pub fn admit(&mut self, now: Micros, mut claimed: Claimed) -> Admission {
        if self.is_called_off(now, &mut claimed) {
            self.abandon(now, claimed);
            return Admission::Dropped;
        }
        let due = self.clock.to_local(claimed.due_in_run_time());
        if now < due {
            return Admission::Early(claimed, due);
        }
        if now >= self.lease_end {
            return Admission::Wait(claimed);
        }
        let key = claimed.tariff_key();
        if self.budget.is_capped() && self.pricing.must_await_a_reply(key) {
            claimed.awaits_a_reply = true;
            if claimed.is_closed_loop() {
                claimed.due = self.offset(&claimed.current, now);
            }
            return Admission::Wait(claimed);
        }
        let (endpoint, needs_slot) = (claimed.endpoint, claimed.current.limits_in_flight);
        if needs_slot && !self.queues[endpoint.index()].has_free_slot() {
            self.skip(now, claimed, Count::SkippedAtLimit);
            return Admission::Dropped;
        }

        let observed = self.pricing.observed(key, claimed.calibration().tokens_per_word);
        let quote = self.pricing.tariff(key).quote(&claimed.size, observed);
        if !self.reserve(&mut claimed, quote.worst_case) {
            return Admission::Wait(claimed);
        }
        self.start_turn(now, &claimed);
        self.outbox.has_news |= self.budget.has_news();

        if needs_slot {
            claimed.slot = self.queues[endpoint.index()].occupy_free_slot();
        }
        self.in_flight += 1;
        let max_text_events = self.max_text_events(&claimed, &quote);
        Admission::Send(InFlight {
            sampled: claimed.may_have_span && self.records.spans.draw_ordinary(now),
            claimed,
            max_text_events,
            started: now,
            sent: self.clock.to_run(now),
            send_lag: now - due,
            quote,
            retries: 0,
            is_cut_short: false,
            top_ups_before: self.pricing.start(key),
        })
    }

    /// Where a stream is cut for going past its limit. Under a cap that is as soon as we can tell.
    fn max_text_events(&self, claimed: &Claimed, quote: &Quote) -> u64 {
        let events_per_token = match claimed.step().probe() {
            Some(_) => MAX_EVENTS_PER_TOKEN,
            None => claimed.calibration().events_per_token.unwrap_or(1),
        };
        let events = quote.bound.output.saturating_mul(events_per_token.into());
        if self.budget.is_capped() && quote.worst_case > Money::ZERO {
            events
        } else if self.plan.endpoints[claimed.endpoint].api.capabilities().has_output_limit {
            events.max(quote.bound.output.saturating_mul(2)).saturating_add(16)
        } else {
            MAX_TEXT_EVENTS_WITHOUT_A_LIMIT
        }
    }

    /// Sets the worst case aside, or notes that the job is waiting for that much.
    pub(super) fn reserve(&mut self, claimed: &mut Claimed, worst_case: Money) -> bool {
        let funded = self.budget.reserve(worst_case);
        let blocked = if funded { Money::ZERO } else { worst_case };
        self.outbox.has_news |= blocked > claimed.blocked;
        self.budget.restate_wait(std::mem::replace(&mut claimed.blocked, blocked), blocked);
        funded
    }
}

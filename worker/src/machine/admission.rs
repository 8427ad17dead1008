//! The gate that every send passes, and the settling of what comes back.

use common::plan::Api;
use common::{Count, Ending, ErrorKind, Micros, Money, Price, Reply, TokenBound, TokenPrice};
use proto::Job;

use super::Machine;
use super::figures::{Figures, Observation, credible_usage, succeeded};
use super::queue::Queue;
use super::recorder::Ended;
use super::ticket::{Flight, Standing, Ticket};

/// An arrival this late is skipped: sending it would bunch the load.
const PATIENCE: Micros = Micros::from_millis(500);
/// One that waits for money waits longer: by then it is paid for, or the cap has ended the run.
const PATIENCE_FOR_MONEY: Micros = Micros::from_millis(2500);
/// A generous guess at the bytes of one token of a reply, as it goes back in the next turn.
const BYTES_PER_REPLY_TOKEN: u64 = 6;
const MAX_TEXT_EVENTS_WITHOUT_A_LIMIT: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// Send it now. `sampled` says that it will have a span.
    Send { max_text_events: u64, sampled: bool },
    /// It is not due until then.
    Early(Micros),
    /// It has no lease or no money yet. Ask again when something changes.
    Wait,
    /// Close the ticket.
    Never,
}

impl Machine {
    fn token_price(&self, endpoint: u32, job: &Job) -> Option<&TokenPrice> {
        self.plan
            .price(endpoint as usize, &self.region, job.request_type as usize)
            .and_then(Price::of_tokens)
    }

    /// Sizes the worker's slice before any body exists. It is no limit: `admit` is.
    pub(super) fn rough_worst_case(&self, standing: &Standing, endpoint: u32, job: &Job) -> Money {
        let Some(price) = self.token_price(endpoint, job).filter(|_| self.purse.is_capped()) else {
            return Money::ZERO;
        };
        let request = &self.plan.requests[job.request_type as usize];
        let mut input = u64::from(standing.calibration(endpoint).overhead_tokens);
        let turns = job.turns.iter().map(|turn| {
            let output = u64::from(turn.output_tokens);
            input += proto::rough_bytes(request, turn);
            let worst_case = price.worst_case(TokenBound { input, output });
            input += output * BYTES_PER_REPLY_TOKEN;
            worst_case
        });
        turns.sum()
    }

    /// Brings the ticket's orders up to date; `None` if its step is over.
    fn refresh(&mut self, ticket: &mut Ticket) -> Option<&mut Queue> {
        let current = self
            .standing
            .as_ref()
            .filter(|current| current.orders.step.id == ticket.orders().step.id)?;
        if !std::sync::Arc::ptr_eq(current, &ticket.standing) {
            ticket.standing = current.clone();
        }
        self.queues.get_mut(ticket.endpoint as usize)
    }

    /// Whether it is an arrival that the schedule called for and that can no longer go out on time.
    pub(super) fn is_missed(&self, now: Micros, ticket: &Ticket) -> bool {
        let offered_until =
            self.clock.to_run(now).min(ticket.orders().clock.stopped_at.unwrap_or(Micros::NEVER));
        let patience = if ticket.starved > Money::ZERO { PATIENCE_FOR_MONEY } else { PATIENCE };
        !ticket.is_closed_loop()
            && ticket.turn == 0
            && ticket.due_in_run_time() + patience < offered_until
    }

    fn is_called_off(&mut self, now: Micros, ticket: &mut Ticket) -> bool {
        let user = ticket.slot.filter(|_| ticket.is_closed_loop());
        let still_ours =
            self.refresh(ticket).is_some_and(|queue| user.is_none_or(|slot| queue.owns(slot)));
        let standing = &ticket.standing;
        let on_schedule = !ticket.is_closed_loop() && ticket.turn == 0;
        let out_of_time =
            !on_schedule && self.offset(standing, now).max(ticket.due) >= standing.duration;
        let stopped = standing.orders.clock.stopped_at.is_some()
            || self.overrun
            || (self.leaving && !on_schedule);
        !still_ours || out_of_time || stopped || self.is_missed(now, ticket)
    }

    /// Asks to send the ticket's current turn, whose body can be billed for at most `bound`.
    pub fn admit(&mut self, now: Micros, ticket: &mut Ticket, mut bound: TokenBound) -> Admission {
        if self.is_called_off(now, ticket) {
            return Admission::Never;
        }
        let due = self.clock.to_local(ticket.due_in_run_time());
        if now < due {
            return Admission::Early(due);
        }
        if now >= self.lease_end {
            return Admission::Wait;
        }
        let endpoint = ticket.endpoint as usize;
        let needs_slot = ticket.standing.limits_in_flight;
        if needs_slot && !self.queues[endpoint].has_free_slot() {
            self.skip(ticket, Count::SkippedAtLimit);
            return Admission::Never;
        }

        bound.input += u64::from(ticket.calibration().overhead_tokens);
        let price = self.token_price(ticket.endpoint, &ticket.job);
        let reserved = price.map_or(Money::ZERO, |price| price.worst_case(bound));
        let rough = ticket.queued.scaled(1, (ticket.job.turns.len() - ticket.turn) as u64);
        if !self.reserve(ticket, reserved, rough) {
            return Admission::Wait;
        }
        ticket.queued -= rough;
        self.purse.unqueue(rough);
        self.outbox.has_news |= self.purse.has_news();

        if needs_slot {
            ticket.slot = self.queues[endpoint].occupy_free_slot();
        }
        let sampled = self.records.spans.draw_ordinary(now);
        let (sent, send_lag) = (self.clock.to_run(now), now - due);
        let flight = Flight { started: now, sent, send_lag, reserved, bound, sampled };
        ticket.flight = Some(flight);
        self.in_flight += 1;
        self.clearance(ticket, flight)
    }

    /// Sets the worst case aside, or notes that the ticket is waiting for that much.
    fn reserve(&mut self, ticket: &mut Ticket, worst_case: Money, rough: Money) -> bool {
        let funded =
            self.purse.reserve(worst_case, if rough > Money::ZERO { rough } else { worst_case });
        let starved = if funded { Money::ZERO } else { worst_case };
        self.outbox.has_news |= starved > ticket.starved;
        self.purse.restate_wait(std::mem::replace(&mut ticket.starved, starved), starved);
        funded
    }

    fn clearance(
        &self,
        ticket: &Ticket,
        Flight { reserved, bound, sampled, .. }: Flight,
    ) -> Admission {
        let max_text_events = match self.plan.endpoints[ticket.endpoint as usize].api {
            _ if self.purse.is_capped() && reserved > Money::ZERO => bound.output,
            // An application may have no output limit at all.
            Api::Custom => MAX_TEXT_EVENTS_WITHOUT_A_LIMIT,
            _ => 2 * bound.output + 16,
        };
        Admission::Send { max_text_events, sampled }
    }

    /// Ends the flight and pays for it. Gives its cost, and whether that was a guess.
    fn land(
        &mut self,
        ticket: &mut Ticket,
        flight: Flight,
        reply: &Reply,
    ) -> (Option<Money>, bool) {
        self.in_flight -= 1;
        if ticket.standing.limits_in_flight {
            self.release_slot(ticket, Micros::ZERO);
        }
        let Some(price) = self.token_price(ticket.endpoint, &ticket.job) else {
            return (None, false);
        };
        let billed = credible_usage(reply).map(|usage| price.cost(&usage));
        // A broken stream's usage may be from its start, so only a proper end settles below the worst case.
        let (cost, guessed) = match billed {
            _ if reply.is_free() => (Money::ZERO, false),
            Some(cost) if succeeded(reply) && reply.usage.is_some_and(|usage| usage.input > 0) => {
                (cost, false)
            }
            _ => (flight.reserved.max(billed.unwrap_or_default()), true),
        };
        self.purse.settle(flight.reserved, cost);
        (Some(cost), guessed)
    }

    /// Asks to send the turn in flight once more, as it met a closed connection. It keeps its first
    /// start, and the first attempt is paid in full. After `Never`, finish it with its first reply.
    pub fn admit_resend(&mut self, now: Micros, ticket: &mut Ticket) -> Admission {
        let Some(flight) = ticket
            .flight
            .filter(|flight| !self.overrun && now - flight.started < PATIENCE_FOR_MONEY)
        else {
            return Admission::Never;
        };
        if now >= self.lease_end || !self.reserve(ticket, flight.reserved, Money::ZERO) {
            return Admission::Wait;
        }
        self.purse.settle(flight.reserved, flight.reserved);
        let tally = self.recorder.tally(self.clock.to_run(now), ticket);
        tally.add(Count::Resent, 1);
        tally.add(Count::CostPicodollars, flight.reserved.0);
        tally.add(Count::ChargedInFull, (flight.reserved > Money::ZERO).into());
        self.clearance(ticket, flight)
    }

    /// Records the turn in flight. Gives whether the session has another turn to send.
    pub fn finish(&mut self, now: Micros, ticket: &mut Ticket, observation: &Observation) -> bool {
        let Some(flight) = ticket.flight else { return false };
        self.refresh(ticket);
        let reply = &observation.reply;
        let (cost, guessed) = self.land(ticket, flight, reply);
        let ended = Ended {
            ticket,
            request: &self.plan.requests[ticket.job.request_type as usize],
            observation,
            figures: Figures::of(observation),
            sent: flight.sent,
            send_lag: flight.send_lag,
            cost,
        };
        let good = ended.is_good(Micros::ZERO);
        let was_cut = reply.failure().is_some_and(|failure| failure.kind == ErrorKind::Overrun);
        let extra_tokens =
            ended.figures.usage.output.saturating_sub(flight.bound.output).max(was_cut.into());
        let mut extra_cost = cost.unwrap_or_default() - flight.reserved;
        if let Some(price) = self.token_price(ticket.endpoint, &ticket.job).filter(|_| was_cut) {
            extra_cost =
                extra_cost.max(price.worst_case(TokenBound { input: 0, output: extra_tokens }));
        }
        self.records.add(now, &ended, good);
        let tally = self.recorder.record(&ended, good);
        tally.add(Count::CostPicodollars, cost.unwrap_or_default().0);
        tally.add(Count::ChargedInFull, guessed.into());
        tally.add(Count::OverrunTokens, extra_tokens);
        tally.add(Count::OverrunPicodollars, extra_cost.0);

        // The probe exists to find such a server, and the coordinator decides what follows it.
        let is_probe = matches!(ticket.orders().step.purpose, common::Purpose::Probe { .. });
        if extra_cost > Money::ZERO && self.purse.is_capped() && !is_probe {
            (self.overrun, self.outbox.has_news) = (true, true);
        }
        ticket.flight = None;
        self.end_turn(ticket);
        let Some(next) = ticket.job.turns.get(ticket.turn).filter(|_| succeeded(reply)) else {
            return false;
        };
        ticket.due = self.offset(&ticket.standing, now) + Micros(next.think_us);
        true
    }

    fn skip(&mut self, ticket: &mut Ticket, why: Count) {
        self.recorder.skip(ticket, why);
        self.records.add_skipped(ticket);
        self.end_turn(ticket);
    }

    fn end_turn(&mut self, ticket: &mut Ticket) {
        let warming_up = ticket.is_closed_loop()
            && ticket.orders().step.shape.stages[ticket.cell().stage as usize].warmup;
        self.stop_holding(ticket, 1, warming_up);
        ticket.turn += 1;
    }

    /// `uncounted` hands the requests back to the step's total, for the coordinator to deal anew.
    fn stop_holding(&mut self, ticket: &mut Ticket, requests: u64, uncounted: bool) {
        let cell = ticket.standing.held_as(ticket.endpoint, &ticket.job);
        let was_counted = ticket.is_closed_loop() || ticket.orders().step.is_measured(cell.stage);
        if let Some(queue) = self.refresh(ticket).filter(|_| uncounted && was_counted) {
            queue.uncounted += requests;
        }
        if let Some(held) = self.holding.get_mut(&cell) {
            *held -= requests;
            if *held == 0 {
                self.holding.remove(&cell);
                self.outbox.has_news |= self.holding.is_empty();
            }
        }
    }

    fn release_slot(&mut self, ticket: &mut Ticket, ready: Micros) {
        if let (Some(slot), Some(queue)) = (ticket.slot.take(), self.refresh(ticket)) {
            queue.release(ticket.core, slot, &ticket.orders().step.shape, ready);
        }
    }

    /// Ends a ticket in any state. A request still in flight counts as cancelled.
    pub fn close(&mut self, now: Micros, ticket: Ticket) {
        let closed_loop = ticket.is_closed_loop();
        self.retire(now, ticket);
        if closed_loop {
            self.shed(now);
        }
    }

    pub(super) fn retire(&mut self, now: Micros, mut ticket: Ticket) {
        if let Some(flight) = ticket.flight {
            let reply =
                Reply { ending: Ending::Cancelled, end: now - flight.started, ..Reply::default() };
            self.recorder.tally(self.clock.to_run(now), &ticket).add(Count::Aborted, 1);
            self.finish(now, &mut ticket, &Observation { reply, ..Observation::default() });
        }
        self.refresh(&mut ticket);
        if self.is_missed(now, &ticket) {
            self.skip(&mut ticket, Count::SkippedInOutage);
        }
        let unsent = (ticket.job.turns.len() - ticket.turn) as u64;
        if unsent > 0 {
            self.stop_holding(&mut ticket, unsent, true);
        }
        self.purse.unqueue(ticket.queued);
        self.purse.restate_wait(ticket.starved, Money::ZERO);
        let ready = self.offset(&ticket.standing, now) + Micros(ticket.job.think_us);
        self.release_slot(&mut ticket, ready);
    }
}

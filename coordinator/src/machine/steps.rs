//! One step from its start to its end: dealing it, paying for it, and seeing that it is over.

use common::{Metric, Micros, Money, Purpose, Span, Step, StepClock, StepLog, StopReason};

use super::budget::committed;
use super::director::{self, Next};
use super::feed::{Feed, HORIZON, Table};
use super::member::SILENCE;
use super::{Machine, TICK};

/// How long a step's end waits for a lost worker to bring its results back.
const LOST_WORKER_GRACE: Micros = Micros::from_secs(5);

const SLOW_PROBE: Micros = Micros::from_secs(15);

impl Machine {
    /// A wrong port can accept a request and never answer, but so can a server that is loading its model.
    pub(super) fn remark_on_a_slow_probe(&mut self, now: Micros) {
        let Some(StepLog { step, clock, ended: None, .. }) = self.log.steps.last() else { return };
        let since_last_turn = Span { from: self.last_turn, until: now };
        if matches!(step.purpose, Purpose::Probe { .. })
            && since_last_turn.contains(clock.start + SLOW_PROBE)
        {
            let timeout = self.spec.plan.load.timeouts.total;
            self.note(
                now,
                format!("no answer to the probe in {SLOW_PROBE}; it waits for up to {timeout}"),
            );
        }
    }

    /// How long workers need to get their first jobs and money, so that all start together.
    pub(super) fn lead(&self, step: &Step) -> Micros {
        let round_trips = self
            .members
            .iter()
            .filter(|member| member.takes_work())
            .filter_map(|member| member.round_trip);
        let exchanges =
            round_trips.max().unwrap_or_default().times(3).min(Micros::from_millis(900));
        if step.is_load() { Micros::from_millis(50) + exchanges } else { Micros::ZERO }
    }

    pub(super) fn take_next_step(&mut self, now: Micros) {
        let step = match director::next(&self.spec, &mut self.log, &self.cells) {
            Next::Stop(stop) => return self.stop(now, stop.reason, stop.detail),
            Next::Step(step) => step,
        };
        self.feeds = Feed::all_of(&step, &[], &self.spec.plan, &self.log.regions, &self.workload);
        self.stop_watch = Default::default();
        self.members.iter_mut().for_each(|member| member.appetites.clear());
        let clock = StepClock { start: now + self.lead(&step), ..StepClock::default() };
        self.log.steps.push(StepLog { step, clock, feeds: Vec::new(), ended: None, trial: None });
        self.orders_changed();
    }

    /// Sends nothing more in the current step. What is in flight drains.
    pub(super) fn stop_step(&mut self, now: Micros) {
        if let Some(logged) = self
            .log
            .steps
            .last_mut()
            .filter(|logged| logged.ended.is_none() && logged.clock.stopped_at.is_none())
        {
            logged.clock.stopped_at = Some(now);
            self.orders_changed();
        }
    }

    pub(super) fn step_is_over(&mut self, now: Micros) -> bool {
        let Some(StepLog { step, clock, ended: None, .. }) = self.log.steps.last() else {
            return false;
        };
        let out_of_time = step.shape.is_closed_loop() && clock.offset(now) >= step.shape.duration();
        let all_dealt = self.gathering_since.is_none()
            && (out_of_time || self.feeds.iter_mut().all(|feed| feed.is_dry(step)));
        let awaited = |member: &super::member::Member| {
            let may_return = !self.abort && now - member.heard < SILENCE + LOST_WORKER_GRACE;
            (member.is_present() || may_return) && member.has_open_requests(step.id)
        };
        (all_dealt || clock.stopped_at.is_some()) && !self.members.iter().any(awaited)
    }

    pub(super) fn deal(&mut self, now: Micros) {
        let Some(StepLog { step, clock, ended: None, .. }) = self.log.steps.last() else { return };
        let paused = self.gathering_since.is_some();
        let offering = !paused && clock.stopped_at.is_none();
        let in_time = !step.shape.is_closed_loop() || clock.offset(now) < step.shape.duration();
        let mut table =
            Table { now, step, clock, members: &mut self.members, missed: &mut self.missed };
        let (mut ran_out_at, mut failure, mut short_of_users) = (None, None, false);
        for feed in &mut self.feeds {
            if let Some(slots) = &mut feed.slots {
                slots.update(now, if offering { &feed.regions } else { &[] }, table.members);
            }
            if offering && in_time {
                failure = failure.or(feed.deal(&mut table).err());
                ran_out_at = ran_out_at.into_iter().chain(feed.ran_out_at(&table)).min();
                short_of_users |= step.is_load()
                    && feed.slots.as_ref().is_some_and(|slots| slots.has_orphans())
                    && !feed.is_dry(step);
            }
        }
        let grace = self.spec.plan.stop_rules.no_workers_grace;
        let hopeless = step.shape.duration() == Micros::NEVER
            || !self.members.iter().any(|member| member.has_share());
        let abandoned = self.feeds.iter_mut().any(|feed| {
            feed.unserved_since.is_some_and(|since| now - since > grace) && !feed.is_dry(step)
        });

        if ran_out_at.is_some() && clock.steady_until.is_none() {
            self.log
                .steps
                .last_mut()
                .into_iter()
                .for_each(|logged| logged.clock.steady_until = ran_out_at);
            self.orders_changed();
        }
        if short_of_users {
            self.note_outage(Span { from: now, until: now + TICK });
        }
        if let Some(error) = failure {
            self.stop(now, StopReason::Setup, error.to_string());
        } else if offering && abandoned && hopeless {
            self.stop(
                now,
                StopReason::NoWorkers,
                format!("the load has had no worker for {grace}"),
            );
        }
    }

    /// Charges for time, and shares out the money for tokens.
    pub(super) fn fund(&mut self, now: Micros) {
        let spec = self.spec.clone();
        let cost = |log: &common::RunLog, time| spec.plan.cost_of_time(&log.regions, time);
        let Some(StepLog { clock, ended: None, .. }) = self.log.steps.last() else { return };
        self.log.time_cost +=
            cost(&self.log, clock.unpaused(Span { from: self.last_turn, until: now }));
        let Some(cap) = self.log.cap else { return };

        let mut for_draining = Money::ZERO;
        if cost(&self.log, Micros::SECOND) > Money::ZERO {
            let replies = self
                .cells
                .values()
                .filter_map(|totals| totals.tally.latencies[Metric::E2e].exact());
            let longest = replies.map(|exact| exact.max).max().unwrap_or_default();
            for_draining = cost(
                &self.log,
                proto::LEASE + longest.times(2).max(HORIZON).min(spec.plan.load.timeouts.total),
            );
        }
        let used = committed(&self.members) + self.log.time_cost;
        let out_of_time = for_draining > Money::ZERO && used + for_draining > cap;
        if !self.budget.fund(now, cap - self.log.time_cost - for_draining, &mut self.members)
            || out_of_time
        {
            let needs = if out_of_time {
                "the time to drain"
            } else {
                "the worst case of every request in flight"
            };
            let detail = format!("what is left of the {cap} cap does not cover {needs}");
            self.stop(now, StopReason::SpendCap, detail);
        }
        // The drain is taking longer than was set aside for it.
        if out_of_time && used + cost(&self.log, Micros::SECOND) > cap {
            self.abort(now);
        }
    }
}

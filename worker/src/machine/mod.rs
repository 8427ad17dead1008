//! A worker's part in one run, as a state machine: messages and times in, decisions and frames out.
//!
//! Every `now` is on the worker's own monotonic clock. A sender calls `claim`, then `admit` and
//! `finish` for each turn, then `close`.

mod admission;
mod clock;
mod figures;
mod outbox;
mod purse;
mod queue;
mod recorder;
mod records;
mod ticket;

use std::collections::BTreeMap;
use std::sync::Arc;

use common::plan::Plan;
use common::{Cell, Health, Micros, Money};
use proto::{Frame, Holding, Job, LEASE, Lease, Orders};

pub use self::admission::Admission;
pub use self::figures::{Observation, credible_usage, succeeded};
pub use self::ticket::Ticket;
use self::{clock::RunClock, outbox::Outbox, purse::Purse, queue::Claim, queue::Queue};
use self::{recorder::Recorder, records::Records, ticket::Standing};

pub struct Machine {
    plan: Arc<Plan>,
    region: String,
    cores: usize,
    clock: RunClock,
    lease_mark: u64,
    lease_end: Micros,
    standing: Option<Arc<Standing>>,
    /// One for each endpoint, in the current step.
    queues: Vec<Queue>,
    /// Requests taken that have no outcome yet.
    holding: BTreeMap<Cell, u64>,
    in_flight: u32,
    purse: Purse,
    recorder: Recorder,
    records: Records,
    health: Option<Health>,
    outbox: Outbox,
    leaving: bool,
    aborted: bool,
    /// A server billed past the worst case, so no reservation can be trusted.
    overrun: bool,
}

impl Machine {
    pub fn new(plan: Arc<Plan>, region: String, cores: usize) -> Self {
        let mut records = Records::default();
        records.event_times = plan.event_times;
        Self {
            purse: Purse::new(plan.max_spend.is_some()),
            plan,
            region,
            cores,
            clock: RunClock::default(),
            lease_mark: 0,
            lease_end: Micros::ZERO,
            standing: None,
            queues: Vec::new(),
            holding: BTreeMap::new(),
            in_flight: 0,
            recorder: Recorder::default(),
            records,
            health: None,
            outbox: Outbox::default(),
            leaving: false,
            aborted: false,
            overrun: false,
        }
    }

    pub fn lease_mark(&self) -> u64 {
        self.lease_mark
    }

    /// Whether requests in flight are to be cancelled.
    pub fn is_aborted(&self) -> bool {
        self.aborted
    }

    pub fn is_starved(&self) -> bool {
        self.purse.is_starved()
    }

    pub fn is_idle(&self) -> bool {
        self.holding.is_empty()
    }

    /// There is a new link, so the unacknowledged frames go out again.
    pub fn relink(&mut self) {
        self.outbox.relink();
    }

    pub fn note_health(&mut self, health: &Health) {
        self.health.get_or_insert_default().merge(health);
    }

    /// Finishes the arrivals already dealt, gives up the users, and takes nothing new.
    pub fn leave(&mut self, now: Micros) {
        (self.leaving, self.outbox.has_news) = (true, true);
        self.shed(now);
    }

    pub fn take_lease(&mut self, now: Micros, lease: Lease) -> serde_json::Result<()> {
        if lease.number <= self.lease_mark {
            return Ok(());
        }
        let orders: Option<Orders> =
            lease.orders_json.as_deref().map(serde_json::from_str).transpose()?;
        self.clock.observe(now, &lease, self.holding.is_empty());
        self.outbox.acknowledge(lease.frame_mark);
        self.purse.grant(Money(lease.granted), Money(lease.keep));
        // The coordinator starts nothing until it sees that leases get through.
        self.outbox.has_news |= self.lease_mark == 0;
        self.lease_mark = lease.number;
        self.lease_end = Micros(lease.echo_us) + LEASE;
        self.aborted = lease.abort;
        self.records.one_in = lease.record_one_in;
        self.records.spans.per_s = lease.spans_per_s;
        if let Some(orders) = orders {
            self.take_orders(now, orders);
        }
        if let Some(standing) = self.standing.clone() {
            let offset = self.offset(&standing, now);
            for deal in lease.deals {
                for job in &deal.jobs {
                    *self.holding.entry(standing.held_as(deal.endpoint, job)).or_default() +=
                        job.turns.len() as u64;
                    self.purse.queue(self.rough_worst_case(&standing, deal.endpoint, job));
                }
                self.queues[deal.endpoint as usize].take(deal, &standing.orders.step.shape, offset);
            }
        }
        self.shed(now);
        self.outbox.has_news |= self.purse.has_news();
        Ok(())
    }

    fn take_orders(&mut self, now: Micros, orders: Orders) {
        if self.standing.as_ref().is_none_or(|old| old.orders.step.id != orders.step.id) {
            self.close_queued(now, |queue| queue.clear());
            self.queues = self
                .plan
                .endpoints
                .iter()
                .map(|_| Queue::new(&orders.step.shape, self.cores))
                .collect();
        }
        self.standing = Some(Arc::new(Standing::new(orders)));
        self.outbox.has_news = true;
    }

    /// Gives up the jobs that will never be sent from here.
    fn shed(&mut self, now: Micros) {
        let Some(standing) = &self.standing else { return };
        let Orders { step, clock, .. } = &standing.orders;
        let users_are_done = self.leaving || self.offset(standing, now) >= standing.duration;
        if clock.stopped_at.is_some() || (step.shape.is_closed_loop() && users_are_done) {
            self.close_queued(now, |queue| queue.clear());
        } else {
            self.close_queued(now, |queue| queue.surplus().map(Vec::from).unwrap_or_default());
        }
    }

    fn close_queued(&mut self, now: Micros, take_out: impl Fn(&mut Queue) -> Vec<Job>) {
        let Some(standing) = self.standing.clone() else { return };
        for endpoint in 0..self.queues.len() {
            for job in take_out(&mut self.queues[endpoint]) {
                let claim = Claim { due: Micros(job.due_us()), job, slot: None };
                let ticket = self.ticket(&standing, 0, endpoint, claim);
                self.retire(now, ticket);
            }
        }
    }

    fn offset(&self, standing: &Standing, now: Micros) -> Micros {
        standing.orders.clock.offset(self.clock.to_run(now))
    }

    fn ticket(
        &self,
        standing: &Arc<Standing>,
        core: usize,
        endpoint: usize,
        claim: Claim,
    ) -> Ticket {
        let (Claim { job, due, slot }, endpoint) = (claim, endpoint as u32);
        let queued = self.rough_worst_case(standing, endpoint, &job);
        let standing = standing.clone();
        Ticket {
            job,
            endpoint,
            turn: 0,
            standing,
            core,
            due,
            slot,
            queued,
            starved: Money::ZERO,
            flight: None,
        }
    }

    /// Whether a closed loop's users may start requests now.
    fn users_may_start(&self, standing: &Standing, now: Micros) -> bool {
        let (clock, run_time) = (&standing.orders.clock, self.clock.to_run(now));
        let paused =
            run_time < clock.start || clock.pauses.iter().any(|pause| pause.contains(run_time));
        now < self.lease_end && !paused && !self.overrun
    }

    pub fn claim(&mut self, core: usize, now: Micros) -> Option<Ticket> {
        let standing = &self.standing.clone()?;
        let shape = &standing.orders.step.shape;
        if shape.is_closed_loop() && !self.users_may_start(standing, now) {
            return None;
        }
        let offset = self.offset(standing, now);
        // Earliest first, so that one endpoint cannot crowd out another.
        loop {
            let next_claims = self.queues.iter().enumerate();
            let (_, endpoint) = next_claims
                .filter_map(|(endpoint, queue)| Some((queue.next_claim(core)?, endpoint)))
                .min()
                .filter(|&(next, _)| next <= offset)?;
            if let Some(claim) = self.queues[endpoint].claim(core, shape, offset) {
                let ticket = self.ticket(standing, core, endpoint, claim);
                if !self.is_missed(now, &ticket) {
                    return Some(ticket);
                }
                // A worker that is behind must not spend its time on prompts that it will never send.
                self.retire(now, ticket);
            }
        }
    }

    /// When `claim` is next worth calling, unless a lease comes or a ticket closes first.
    pub fn next_claim_at(&self, core: usize, now: Micros) -> Micros {
        let next = self.queues.iter().filter_map(|queue| queue.next_claim(core)).min();
        let (Some(standing), Some(next)) = (&self.standing, next) else { return Micros::NEVER };
        let Orders { step, clock, .. } = &standing.orders;
        if step.shape.is_closed_loop() && (now >= self.lease_end || self.overrun) {
            return Micros::NEVER;
        }
        self.clock.to_local(clock.run_time(next.max(self.offset(standing, now))))
    }

    /// When `next_frame` is next worth calling.
    pub fn next_frame_at(&mut self) -> Micros {
        self.outbox.has_news |=
            self.records.is_large() || self.queues.iter().any(|queue| queue.has_news);
        self.outbox.next_frame_at()
    }

    /// The next frame for the current link to carry.
    pub fn next_frame(&mut self, now: Micros) -> Option<Frame> {
        if self.next_frame_at() <= now {
            self.shed(now);
            let frame = self.compose_frame(now);
            // Just past each whole second of run time, so that a frame seldom spans two.
            let next_second =
                Micros::from_secs(self.clock.to_run(now).whole_secs() + 1) + Micros::from_millis(1);
            self.outbox.number(now, self.clock.to_local(next_second), frame);
        }
        self.outbox.next_to_carry(now)
    }

    fn compose_frame(&mut self, now: Micros) -> Frame {
        let step = self.standing.as_ref().map(|standing| &standing.orders.step);
        let offset =
            self.standing.as_ref().map_or(Micros::ZERO, |standing| self.offset(standing, now));
        let holding = self.holding.iter().map(|(&cell, &requests)| {
            let users_step =
                step.filter(|step| step.id == cell.step && step.shape.is_closed_loop());
            let stage =
                users_step.map_or(cell.stage, |step| proto::stage_if_lost(step, None, offset));
            Holding { cell: Some(Cell { stage, ..cell }.into()), requests }
        });
        let mut frame = Frame {
            lease_mark: self.lease_mark,
            results: Some((&self.recorder.take()).into()),
            purse: Some(self.purse.report()),
            holding: holding.collect(),
            step: step.map(|step| step.id),
            appetites: (0..)
                .zip(&mut self.queues)
                .map(|(endpoint, queue)| queue.report(endpoint, offset))
                .collect(),
            in_flight: self.in_flight,
            health_json: self.health.take().and_then(|health| serde_json::to_string(&health).ok()),
            leaving: self.leaving,
            ..Frame::default()
        };
        self.records.move_into(&mut frame);
        frame
    }
}

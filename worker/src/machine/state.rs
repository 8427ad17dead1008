//! What the machine holds.

use std::collections::BTreeMap;
use std::sync::Arc;

use common::plan::Plan;
use common::{Cell, EndpointId, Health, Micros, Money, Price, TokenBound, TokenPrice};
use proto::Job;

use super::budget::Budget;
use super::clock::RunClock;
use super::job::Claimed;
use super::outbox::Outbox;
use super::queue::{Claim, Queue};
use super::recorder::Recorder;
use super::records::Records;
use super::step::CurrentStep;

/// A generous guess at the bytes of one token of a reply, as it goes back in the next turn.
const BYTES_PER_REPLY_TOKEN: u64 = 6;

pub struct Machine {
    pub(super) plan: Arc<Plan>,
    pub(super) region: String,
    pub(super) cores: usize,
    pub(super) clock: RunClock,
    pub(super) acked_lease: u64,
    pub(super) lease_end: Micros,
    pub(super) current: Option<Arc<CurrentStep>>,
    /// One for each endpoint, in the current step.
    pub(super) queues: Vec<Queue>,
    /// Requests that are queued or in flight.
    pub(super) pending: BTreeMap<Cell, u64>,
    pub(super) in_flight: u32,
    pub(super) budget: Budget,
    pub(super) recorder: Recorder,
    pub(super) records: Records,
    pub(super) health: Option<Health>,
    pub(super) outbox: Outbox,
    pub(super) leaving: bool,
    pub(super) aborted: bool,
    /// A server billed past the worst case, so no reservation can be trusted.
    pub(super) overrun: bool,
}

impl Machine {
    pub fn new(plan: Arc<Plan>, region: String, cores: usize) -> Self {
        let mut records = Records::default();
        records.event_times = plan.event_times;
        Self {
            budget: Budget::new(plan.max_spend.is_some()),
            plan,
            region,
            cores,
            clock: RunClock::default(),
            acked_lease: 0,
            lease_end: Micros::ZERO,
            current: None,
            queues: Vec::new(),
            pending: BTreeMap::new(),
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

    pub fn acked_lease(&self) -> u64 {
        self.acked_lease
    }

    /// Whether requests in flight are to be cancelled.
    pub fn is_aborted(&self) -> bool {
        self.aborted
    }

    /// Whether a request is waiting for money.
    pub fn is_blocked(&self) -> bool {
        self.budget.is_blocked()
    }

    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    pub(super) fn offset(&self, current: &CurrentStep, now: Micros) -> Micros {
        current.clock().offset(self.clock.to_run(now))
    }

    pub(super) fn token_price(&self, endpoint: EndpointId, job: &Job) -> Option<&TokenPrice> {
        self.plan.price(endpoint, &self.region, job.request_type_id()).and_then(Price::of_tokens)
    }

    /// Sizes the worker's grant before any body exists. It is no limit: `admit` is.
    pub(super) fn rough_worst_case(
        &self,
        current: &CurrentStep,
        endpoint: EndpointId,
        job: &Job,
    ) -> Money {
        let Some(price) = self.token_price(endpoint, job).filter(|_| self.budget.is_capped())
        else {
            return Money::ZERO;
        };
        let request = &self.plan.requests[job.request_type_id()];
        let mut input = u64::from(current.calibration(endpoint).overhead_tokens);
        let turns = job.turns.iter().map(|turn| {
            let output = u64::from(turn.output_tokens);
            input += proto::rough_bytes(request, turn);
            let worst_case = price.worst_case(TokenBound { input, output });
            input += output * BYTES_PER_REPLY_TOKEN;
            worst_case
        });
        turns.sum()
    }

    pub(super) fn claimed(
        &self,
        current: &Arc<CurrentStep>,
        core: usize,
        endpoint: EndpointId,
        claim: Claim,
    ) -> Claimed {
        let Claim { job, due, slot } = claim;
        let queued = self.rough_worst_case(current, endpoint, &job);
        Claimed {
            job,
            endpoint,
            turn: 0,
            current: current.clone(),
            core,
            due,
            slot,
            queued,
            blocked: Money::ZERO,
        }
    }

    /// Gives the job the step's latest clock and calibrations, and finds its queue.
    /// `None` if its step is over.
    pub(super) fn refresh(&mut self, claimed: &mut Claimed) -> Option<&mut Queue> {
        let current =
            self.current.as_ref().filter(|current| current.step().id == claimed.step().id)?;
        if !Arc::ptr_eq(current, &claimed.current) {
            claimed.current = current.clone();
        }
        self.queues.get_mut(claimed.endpoint.index())
    }
}

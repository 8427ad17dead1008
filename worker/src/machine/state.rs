//! What the machine holds.

use std::collections::BTreeMap;
use std::sync::Arc;

use common::cache::Ledger;
use common::plan::Plan;
use common::{Cell, EndpointId, Health, Micros, Money};
use proto::Job;

use super::backoff::Backoffs;
use super::budget::Budget;
use super::clock::RunClock;
use super::job::Claimed;
use super::outbox::Outbox;
use super::pricing::Pricing;
use super::queue::{Queue, Queued};
use super::quota::Quotas;
use super::ready::{Primings, Ready};
use super::recorder::Recorder;
use super::records::Records;
use super::step::CurrentStep;
use super::tree::Trees;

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
    pub(super) trees: Trees,
    pub(super) ready: Ready,
    pub(super) primings: Primings,
    /// Requests that are queued or in flight.
    pub(super) pending: BTreeMap<Cell, u64>,
    pub(super) in_flight: u32,
    pub(super) backoffs: Backoffs,
    /// In run time: the end of the latest wait that a server has asked for.
    pub(super) retry_at: Micros,
    pub(super) pricing: Pricing,
    pub(super) budget: Budget,
    pub(super) quotas: Quotas,
    pub(super) caches: BTreeMap<EndpointId, Ledger>,
    pub(super) recorder: Recorder,
    pub(super) records: Records,
    pub(super) health: Option<Health>,
    pub(super) outbox: Outbox,
    pub(super) leaving: bool,
    pub(super) aborted: bool,
    /// A server billed past the worst case, or without a rate, so no reservation can be trusted.
    pub(super) overrun: bool,
}

impl Machine {
    pub fn new(plan: Arc<Plan>, region: &str, cores: usize) -> Self {
        let mut records = Records::default();
        records.event_times = plan.event_times;
        Self {
            budget: Budget::new(plan.max_spend.is_some()),
            pricing: Pricing::new(&plan, region),
            backoffs: Backoffs::default(),
            retry_at: Micros::ZERO,
            quotas: Quotas::default(),
            caches: BTreeMap::new(),
            plan,
            region: region.into(),
            cores,
            clock: RunClock::default(),
            acked_lease: 0,
            lease_end: Micros::ZERO,
            current: None,
            queues: Vec::new(),
            trees: Trees::default(),
            ready: Ready::new(cores),
            primings: Primings::default(),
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

    /// Adds the job's worst case to the money that the worker asks for. `admit` enforces the cap.
    pub(super) fn queued(
        &mut self,
        current: &CurrentStep,
        endpoint: EndpointId,
        job: Job,
    ) -> Queued {
        let mut worst_case = Money::ZERO;
        if self.budget.is_capped() {
            let key = (current.step().variant, endpoint, job.request_type_id());
            let observed =
                self.pricing.observed(key, current.calibration(endpoint).tokens_per_word);
            let tariff = self.pricing.tariff(key);
            let sizes = proto::sizes(&job.turns, |asked| tariff.output_limit(asked));
            let sent = sizes.iter().enumerate().filter(|&(turn, _)| job.sends(turn));
            worst_case = sent.map(|(_, size)| tariff.quote(size, observed).worst_case).sum();
            self.budget.queue(worst_case);
        }
        Queued { job, worst_case }
    }

    /// `None` if that step is over.
    pub(super) fn queue_of(
        &mut self,
        current: &CurrentStep,
        endpoint: EndpointId,
    ) -> Option<&mut Queue> {
        self.current.as_ref().filter(|latest| latest.step().id == current.step().id)?;
        self.queues.get_mut(endpoint.index())
    }

    /// Gives the turn the step's latest clock and calibrations, and finds its queue.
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

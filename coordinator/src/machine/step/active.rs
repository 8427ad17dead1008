//! One step from its start to its end.

use common::plan::Plan;
use common::{
    Cell, EndpointId, Lane, Micros, Purpose, RegionId, RunLog, Span, StepId, StepLog, Stop,
    StopReason,
};
use proto::Frame;
use workload::Workload;

use super::dispatcher::{Dispatcher, Round};
use super::stop_rules::StopRules;
use super::watch::Watch;
use crate::machine::cluster::{Cluster, Member, Members, SILENCE, Undelivered};
use crate::machine::ledger::Ledger;

/// The machine is advanced at least this often.
pub const TICK: Micros = Micros::from_millis(100);
/// How long a step's end waits for a lost worker to bring its results back.
const LOST_WORKER_GRACE: Micros = Micros::from_secs(5);
const SLOW_PROBE: Micros = Micros::from_secs(15);

pub struct ActiveStep {
    pub id: StepId,
    pub stop_rules: StopRules,
    pub watch: Watch,
    dispatchers: Vec<Dispatcher>,
    span: tracing::Span,
}

impl ActiveStep {
    /// Builds the log's last step, carrying on from its recorded progress.
    pub fn of_last(plan: &Plan, log: &RunLog, workload: &Workload) -> Option<Self> {
        let logged = log.steps.last()?;
        let step = &logged.step;
        let span = tracing::debug_span!(parent: None, "step", id = step.id.0, purpose = ?step.purpose, input_tokens = step.input_tokens);
        tracing::debug!(parent: &span, start = %logged.clock.start, lanes = step.lanes.len(), "the step begins");
        let plan = plan.of(&logged.step);
        let dispatchers = Dispatcher::all_of(logged, plan, &log.regions, workload);
        Some(Self {
            id: step.id,
            stop_rules: StopRules::new(plan),
            watch: Watch::default(),
            dispatchers,
            span,
        })
    }

    pub fn span(&self) -> &tracing::Span {
        &self.span
    }

    /// The offset at which the next unassigned arrival is due.
    pub fn next_due(&mut self) -> Option<Micros> {
        self.dispatchers.iter_mut().filter_map(Dispatcher::next_due).min()
    }

    fn dispatcher(&mut self, lane: Lane) -> Option<&mut Dispatcher> {
        self.dispatchers.iter_mut().find(|dispatcher| dispatcher.serves(lane))
    }

    /// These requests were assigned but will not be sent, so others are assigned in their place.
    pub fn uncount(&mut self, lane: Lane, requests: u64) {
        self.dispatcher(lane).into_iter().for_each(|dispatcher| dispatcher.uncount(requests));
    }

    /// Takes back work that never reached a worker in this region.
    pub fn take_back(&mut self, region: RegionId, undelivered: &Undelivered, log: &RunLog) {
        let step = &log.steps[self.id].step;
        for &(cell, requests) in &undelivered.requests {
            if cell.step == step.id && (step.shape.is_closed_loop() || step.is_measured(cell.stage))
            {
                self.uncount(cell.lane, requests);
            }
        }
        // Jobs are taken back only for the current step. A lost worker may return those of an old
        // one.
        if undelivered.requests.iter().all(|(cell, _)| cell.step == step.id) {
            for jobs in &undelivered.jobs {
                let dispatcher = self.dispatcher(Lane { endpoint: jobs.endpoint, region });
                dispatcher.into_iter().for_each(|dispatcher| dispatcher.take_back(jobs.indexes()));
            }
        }
    }

    /// Before a paused schedule goes on: the jobs that came back unsent will go first.
    pub fn rewind(&mut self, workload: &Workload, ledger: &mut Ledger) {
        let StepLog { step, clock, .. } = &mut ledger.log.steps[self.id];
        for dispatcher in &mut self.dispatchers {
            if dispatcher.rewind(workload, step) {
                clock.steady_until = None;
            }
        }
    }

    /// Learns from a new frame what the member needs, and what it has handed back.
    pub fn take_demands(&mut self, member: &mut Member, frame: &Frame, is_offering: bool) {
        member.demands.clear();
        let Some(region) = member.region.filter(|_| frame.step == Some(self.id.0)) else { return };
        for demand in &frame.demands {
            let endpoint = EndpointId(demand.endpoint);
            let Some(dispatcher) = self.dispatcher(Lane { endpoint, region }) else { continue };
            if !is_offering || dispatcher.can_replace_unsent() {
                dispatcher.uncount(demand.uncounted);
            }
            if !is_offering {
                dispatcher.take_back(demand.unsent_jobs.iter().copied());
            }
            if let Some(slots) = &mut dispatcher.slots {
                slots.note_draining(member.id(), frame.acked_lease, &demand.draining_slots);
            }
            member.demands.insert(endpoint, demand.clone());
        }
    }

    /// Tells the user when a probe is slow. It is no error: the port may be wrong, but the server
    /// may only be loading its model.
    pub fn note_a_slow_probe(
        &self,
        now: Micros,
        last_tick: Micros,
        plan: &Plan,
        ledger: &mut Ledger,
    ) {
        let StepLog { step, clock, .. } = &ledger.log.steps[self.id];
        let is_probe = matches!(step.purpose, Purpose::Probe { .. });
        if is_probe && (Span { from: last_tick, until: now }).contains(clock.start + SLOW_PROBE) {
            let timeout = plan.load.timeouts.total;
            ledger.note(
                now,
                format!("no answer to the probe in {SLOW_PROBE}; it waits for up to {timeout}"),
            );
        }
    }

    /// Assigns slots and jobs. Gives the arrivals that found no worker, and any reason to stop the run.
    pub fn dispatch(
        &mut self,
        now: Micros,
        is_offering: bool,
        plan: &Plan,
        cluster: &mut Cluster,
        ledger: &mut Ledger,
    ) -> (Vec<(Cell, Micros)>, Option<Stop>) {
        let StepLog { step, clock, progress, .. } = &mut ledger.log.steps[self.id];
        let moved = std::mem::take(&mut cluster.moved);
        let in_time = !step.shape.is_closed_loop() || clock.offset(now) < step.shape.duration();
        let mut round =
            Round { now, step, clock, members: &mut cluster.members, skipped: Vec::new() };
        let (mut ran_out_at, mut failure, mut short_of_users) = (None, None, false);
        for dispatcher in &mut self.dispatchers {
            dispatcher.update_slots(&mut round, &moved, is_offering);
            if is_offering && in_time {
                failure = failure.or(dispatcher.dispatch(&mut round).err());
                ran_out_at = ran_out_at.into_iter().chain(dispatcher.ran_out_at(&round)).min();
                short_of_users |= step.is_load() && dispatcher.is_short_of_workers();
            }
        }
        let skipped = round.skipped;
        clock.steady_until = clock.steady_until.or(ran_out_at);
        *progress = self.dispatchers.iter().map(|dispatcher| dispatcher.progress.clone()).collect();

        let grace = plan.stop_rules.no_workers_grace;
        let cannot_finish = step.shape.duration() == Micros::NEVER
            || !cluster.members.iter().any(Member::has_share);
        let is_abandoned = is_offering
            && cannot_finish
            && self.dispatchers.iter_mut().any(|dispatcher| dispatcher.unserved_for(now) > grace);
        if short_of_users {
            ledger.note_outage(Span { from: now, until: now + TICK });
        }
        let stop = match failure {
            Some(error) => Some(Stop { reason: StopReason::Setup, detail: error.to_string() }),
            None => is_abandoned.then(|| Stop {
                reason: StopReason::NoWorkers,
                detail: format!("the load has had no worker for {grace}"),
            }),
        };
        (skipped, stop)
    }

    /// Whether it has nothing left to send, and nothing in flight.
    pub fn is_over(&mut self, now: Micros, ledger: &Ledger, members: &Members) -> bool {
        let StepLog { step, clock, .. } = &ledger.log.steps[self.id];
        let is_all_assigned = clock.stopped_at.is_some()
            || (step.shape.is_closed_loop() && clock.offset(now) >= step.shape.duration())
            || self.dispatchers.iter_mut().all(Dispatcher::is_exhausted);
        is_all_assigned && self.has_drained(now, members, false)
    }

    pub fn has_drained(&self, now: Micros, members: &Members, is_aborted: bool) -> bool {
        !members.iter().any(|member| {
            let may_return = !is_aborted && now - member.last_seen < SILENCE + LOST_WORKER_GRACE;
            (member.is_present() || may_return) && member.has_open_requests(self.id)
        })
    }

    pub fn end(self, now: Micros, ledger: &mut Ledger) {
        tracing::debug!(at = %now, "the step has ended");
        let logged = &mut ledger.log.steps[self.id];
        logged.progress =
            self.dispatchers.iter().map(|dispatcher| dispatcher.progress.clone()).collect();
        logged.ended = Some(now);
    }
}

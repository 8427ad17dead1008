//! A run, as a state machine: messages and times in, commits and messages out. Every `now` is run time.
//!
//! | part | owns |
//! |---|---|
//! | `Phase` | where the run is, and the step in progress |
//! | `Cluster` | the workers, their links and their leases |
//! | `Ledger` | the log, the merged results and whatever is not stored yet |
//! | `Escrow` | the spend cap |
//! | `planner` | nothing: it chooses the next step from the ledger |

mod cluster;
mod escrow;
mod finished;
mod ledger;
mod pause;
mod phase;
mod planner;
mod recent;
mod status;
mod step;

use std::collections::BTreeMap;
use std::sync::Arc;

use common::{
    AddedTokens, Cell, EndpointId, Lane, MemberId, Micros, Money, Purpose, RequestTypeId, Results,
    RunLog, RunSpec, RunView, ServerSample, StatedQuota, Status, Step, Stop, StopReason, VariantId,
};
use journal::{AcceptedFrame, Commit, RunState};
use proto::{Frame, Hello, LastResults, Prepare};
use workload::Workload;

use self::cluster::Cluster;
pub use self::cluster::{LinkId, Outgoing};
use self::escrow::Escrow;
use self::finished::FinishedSteps;
use self::ledger::Ledger;
use self::phase::Phase;
use self::planner::Next;
use self::step::ActiveStep;
pub use self::step::TICK;

/// After any input, and at least every [`TICK`], the caller calls [`Machine::advance`].
pub struct Machine {
    spec: Arc<RunSpec>,
    workload: Arc<Workload>,
    wait_for_workers: Micros,
    phase: Phase,
    cluster: Cluster,
    ledger: Ledger,
    escrow: Escrow,
    finished: FinishedSteps,
    last_tick: Micros,
}

impl Machine {
    pub fn start(
        spec: RunSpec,
        workload: Arc<Workload>,
        now: Micros,
        wait_for_workers: Micros,
    ) -> Self {
        let log = RunLog { cap: spec.plan.max_spend, ..RunLog::default() };
        Self::from_state(
            RunState { spec, log, ..RunState::default() },
            workload,
            now,
            wait_for_workers,
        )
    }

    /// Carries on from a journal, even one whose run had stopped. `cap` replaces the run's own.
    /// `last_results` are what the last coordinator's local workers left.
    pub fn resume(
        state: RunState,
        workload: Arc<Workload>,
        now: Micros,
        wait_for_workers: Micros,
        cap: Option<Money>,
        last_results: Vec<LastResults>,
    ) -> Self {
        let mut machine = Self::from_state(state, workload, now, wait_for_workers);
        let Self { spec, workload, phase, ledger, .. } = &mut machine;
        ledger.log.cap = cap.or(ledger.log.cap).or(spec.plan.max_spend);
        let had_ended = ledger.reopen(now);
        if let Some(step) = ActiveStep::of_last(&spec.plan, &ledger.log, workload) {
            *phase = match ledger.log.stop {
                Some(_) => Phase::Stopping { step, abort: false },
                None => Phase::Paused { since: now, step },
            };
        }
        if had_ended {
            machine.cluster.dismiss_after_the_end();
        }
        let stopped = last_results.into_iter().filter_map(|last| machine.recover(now, last)).max();
        let Self { spec, workload, phase, cluster, ledger, .. } = &mut machine;
        phase.step_mut().into_iter().for_each(|step| step.rewind(workload, ledger));
        pause::after_restart(now, stopped, spec, phase, cluster, ledger);
        cluster.after_restart(now);
        machine
    }

    fn from_state(
        state: RunState,
        workload: Arc<Workload>,
        now: Micros,
        wait_for_workers: Micros,
    ) -> Self {
        let RunState { spec, log, members, cells, records_kept } = state;
        let (spec, ledger) = (Arc::new(spec), Ledger::new(log, cells, records_kept));
        Self {
            cluster: Cluster::new(now, spec.clone(), members, &ledger.log.regions),
            finished: FinishedSteps::so_far(&spec, &ledger),
            ledger,
            spec,
            workload,
            wait_for_workers,
            phase: Phase::Gathering { since: now },
            escrow: Escrow::default(),
            last_tick: now,
        }
    }

    pub fn spec(&self) -> &RunSpec {
        &self.spec
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Ended)
    }

    pub fn status(&self, now: Micros) -> Status {
        let status = status::of(now, &self.spec, &self.phase, &self.cluster, &self.ledger);
        Status { finished_steps: self.finished.0.clone(), ..status }
    }

    /// Once the load has begun: works out a sharper estimate from the baseline, which may take a while.
    pub fn estimate_after_baseline(
        &self,
    ) -> Option<impl FnOnce() -> Option<workload::Range> + use<>> {
        let Ledger { log, cells, .. } = &self.ledger;
        let has_known_length = self.spec.study.is_none() && !self.spec.plan.load.auto_length;
        log.steps.last().filter(|logged| logged.step.is_load() && has_known_length)?;
        let baseline: BTreeMap<_, _> = (cells.iter())
            .filter(|(cell, _)| log.steps[cell.step].step.purpose == Purpose::Baseline)
            .map(|(cell, totals)| ((cell.lane, cell.request_type), totals.tally.clone()))
            .collect();
        let (workload, regions) = (self.workload.clone(), log.regions.clone());
        Some(move || {
            let tally = |lane, id| baseline.get(&(lane, id)).cloned().unwrap_or_default();
            (!baseline.is_empty()).then(|| workload.estimate_after_baseline(&regions, tally))?
        })
    }

    /// What a new worker is sent, without the secrets.
    pub fn preparation(&self) -> Prepare {
        Prepare {
            run: self.spec.id.0,
            plan_json: serde_json::to_string(&self.spec.plan).expect("a plan has only string keys"),
            secrets: None,
            tokenizer: self.workload.tokenizer_bundle().to_vec().into(),
        }
    }
}

/// Inputs.
impl Machine {
    pub fn hello(&mut self, now: Micros, link: LinkId, hello: Hello) {
        let mut skipped = Vec::new();
        for (cell, requests) in self.cluster.hello(now, link, hello, &mut self.ledger).requests {
            if !self.ledger.log.steps[cell.step].step.shape.is_closed_loop() {
                skipped.extend((0..requests).map(|_| (cell, now)));
            } else if let Some(step) = self.phase.step_mut().filter(|step| step.id == cell.step) {
                step.uncount(cell.lane, requests);
            }
        }
        self.record_skipped(now, skipped);
    }

    pub fn frame(&mut self, now: Micros, link: LinkId, frame: Frame) {
        if let Some((member, accepted)) = self.cluster.frame(now, link, frame, &mut self.ledger) {
            self.take_frame(now, member, accepted);
        }
    }

    fn take_frame(&mut self, now: Micros, member: MemberId, accepted: AcceptedFrame) {
        let is_offering = self.phase.is_offering(&self.ledger);
        let member = &mut self.cluster.members[member];
        if let Some(step) = self.phase.step_mut() {
            step.take_demands(member, &accepted.frame, is_offering);
        }
        let region = member.region.unwrap_or_default();
        let plan = &self.spec.plan;
        let quotas =
            accepted.frame.quota_json.iter().filter_map(|json| serde_json::from_str(json).ok());
        let is_its_own = |StatedQuota { variant, lane, request_type, .. }: &StatedQuota| {
            lane.region == region
                && plan.get(*variant).is_some()
                && lane.endpoint.index() < plan.endpoints.len()
                && request_type.index() < plan.requests.len()
        };
        quotas.filter(is_its_own).for_each(|quota| self.ledger.set_quota(quota));
        for added in &accepted.frame.added {
            let lane = Lane { endpoint: EndpointId(added.endpoint), region };
            let request_type = RequestTypeId(added.request_type);
            let (variant, tokens) = (VariantId(added.variant), added.tokens);
            self.raise_added_tokens(now, AddedTokens { variant, lane, request_type, tokens });
        }
        self.record(now, accepted);
    }

    /// Takes in what a local worker left when its coordinator died. Gives when it stopped sending.
    fn recover(&mut self, now: Micros, last: LastResults) -> Option<Micros> {
        let stopped = Micros(last.stopped_us).min(now);
        let recovered = self.cluster.recover(now, last, &mut self.ledger)?;
        for accepted in recovered.frames {
            self.take_frame(now, recovered.member, accepted);
        }
        let region = self.cluster.members[recovered.member].region;
        if let Some((step, region)) = self.phase.step_mut().zip(region) {
            step.take_back(region, &recovered.undelivered, &self.ledger.log);
        }
        Some(stopped)
    }

    fn raise_added_tokens(&mut self, now: Micros, added: AddedTokens) {
        let before = self.ledger.raise_added_tokens(added);
        let Ledger { log, .. } = &self.ledger;
        let is_load = log.steps.last().is_some_and(|logged| logged.step.is_load());
        // Twice the earlier count was reserved, so tell the user only when the new count exceeds
        // that.
        if is_load
            && log.cap.is_some()
            && before.is_some_and(|before| {
                u64::from(added.tokens) > u64::from(before) * common::ADDED_TOKENS_MARGIN
            })
        {
            let (plan, tokens) = (&self.spec.plan, added.tokens);
            let (endpoint, name) = (
                &plan.endpoints[added.lane.endpoint].name,
                &plan.requests[added.request_type].name,
            );
            let text = format!(
                "{endpoint} added {tokens} tokens to a prompt of {name}, so more is now reserved"
            );
            self.ledger.note(now, text);
        }
    }

    /// Shows a line to whoever is watching the run.
    pub fn show(&mut self, text: String) {
        self.ledger.show(text);
    }

    /// A worker could not prepare. Before the first step that ends the run, as the others would fail too.
    pub fn setup_error(&mut self, now: Micros, link: LinkId, cause: &str) {
        let Some(member) = self.cluster.member_on(link) else { return };
        let detail = format!("worker {} cannot take part: {cause}", member.log.name);
        if matches!(self.phase, Phase::Gathering { .. }) {
            self.stop(now, StopReason::Setup, detail);
        }
        self.refuse(now, link, format!("it cannot take part: {cause}"));
    }

    /// Shows "worker NAME `text`" to whoever is watching the run.
    pub fn notice(&mut self, now: Micros, link: LinkId, text: &str) {
        if let Some(member) = self.cluster.member_on(link) {
            self.ledger.note(now, format!("worker {} {text}", member.log.name));
        }
    }

    /// Closes a link because of what came over it. The run goes on.
    pub fn refuse(&mut self, now: Micros, link: LinkId, cause: String) {
        self.cluster.refuse(now, link, cause, &mut self.ledger);
    }

    pub fn link_closed(&mut self, link: LinkId) {
        self.cluster.link_closed(link);
    }

    pub fn secrets_changed(&mut self, now: Micros) {
        self.ledger.note(now, "a credential changed".into());
        self.cluster.resend_secrets();
    }

    pub fn server_sample(&mut self, now: Micros, sample: ServerSample) {
        self.ledger.add_server_sample(ServerSample { at: now, ..sample });
    }

    /// Sends nothing more, and ends the run once it has drained. The first reason stands.
    pub fn stop(&mut self, now: Micros, reason: StopReason, detail: String) {
        if self.ledger.log.stop.is_some() {
            return;
        }
        tracing::debug!(%reason, ?detail, "the run is stopping");
        self.ledger.log.stop = Some(Stop { reason, detail });
        self.ledger.stop_step(now);
        match self.phase.take_step() {
            Some(step) => self.phase = Phase::Stopping { step, abort: false },
            None => self.ledger.log.ended = true,
        }
    }

    /// Stops in such a way that a supervisor's restart resumes the run.
    pub fn suspend(&mut self, now: Micros, detail: String) {
        self.ledger.log.suspended |= self.ledger.log.stop.is_none();
        self.stop(now, StopReason::Interrupted, detail);
    }

    /// After a stop: cancels the requests in flight instead of draining them.
    pub fn abort(&mut self, now: Micros) {
        if let Phase::Stopping { abort: abort @ false, .. } = &mut self.phase {
            *abort = true;
            self.ledger.note(now, "the requests in flight were cancelled".into());
        }
    }
}

/// The passing of time.
impl Machine {
    /// Gives the messages to send, but only once `store` has made every change durable.
    /// After an error the machine is of no further use, and the load stops when its leases end.
    pub fn advance<E>(
        &mut self,
        now: Micros,
        store: impl FnOnce(Commit) -> Result<(), E>,
    ) -> Result<Vec<(LinkId, Outgoing)>, E> {
        let span = self.phase.step().map_or(tracing::Span::none(), |step| step.span().clone());
        let _entered = span.enter();
        if !self.has_ended() {
            self.tick(now);
            self.last_tick = now;
        }
        let messages = match self.phase {
            Phase::Ended => self.cluster.dismiss_all(),
            _ => self.cluster.messages(now, &self.ledger, self.phase.is_aborting()),
        };
        self.ledger.take_commit(now, self.cluster.logs()).map_or(Ok(()), store)?;
        Ok(messages)
    }

    fn tick(&mut self, now: Micros) {
        pause::after_stall(
            now,
            self.last_tick,
            &mut self.phase,
            &mut self.cluster,
            &mut self.ledger,
        );
        self.cluster.review(now, &mut self.ledger);
        self.gather(now);
        self.review_step(now);
        self.dispatch(now);
        self.fund(now);
    }

    /// Starts the run, or ends its pause, once its workers are there.
    fn gather(&mut self, now: Micros) {
        let (Phase::Gathering { since } | Phase::Paused { since, .. }) = self.phase else { return };
        let is_paused = matches!(self.phase, Phase::Paused { .. });
        if cluster::is_ready(&self.spec, &self.cluster.members, now - since, is_paused) {
            match self.phase.take_step() {
                Some(mut step) => {
                    step.rewind(&self.workload, &mut self.ledger);
                    pause::end(now, &self.cluster, &mut self.ledger);
                    self.phase = Phase::Running(step);
                }
                None => self.begin(now),
            }
        } else if now - since > self.wait_for_workers {
            let (waited, joined) =
                (self.wait_for_workers, cluster::joined(&self.spec, &self.cluster.members));
            let detail = format!("after {waited}, the workers that had joined were {joined}");
            self.stop(now, StopReason::NoWorkers, detail);
        }
    }

    fn begin(&mut self, now: Micros) {
        self.cluster.fix_regions(now, &mut self.ledger);
        match cluster::short_of_files(&self.spec, &self.cluster.members, &self.ledger.log.regions) {
            Some(detail) => self.stop(now, StopReason::Setup, detail),
            None => self.start_next_step(now),
        }
    }

    fn start_next_step(&mut self, now: Micros) {
        let asked = self.cluster.retry_after(now);
        match planner::next(&self.spec, &self.workload, &mut self.ledger.log, &self.ledger.cells) {
            Next::Stop(Stop { reason, detail }) => self.stop(now, reason, detail),
            Next::Step(step) => {
                if asked > Micros::SECOND {
                    self.ledger.note(now, format!("waiting for {asked}, as Retry-After says"));
                }
                self.start_step(now + self.cluster.lead_time(&step).max(asked), step);
            }
            Next::Retry { step, wait, cause } => {
                let wait = wait.max(asked);
                self.ledger.note(now, format!("{cause}; trying again in {wait}"));
                self.start_step(now + wait, step);
            }
        }
    }

    fn start_step(&mut self, start: Micros, step: Step) {
        self.ledger.begin_step(step, start);
        self.cluster.members.iter_mut().for_each(|member| member.demands.clear());
        let step = ActiveStep::of_last(&self.spec.plan, &self.ledger.log, &self.workload);
        self.phase = step.map_or(Phase::Ended, Phase::Running);
    }

    /// Applies the stop rules, and moves on from a step that is over.
    fn review_step(&mut self, now: Micros) {
        let Some(step) = self.phase.step_mut() else { return };
        let plan = self.ledger.current_plan(&self.spec.plan);
        step.note_a_slow_probe(now, self.last_tick, plan, &mut self.ledger);
        let run = RunView { plan, log: &self.ledger.log, cells: &self.ledger.cells };
        let has_enough = step.watch.review(now, run, step.id);
        if let Some(Stop { reason, detail }) = step.stop_rules.review(now, self.spec.started, run) {
            self.stop(now, reason, detail);
        }
        if has_enough && self.phase.is_offering(&self.ledger) {
            self.ledger.stop_step(now);
        }
        let is_over = match &mut self.phase {
            Phase::Running(step) => step.is_over(now, &self.ledger, &self.cluster.members),
            Phase::Stopping { step, abort } => step.has_drained(now, &self.cluster.members, *abort),
            _ => false,
        };
        if is_over && let Some(step) = self.phase.take_step() {
            let id = step.id;
            step.end(now, &mut self.ledger);
            match self.ledger.log.stop {
                Some(_) => self.ledger.log.ended = true,
                None => {
                    self.finished.add(&self.spec, &self.ledger, &self.ledger.log.steps[id]);
                    self.start_next_step(now);
                }
            }
        }
    }

    fn dispatch(&mut self, now: Micros) {
        let is_offering = self.phase.is_offering(&self.ledger);
        let Some(step) = self.phase.step_mut() else { return };
        let plan = self.ledger.current_plan(&self.spec.plan);
        let (skipped, stop) =
            step.dispatch(now, is_offering, plan, &mut self.cluster, &mut self.ledger);
        self.record_skipped(now, skipped);
        if let Some(Stop { reason, detail }) = stop {
            self.stop(now, reason, detail);
        }
    }

    fn fund(&mut self, now: Micros) {
        if self.phase.step().is_none() {
            return;
        }
        let (plan, members) =
            (self.ledger.current_plan(&self.spec.plan), &mut self.cluster.members);
        if let Some(shortfall) =
            self.escrow.fund(now, self.last_tick, plan, &mut self.ledger, members)
        {
            self.stop(now, StopReason::SpendCap, shortfall.detail);
            if shortfall.cannot_drain {
                self.abort(now);
            }
        }
    }

    /// Records arrivals that never reached a worker, each with when it was due.
    fn record_skipped(&mut self, now: Micros, skipped: Vec<(Cell, Micros)>) {
        if !skipped.is_empty() {
            let results = Results::skipped_in_outage(skipped);
            let frame = Frame { results: Some((&results).into()), ..Frame::default() };
            self.record(now, AcceptedFrame { worker: String::new(), frame, results });
        }
    }

    fn record(&mut self, now: Micros, accepted: AcceptedFrame) {
        let (plan, log) = (self.ledger.current_plan(&self.spec.plan), &self.ledger.log);
        let stop = self
            .phase
            .step_mut()
            .and_then(|step| step.stop_rules.observe(now, plan, log, &accepted.results));
        self.ledger.add_frame(now, accepted);
        if let Some(Stop { reason, detail }) = stop {
            self.stop(now, reason, detail);
        }
    }
}

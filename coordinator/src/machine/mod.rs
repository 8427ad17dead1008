//! A run, as a state machine: messages and times in, commits and messages out.
//!
//! Every `now` is run time. After any input, the caller calls [`Machine::advance`].

mod budget;
mod director;
mod feed;
mod intake;
mod member;
mod membership;
mod outage;
mod probe;
mod rota;
mod slots;
mod start;
mod status;
mod steps;
mod stop_rules;
mod study;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use common::{Cell, Cells, Event, Micros, Money, RunLog, RunSpec, ServerSample, Stop, StopReason};
use journal::{Commit, RunState};
use proto::{Lease, Orders, Prepare};
use workload::Workload;

use self::{budget::Budget, feed::Feed, member::Member, status::Recent, stop_rules::StopWatch};

/// `advance` is to be called at least this often.
pub const TICK: Micros = Micros::from_millis(100);

const EVENTS_IN_STATUS: usize = 8;
/// Every request has a record up to here. After that, each doubling of the run adds a fixed number.
const RECORDS_KEPT_WHOLE: u64 = 1_000_000;
const RECORDS_PER_DOUBLING: u64 = 50_000;

/// One connection of one worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkId(pub u64);

/// The last three end the link.
#[derive(Clone, Debug, PartialEq)]
pub enum Outgoing {
    Prepare,
    Secrets,
    Lease(Lease),
    Farewell(Option<String>),
    Refused(String),
    Close,
}

pub struct Machine {
    spec: Arc<RunSpec>,
    workload: Arc<Workload>,
    log: RunLog,
    members: Vec<Member>,
    /// Each link's place in `members`.
    links: BTreeMap<LinkId, usize>,
    cells: Cells,
    /// Of the current step.
    feeds: Vec<Feed>,
    budget: Budget,
    stop_watch: StopWatch,
    recent: Recent,
    latest_events: VecDeque<String>,
    records_kept: u64,
    gathering_since: Option<Micros>,
    wait_for_workers: Micros,
    last_turn: Micros,
    abort: bool,

    // Gathered for the next turn.
    commit: Commit,
    log_changed: bool,
    missed: Vec<(Cell, Micros)>,
    outgoing: Vec<(LinkId, Outgoing)>,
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
    pub fn resume(
        state: RunState,
        workload: Arc<Workload>,
        now: Micros,
        wait_for_workers: Micros,
        cap: Option<Money>,
    ) -> Self {
        let mut machine = Self::from_state(state, workload, now, wait_for_workers);
        machine.log.cap = machine.log.cap.or(machine.spec.plan.max_spend);
        machine.carry_on(now, cap);
        machine
    }

    fn from_state(
        state: RunState,
        workload: Arc<Workload>,
        now: Micros,
        wait_for_workers: Micros,
    ) -> Self {
        Self {
            spec: Arc::new(state.spec),
            workload,
            log: state.log,
            members: state.members.into_iter().map(|log| Member::new(log, now)).collect(),
            links: BTreeMap::new(),
            cells: state.cells,
            feeds: Vec::new(),
            budget: Budget::default(),
            stop_watch: StopWatch::default(),
            recent: Recent::default(),
            latest_events: VecDeque::new(),
            records_kept: state.records_kept,
            gathering_since: Some(now),
            wait_for_workers,
            last_turn: now,
            abort: false,
            commit: Commit::default(),
            log_changed: true,
            missed: Vec::new(),
            outgoing: Vec::new(),
        }
    }

    pub fn spec(&self) -> &RunSpec {
        &self.spec
    }

    /// What a new worker is sent, but for the secrets.
    pub fn preparation(&self) -> Prepare {
        Prepare {
            run: self.spec.id,
            plan_json: serde_json::to_string(&self.spec.plan).expect("a plan has only string keys"),
            secrets: None,
            tokenizer: self.workload.tokenizer_bundle().to_vec().into(),
        }
    }

    pub fn secrets_changed(&mut self, now: Micros) {
        self.note(now, "a credential changed".into());
        self.outgoing.extend(self.links.keys().map(|&link| (link, Outgoing::Secrets)));
    }

    pub fn has_ended(&self) -> bool {
        self.log.ended
    }

    /// Sends nothing more, and ends the run once it has drained. The first reason stands.
    pub fn stop(&mut self, now: Micros, reason: StopReason, detail: String) {
        if self.log.stop.is_none() {
            self.log.stop = Some(Stop { reason, detail });
            self.log_changed = true;
            self.stop_step(now);
        }
    }

    /// Stops in such a way that a supervisor's restart carries the run on.
    pub fn suspend(&mut self, now: Micros, detail: String) {
        self.log.suspended |= self.log.stop.is_none();
        self.stop(now, StopReason::Interrupted, detail);
    }

    /// After a stop: cancels the requests in flight instead of draining them.
    pub fn abort(&mut self, now: Micros) {
        if !std::mem::replace(&mut self.abort, true) {
            self.note(now, "the requests in flight were cancelled".into());
            self.orders_changed();
        }
    }

    pub fn server_sample(&mut self, now: Micros, sample: ServerSample) {
        self.commit.server_samples.push(ServerSample { at: now, ..sample });
    }

    pub fn note(&mut self, now: Micros, text: String) {
        if self.latest_events.back() != Some(&text) {
            self.latest_events.push_back(text.clone());
            self.latest_events.drain(..self.latest_events.len().saturating_sub(EVENTS_IN_STATUS));
        }
        self.commit.events.push(Event { at: now, text });
    }

    fn orders_changed(&mut self) {
        self.log_changed = true;
        self.members.iter_mut().for_each(|member| member.knows_orders = false);
    }

    /// Gives the messages to send, but only once `store` has made durable all that they rest on.
    /// After an error the machine is of no further use, and the load stops with its leases.
    pub fn advance<E>(
        &mut self,
        now: Micros,
        store: impl FnOnce(Commit) -> Result<(), E>,
    ) -> Result<Vec<(LinkId, Outgoing)>, E> {
        if !self.log.ended {
            self.notice_own_stall(now);
            self.review_members(now);
            self.remark_on_a_slow_probe(now);
            self.direct(now);
            self.deal(now);
            self.store_missed(now);
            self.fund(now);
            self.issue_leases(now);
            self.last_turn = now;
        }
        if self.log.ended {
            (0..self.members.len()).for_each(|place| self.detach(place, Outgoing::Farewell(None)));
        }
        self.take_commit(now).map_or(Ok(()), store)?;
        Ok(std::mem::take(&mut self.outgoing))
    }

    fn direct(&mut self, now: Micros) {
        if let Some(since) = self.gathering_since.filter(|_| self.log.stop.is_none()) {
            self.gather(now, since);
        }
        if let Some(stop) = self.stop_watch.review(now, &self.spec.plan) {
            self.stop(now, stop.reason, stop.detail);
        }
        if study::is_hopeless(&self.spec, &self.log, &self.cells, &self.members, now) {
            self.stop_step(now);
        }
        if self.step_is_over(now) {
            self.store_missed(now);
            self.record_progress();
            self.log.steps.last_mut().into_iter().for_each(|logged| logged.ended = Some(now));
            if self.log.stop.is_none() {
                self.take_next_step(now);
            }
        }
        let is_between_steps = self.log.steps.last().is_none_or(|logged| logged.ended.is_some());
        if self.log.stop.is_some() && is_between_steps {
            (self.log.ended, self.log_changed) = (true, true);
        }
    }

    fn issue_leases(&mut self, now: Micros) {
        let doublings = self
            .records_kept
            .checked_sub(RECORDS_KEPT_WHOLE)
            .map_or(0, |extra| 1 + extra / RECORDS_PER_DOUBLING);
        let telemetry = &self.spec.plan.telemetry;
        let workers = self.members.iter().filter(|member| member.is_present()).count().max(1);
        let spans_per_s =
            if telemetry.tracing { f64::from(telemetry.spans_per_s) / workers as f64 } else { 0.0 };
        for member in &mut self.members {
            let Some(link) = member.link.filter(|_| member.is_ready()) else { continue };
            let orders = self.log.steps.last().zip(member.region).filter(|_| !member.knows_orders);
            if !member.owed_lease && orders.is_none() {
                continue;
            }
            let orders_json = orders.map(|(logged, region)| {
                let calibrations = self
                    .log
                    .calibrations
                    .iter()
                    .filter(|calibration| calibration.lane.region == region);
                let (step, clock) = (logged.step.clone(), logged.clock.clone());
                let orders =
                    Orders { step, clock, region, calibrations: calibrations.copied().collect() };
                serde_json::to_string(&orders).expect("orders have only string keys")
            });
            member.knows_orders |= orders_json.is_some();
            let record_one_in = 1 << doublings.min(24);
            let lease = Lease {
                orders_json,
                abort: self.abort,
                record_one_in,
                spans_per_s,
                ..member.issue_lease(now)
            };
            self.outgoing.push((link, Outgoing::Lease(lease)));
        }
    }

    fn record_progress(&mut self) {
        if let Some(logged) = self.log.steps.last_mut() {
            logged.feeds = self.feeds.iter().map(|feed| feed.progress).collect();
        }
    }

    fn take_commit(&mut self, now: Micros) -> Option<Commit> {
        let changed = self
            .members
            .iter_mut()
            .filter_map(|member| std::mem::take(&mut member.changed).then(|| member.log.clone()));
        self.commit.members = changed.collect();
        let Commit { members, frames, events, .. } = &self.commit;
        let is_news = !(members.is_empty() && frames.is_empty() && events.is_empty());
        if !(std::mem::take(&mut self.log_changed)
            || is_news
            || now - self.log.now >= Micros::SECOND)
        {
            return None;
        }
        self.record_progress();
        self.log.now = now;
        Some(Commit { log: self.log.clone(), ..std::mem::take(&mut self.commit) })
    }
}

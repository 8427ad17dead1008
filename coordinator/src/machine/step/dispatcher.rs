//! One copy of a step's schedule, for one endpoint, assigned to workers in turn.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::Peekable;

use common::plan::{Pacing, Plan};
use common::{
    Cell, DispatchProgress, EndpointId, Lane, MemberId, Micros, RegionId, StageId, Step, StepClock,
    StepLog,
};
use proto::Job;
use workload::{Jobs, Workload};

use super::round_robin::RoundRobin;
use super::slots::Slots;
use crate::machine::cluster::{Member, Members};

/// Arrivals are assigned this far ahead, which is within any lease that a worker holds.
pub const HORIZON: Micros = Micros::from_secs(2);
/// More are assigned when only this much is left.
const LOW_WATER: Micros = Micros::from_millis(1250);
/// Bounds one tick of the machine, however far behind it is.
const MAX_ARRIVALS_AT_ONCE: usize = 500_000;

pub struct Dispatcher {
    endpoint: EndpointId,
    /// The regions that share it.
    regions: RoundRobin<RegionId>,
    pub progress: DispatchProgress,
    pub slots: Option<Slots>,
    /// The step's limit on measured requests; `u64::MAX` if it has none.
    max_requests: u64,
    /// How many jobs there are, if it plays each recorded session once.
    max_jobs: Option<u64>,
    is_closed_loop: bool,
    /// Since when no worker has been able to take any of it.
    unserved_since: Option<Micros>,
    jobs: Peekable<Jobs>,
    assigned_until: Micros,
    last_due: Micros,
    /// For each region, the arrivals assigned to its workers.
    arrivals: BTreeMap<RegionId, u64>,
    /// Whether workers were last told that it is exhausted.
    told_exhausted: bool,
}

/// What one round of dispatching needs to know, and may change.
pub struct Round<'a> {
    pub now: Micros,
    pub step: &'a Step,
    pub clock: &'a StepClock,
    pub members: &'a mut Members,
    /// Arrivals that found no worker, each with when it was due.
    pub skipped: Vec<(Cell, Micros)>,
}

impl Dispatcher {
    /// A split load has one for each endpoint. Any other step has one for each lane.
    pub fn all_of(
        logged: &StepLog,
        plan: &Plan,
        regions: &[String],
        workload: &Workload,
    ) -> Vec<Self> {
        let step = &logged.step;
        let split = step.is_load() && !plan.load.replicate;
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for &Lane { endpoint, region } in &step.lanes {
            let weight = if split { plan.load.region_weight(&regions[region]) } else { 1 };
            groups
                .entry((endpoint, (!split).then_some(region)))
                .or_default()
                .push((region, weight));
        }
        let dispatchers =
            groups.into_iter().enumerate().map(|(place, ((endpoint, _), weights))| {
                let progress = logged.progress.get(place).cloned().unwrap_or_default();
                Self {
                    endpoint,
                    regions: RoundRobin::new(weights),
                    slots: step.shape.slots().map(|count| Slots::new(endpoint, count)),
                    max_requests: step.shape.requests.unwrap_or(u64::MAX),
                    max_jobs: workload.job_count(step),
                    is_closed_loop: step.shape.is_closed_loop(),
                    unserved_since: None,
                    jobs: workload.jobs(step, progress.next_index).peekable(),
                    progress,
                    assigned_until: Micros::ZERO,
                    last_due: Micros::ZERO,
                    arrivals: BTreeMap::new(),
                    told_exhausted: false,
                }
            });
        dispatchers.collect()
    }

    pub fn serves(&self, lane: Lane) -> bool {
        self.endpoint == lane.endpoint && self.regions.round().contains(&lane.region)
    }

    fn has_region_of(&self, member: &Member) -> bool {
        member.region.is_some_and(|region| self.regions.round().contains(&region))
    }

    fn requests_left(&self) -> u64 {
        self.max_requests.saturating_sub(self.progress.counted)
    }

    /// Whether it has nothing to assign, unless a worker hands something back.
    pub fn is_exhausted(&mut self) -> bool {
        self.requests_left() == 0 || self.jobs.peek().is_none()
    }

    /// Whether new requests can replace ones that were never sent. An open loop can do so only
    /// until it reaches its request count: after that, the replacements would be overdue.
    pub fn can_replace_unsent(&self) -> bool {
        self.is_closed_loop || (self.max_requests < u64::MAX && self.requests_left() > 0)
    }

    pub fn uncount(&mut self, requests: u64) {
        self.progress.counted = self.progress.counted.saturating_sub(requests);
    }

    /// Jobs that a stopped worker never sent. They go out again after [`Self::rewind`].
    pub fn take_back(&mut self, indexes: impl Iterator<Item = u64>) {
        let assigned = self.progress.next_index;
        self.progress.unsent.extend(indexes.filter(|&index| index < assigned));
    }

    /// Goes back to the first job that has come back unsent. Gives whether there is one.
    pub fn rewind(&mut self, workload: &Workload, step: &Step) -> bool {
        let Some(&first) = self.progress.unsent.first() else { return false };
        self.jobs = workload.jobs(step, first).peekable();
        true
    }

    /// The offset at which the next arrival is due.
    pub fn next_due(&mut self) -> Option<Micros> {
        self.jobs.peek()?.as_ref().ok()?.due_us.map(Micros)
    }

    pub fn is_short_of_workers(&mut self) -> bool {
        self.slots.as_ref().is_some_and(Slots::has_unassigned) && !self.is_exhausted()
    }

    /// How long it has had jobs and no worker to take them.
    pub fn unserved_for(&mut self, now: Micros) -> Micros {
        let since = self.unserved_since;
        since.filter(|_| !self.is_exhausted()).map_or(Micros::ZERO, |since| now - since)
    }

    /// The run time from which it no longer offers the full load, if it ran out before the stages did.
    pub fn ran_out_at(&mut self, round: &Round) -> Option<Micros> {
        let shape = &round.step.shape;
        if self.is_closed_loop {
            let warming_up = shape.stages[shape.stage_at(round.clock.offset(round.now))].warmup;
            (!warming_up && self.is_exhausted()).then_some(round.now)
        } else {
            let cut_short = self.requests_left() == 0
                || self.max_jobs.is_some()
                || matches!(shape.pacing, Pacing::Trace { .. });
            (cut_short && self.is_exhausted())
                .then(|| round.clock.run_time(self.last_due).max(round.now))
        }
    }

    /// `moved` are the members that have come, gone or come back.
    pub fn update_slots(
        &mut self,
        round: &mut Round,
        moved: &BTreeSet<MemberId>,
        is_offering: bool,
    ) {
        let moved: Vec<_> =
            moved.iter().filter(|&&id| self.has_region_of(&round.members[id])).collect();
        if let Some(slots) = &mut self.slots {
            moved.into_iter().for_each(|&member| slots.reconsider(member));
            slots.update(round.now, is_offering.then_some(&self.regions), round.members);
        }
    }

    pub fn dispatch(&mut self, round: &mut Round) -> Result<(), workload::Error> {
        let served =
            round.members.iter().any(|member| member.takes_work() && self.has_region_of(member));
        self.unserved_since = if served { None } else { self.unserved_since.or(Some(round.now)) };
        if self.is_closed_loop { self.refill_queues(round) } else { self.assign_arrivals(round) }
    }

    fn take_job(&mut self, round: &Round) -> Result<Option<(Job, StageId)>, workload::Error> {
        let left = self.requests_left();
        let Some(mut job) = self.jobs.next_if(|_| left > 0).transpose()? else { return Ok(None) };
        let stage = proto::stage_if_lost(round.step, job.due_us, round.clock.offset(round.now));
        // A closed loop's workers tell us afterwards which requests fell in the warm-up.
        if job.due_us.is_none() || round.step.is_measured(stage) {
            job.limit_requests(left);
            self.progress.counted += job.requests();
        }
        let DispatchProgress { next_index, unsent, .. } = &mut self.progress;
        *next_index = (job.index + 1).max(*next_index);
        if unsent.remove(&job.index) {
            let was_sent = |job: &Job| job.index < *next_index && !unsent.contains(&job.index);
            while self.jobs.next_if(|job| job.as_ref().is_ok_and(was_sent)).is_some() {}
        }
        Ok(Some((job, stage)))
    }

    fn cell(&self, round: &Round, region: RegionId, job: &Job, stage: StageId) -> Cell {
        let lane = Lane { endpoint: self.endpoint, region };
        Cell { step: round.step.id, stage, lane, request_type: job.request_type_id() }
    }

    /// For each region, the workers that take its arrivals in turn.
    fn takers(&self, round: &Round) -> BTreeMap<RegionId, RoundRobin<MemberId>> {
        let of_region = |region: Option<RegionId>| {
            let is_able = |member: &&Member| {
                let has_slots =
                    self.slots.as_ref().is_none_or(|slots| slots.held().contains_key(&member.id()));
                member.takes_work() && has_slots && (region.is_none() || member.region == region)
            };
            let able: Vec<_> = round.members.iter().filter(is_able).collect();
            // Prefer workers that reported recently. Jobs given to a dead one would count as
            // unknown.
            let is_punctual = |member: &Member| round.now - member.last_seen < HORIZON;
            let any_punctual = able.iter().any(|member| is_punctual(member));
            let chosen = able.into_iter().filter(|member| !any_punctual || is_punctual(member));
            RoundRobin::new(chosen.map(|member| (member.id(), member.log.cores)))
        };
        let mut takers = BTreeMap::new();
        for (turn, &region) in self.regions.round().iter().enumerate() {
            // A limit on requests in flight can be too small to reach every region.
            let has_slots = self.slots.as_ref().is_none_or(|slots| turn < slots.count());
            takers.entry(region).or_insert_with(|| of_region(has_slots.then_some(region)));
        }
        takers
    }

    fn assign_arrivals(&mut self, round: &mut Round) -> Result<(), workload::Error> {
        if self.assigned_until >= round.clock.offset(round.now + LOW_WATER) {
            return Ok(());
        }
        let (horizon, takers) = (round.clock.offset(round.now + HORIZON), self.takers(round));
        for _ in 0..MAX_ARRIVALS_AT_ONCE {
            let is_beyond = self.next_due().is_some_and(|due| due >= horizon);
            let Some((job, stage)) = (if is_beyond { None } else { self.take_job(round)? }) else {
                self.assigned_until = horizon;
                break;
            };
            self.last_due = Micros(job.due_us());
            let region = self.regions.at(job.index).unwrap_or_default();
            let arrivals = self.arrivals.entry(region).or_default();
            *arrivals += 1;
            let Some(taker) = takers.get(&region).and_then(|workers| workers.at(*arrivals)) else {
                let skipped =
                    (self.cell(round, region, &job, stage), round.clock.run_time(self.last_due));
                round.skipped.extend((0..job.requests()).map(|_| skipped));
                continue;
            };
            let cell = self.cell(round, round.members[taker].region.unwrap_or(region), &job, stage);
            round.members[taker].assign(cell, job);
            if round.members[taker].lease_is_full() {
                break;
            }
        }
        Ok(())
    }

    /// Tops up each worker's queue of jobs. Queues shrink as the requests run out, so that no worker
    /// holds jobs while another's users stand idle, and we see when the full load ends.
    fn refill_queues(&mut self, round: &mut Round) -> Result<(), workload::Error> {
        let Some(slots) = &self.slots else { return Ok(()) };
        let (held, all_slots) = (slots.held().clone(), slots.count() as u64);
        for idle_users_only in [true, false] {
            let left = self.requests_left();
            for (&id, &slots) in &held {
                let member = &round.members[id];
                let (Some(demand), Some(region)) =
                    (member.demands.get(&self.endpoint), member.region)
                else {
                    continue;
                };
                let spare = match held.len() {
                    _ if idle_users_only => 0,
                    1 => (left / 2).max(all_slots),
                    _ => left.saturating_mul(slots.into()) / (2 * all_slots),
                };
                // The last sessions wait here for a free user, wherever that may be.
                let ahead = self.max_jobs.map_or(u64::MAX, |jobs| {
                    jobs.saturating_sub(self.progress.next_index + all_slots)
                        / 2
                        / held.len() as u64
                });
                let target = u64::from(demand.idle_users)
                    .saturating_add(spare.min(ahead))
                    .min(demand.wanted_jobs.into());
                let queued =
                    u64::from(demand.queued_jobs) + member.on_the_way(round.step.id, self.endpoint);
                for _ in queued..target {
                    if !round.members[id].takes_work() || round.members[id].lease_is_full() {
                        break;
                    }
                    let Some((job, stage)) = self.take_job(round)? else { break };
                    let cell = self.cell(round, region, &job, stage);
                    round.members[id].assign(cell, job);
                }
            }
        }
        let exhausted = self.is_exhausted();
        for &id in held.keys() {
            let member = &mut round.members[id];
            if member.link.is_some() && (exhausted != self.told_exhausted || member.needs_lease) {
                member.assignment(self.endpoint).exhausted = exhausted;
            }
        }
        self.told_exhausted = exhausted;
        Ok(())
    }
}

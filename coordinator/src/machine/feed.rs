//! One walk through a step's schedule, for one endpoint, dealt out over workers in stripes.

use std::collections::BTreeMap;
use std::iter::Peekable;

use common::plan::Plan;
use common::{Cell, FeedProgress, Lane, Micros, Step, StepClock};
use proto::Job;
use workload::{Jobs, Workload};

use super::member::Member;
use super::rota::{rota, turn_of};
use super::slots::Slots;

/// Arrivals are dealt this far ahead, which is within any lease that a worker holds.
pub const HORIZON: Micros = Micros::from_secs(2);
const DEAL_AGAIN_AT: Micros = Micros::from_millis(1250);
/// Bounds one turn of the machine, however far behind it is.
const MAX_ARRIVALS_AT_ONCE: usize = 500_000;

pub struct Feed {
    pub endpoint: u32,
    /// The regions that share it, as a rota.
    pub regions: Vec<u32>,
    pub progress: FeedProgress,
    pub slots: Option<Slots>,
    /// Since when no worker has been able to take any of it.
    pub unserved_since: Option<Micros>,
    jobs: Peekable<Jobs>,
    dealt_until: Micros,
    last_due: Micros,
    /// For each region, the arrivals dealt to its workers.
    turns: BTreeMap<u32, u64>,
    told_dry: bool,
}

/// What dealing needs to know and may change.
pub struct Table<'a> {
    pub now: Micros,
    pub step: &'a Step,
    pub clock: &'a StepClock,
    pub members: &'a mut [Member],
    /// Arrivals that found no worker, each with when it was due.
    pub missed: &'a mut Vec<(Cell, Micros)>,
}

impl Feed {
    /// A split load has one feed for each endpoint. Any other step has one for each lane.
    pub fn all_of(
        step: &Step,
        progress: &[FeedProgress],
        plan: &Plan,
        regions: &[String],
        workload: &Workload,
    ) -> Vec<Self> {
        let split = step.is_load() && !plan.load.replicate;
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for &Lane { endpoint, region } in &step.lanes {
            let weight = if split { plan.load.region_weight(&regions[region as usize]) } else { 1 };
            let group = groups.entry((endpoint, (!split).then_some(region))).or_default();
            group.push((region, weight));
        }
        let feeds = groups.into_iter().enumerate().map(|(place, ((endpoint, _), weights))| {
            let progress = progress.get(place).copied().unwrap_or_default();
            Self {
                endpoint,
                regions: rota(weights),
                progress,
                slots: step.shape.slots().map(|count| Slots::new(endpoint, count)),
                unserved_since: None,
                jobs: workload.jobs(step, progress.next_index).peekable(),
                dealt_until: Micros::ZERO,
                last_due: Micros::ZERO,
                turns: BTreeMap::new(),
                told_dry: false,
            }
        });
        feeds.collect()
    }

    pub fn serves(&self, endpoint: u32, region: Option<u32>) -> bool {
        self.endpoint == endpoint && region.is_some_and(|region| self.regions.contains(&region))
    }

    fn requests_left(&self, step: &Step) -> u64 {
        step.shape.requests.map_or(u64::MAX, |total| total.saturating_sub(self.progress.counted))
    }

    /// Whether it has nothing to deal, unless a worker hands something back.
    pub fn is_dry(&mut self, step: &Step) -> bool {
        self.requests_left(step) == 0 || self.jobs.peek().is_none()
    }

    /// The offset at which the next arrival is due.
    pub fn next_due(&mut self) -> Option<Micros> {
        self.jobs.peek()?.as_ref().ok()?.due_us.map(Micros)
    }

    /// The run time from which it no longer offers the full load, if it ran out before the stages did.
    pub fn ran_out_at(&mut self, table: &Table) -> Option<Micros> {
        let shape = &table.step.shape;
        if shape.is_closed_loop() {
            let warming_up = shape.stages[shape.stage_at(table.clock.offset(table.now))].warmup;
            (!warming_up && self.is_dry(table.step)).then_some(table.now)
        } else {
            let cut_short = self.requests_left(table.step) == 0
                || matches!(shape.pacing, common::plan::Pacing::Trace { .. });
            (cut_short && self.is_dry(table.step))
                .then(|| table.clock.run_time(self.last_due).max(table.now))
        }
    }

    fn take(&mut self, table: &Table) -> Result<Option<(Job, u32)>, workload::Error> {
        let left = self.requests_left(table.step);
        let Some(mut job) = self.jobs.next_if(|_| left > 0).transpose()? else { return Ok(None) };
        let stage = proto::stage_if_lost(table.step, job.due_us, table.clock.offset(table.now));
        // A closed loop's workers tell us afterwards which requests fell in the warm-up.
        if job.due_us.is_none() || table.step.is_measured(stage) {
            job.turns.truncate(left.try_into().unwrap_or(usize::MAX));
            self.progress.counted += job.turns.len() as u64;
        }
        self.progress.next_index = job.index + 1;
        Ok(Some((job, stage)))
    }

    fn cell(&self, table: &Table, region: u32, job: &Job, stage: u32) -> Cell {
        Cell {
            step: table.step.id,
            stage,
            lane: Lane { endpoint: self.endpoint, region },
            request_type: job.request_type,
        }
    }

    pub fn deal(&mut self, table: &mut Table) -> Result<(), workload::Error> {
        let served = table
            .members
            .iter()
            .any(|member| member.takes_work() && self.serves(self.endpoint, member.region));
        self.unserved_since = if served { None } else { self.unserved_since.or(Some(table.now)) };
        if table.step.shape.is_closed_loop() {
            self.restock(table)
        } else {
            self.deal_arrivals(table)
        }
    }

    /// For each region, the workers that take its arrivals in turn.
    fn takers(&self, table: &Table) -> BTreeMap<u32, Vec<usize>> {
        let of_regions = |wanted: &dyn Fn(Option<u32>) -> bool| {
            let able = |(place, member): &(usize, &Member)| {
                let has_room =
                    self.slots.as_ref().is_none_or(|slots| slots.held().contains_key(place));
                member.takes_work() && wanted(member.region) && has_room
            };
            let all: Vec<_> = table.members.iter().enumerate().filter(able).collect();
            // One that has missed a frame may be gone, and what it is given would become unknown.
            let prompt: Vec<_> = all
                .iter()
                .copied()
                .filter(|(_, member)| table.now - member.heard < HORIZON)
                .collect();
            rota(
                if prompt.is_empty() { all } else { prompt }
                    .into_iter()
                    .map(|(place, member)| (place, member.log.cores)),
            )
        };
        let mut takers = BTreeMap::new();
        for (turn, &region) in self.regions.iter().enumerate() {
            // A limit on requests in flight can be too small to reach every region.
            let has_no_slots = self.slots.as_ref().is_some_and(|slots| turn >= slots.count());
            takers
                .entry(region)
                .or_insert_with(|| of_regions(&|its| has_no_slots || its == Some(region)));
        }
        takers
    }

    fn deal_arrivals(&mut self, table: &mut Table) -> Result<(), workload::Error> {
        if self.dealt_until >= table.clock.offset(table.now + DEAL_AGAIN_AT) {
            return Ok(());
        }
        let (horizon, takers) = (table.clock.offset(table.now + HORIZON), self.takers(table));
        for _ in 0..MAX_ARRIVALS_AT_ONCE {
            let is_beyond = self.next_due().is_some_and(|due| due >= horizon);
            let Some((job, stage)) = (if is_beyond { None } else { self.take(table)? }) else {
                self.dealt_until = horizon;
                break;
            };
            self.last_due = Micros(job.due_us());
            let region = turn_of(&self.regions, job.index).unwrap_or_default();
            let turn = self.turns.entry(region).or_default();
            *turn += 1;
            let Some(taker) = takers.get(&region).and_then(|workers| turn_of(workers, *turn))
            else {
                let missed =
                    (self.cell(table, region, &job, stage), table.clock.run_time(self.last_due));
                table.missed.extend(job.turns.iter().map(|_| missed));
                continue;
            };
            let cell = self.cell(table, table.members[taker].region.unwrap_or(region), &job, stage);
            table.members[taker].give(cell, job);
            if table.members[taker].lease_is_full() {
                break;
            }
        }
        Ok(())
    }

    /// Tops up each worker's stock. Stocks shrink as the requests run out, so that none is left
    /// holding jobs while another's users stand idle, and we see when the full load ends.
    fn restock(&mut self, table: &mut Table) -> Result<(), workload::Error> {
        let Some(slots) = &self.slots else { return Ok(()) };
        let (held, all_slots) = (slots.held().clone(), slots.count() as u64);
        for idle_users_only in [true, false] {
            let left = self.requests_left(table.step);
            for (&place, &slots) in &held {
                let member = &table.members[place];
                let (Some(appetite), Some(region)) =
                    (member.appetites.get(&self.endpoint), member.region)
                else {
                    continue;
                };
                let spare = match held.len() {
                    _ if idle_users_only => 0,
                    1 => (left / 2).max(all_slots),
                    _ => left.saturating_mul(slots.into()) / (2 * all_slots),
                };
                let target = u64::from(appetite.idle_users)
                    .saturating_add(spare)
                    .min(appetite.wanted_stock.into());
                let mut stock = u64::from(appetite.stock)
                    + member.requests_on_the_way(table.step.id, self.endpoint);
                stock += member.jobs_in_next_lease(self.endpoint);
                while stock < target
                    && table.members[place].takes_work()
                    && !table.members[place].lease_is_full()
                {
                    let Some((job, stage)) = self.take(table)? else { break };
                    let cell = self.cell(table, region, &job, stage);
                    table.members[place].give(cell, job);
                    stock += 1;
                }
            }
        }
        let dry = self.is_dry(table.step);
        for &place in held.keys() {
            let member = &mut table.members[place];
            if member.link.is_some() && (dry != self.told_dry || member.owed_lease) {
                member.deal(self.endpoint).dry = dry;
            }
        }
        self.told_dry = dry;
        Ok(())
    }
}

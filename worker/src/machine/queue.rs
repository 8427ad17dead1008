//! The jobs and slots that a worker holds for one endpoint in one step.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use common::plan::{Pacing, Shape};
use common::{EndpointId, Micros, Money};
use proto::{Demand, Job, LEASE};
use rustc_hash::FxHashSet;

use super::first_wait::FirstWait;

/// An arrival is claimed this early, so that its body is built before it is due.
const HEAD_START: Micros = Micros::from_millis(5);
/// Users held up longer than this restart one by one, or their own queue would show as latency.
const HELD_UP: Micros = Micros::from_millis(20);
const RESTART_GAP: Micros = Micros(500);
/// Bounds a worker's memory. A faster load asks for more before its next regular frame.
const MAX_SPARE_JOBS: u32 = 16_384;

pub struct Queued {
    pub job: Job,
    /// Of all its turns, under a cap.
    pub worst_case: Money,
}

impl Queued {
    pub fn due(&self) -> Micros {
        Micros(self.job.due_us())
    }
}

pub struct Claim {
    pub queued: Queued,
    pub due: Micros,
    /// A closed loop's user.
    pub slot: Option<u32>,
}

/// Every instant here is an offset into the step.
#[derive(Default)]
pub struct Queue {
    closed_loop: bool,
    first_wait: Option<FirstWait>,
    cores: Vec<CoreQueue>,
    next_core: usize,
    /// A closed loop's jobs, which any user may take.
    jobs: VecDeque<Queued>,
    refilled_to: usize,
    /// The coordinator has no more jobs for now.
    pub exhausted: bool,
    /// Jobs taken from `jobs`: the second, the count in it, and the count in the one before.
    taken: (u64, u32, u32),
    owned: FxHashSet<u32>,
    busy: FxHashSet<u32>,
    /// An open loop's unused slots.
    free: Vec<u32>,
    pub uncounted: u64,
    /// The jobs given up whole because the step was stopped.
    pub unsent: Vec<u64>,
    pub has_news: bool,
}

#[derive(Default)]
struct CoreQueue {
    arrivals: VecDeque<Queued>,
    /// When each idle user is next ready, and its slot.
    users: BinaryHeap<Reverse<(Micros, u32)>>,
    next_restart: Micros,
}

impl Queue {
    pub fn new(shape: &Shape, first_wait: Option<FirstWait>, cores: usize) -> Self {
        let cores = (0..cores).map(|_| CoreQueue::default()).collect();
        Self { closed_loop: shape.is_closed_loop(), first_wait, cores, ..Self::default() }
    }

    fn next_core(&mut self) -> usize {
        self.next_core = (self.next_core + 1) % self.cores.len();
        self.next_core
    }

    pub fn take(&mut self, jobs: Vec<Queued>) {
        if !self.closed_loop {
            for job in jobs {
                let core = self.next_core();
                self.cores[core].arrivals.push_back(job);
            }
        } else if !jobs.is_empty() {
            self.jobs.extend(jobs);
            self.refilled_to = self.jobs.len();
        }
    }

    pub fn set_slots(&mut self, slots: &[u32], shape: &Shape, now: Micros) {
        let before = std::mem::replace(&mut self.owned, slots.iter().copied().collect());
        self.free.retain(|slot| self.owned.contains(slot));
        for core in &mut self.cores {
            core.users.retain(|Reverse((_, slot))| self.owned.contains(slot));
        }
        for &slot in slots {
            if !before.contains(&slot) && !self.busy.contains(&slot) {
                let core = self.next_core();
                self.make_idle(core, slot, shape, now, true);
            }
        }
        self.has_news = true;
    }

    fn make_idle(&mut self, core: usize, slot: u32, shape: &Shape, from: Micros, is_new: bool) {
        if !self.closed_loop {
            self.free.push(slot);
        } else if let Some(ready) = shape.next_active(slot, from) {
            let first_wait = self.first_wait.filter(|_| is_new || ready > from);
            let ready = ready + first_wait.map_or(Micros::ZERO, |wait| wait.of_user(slot));
            self.cores[core].users.push(Reverse((ready, slot)));
        }
    }

    pub fn owns(&self, slot: u32) -> bool {
        self.owned.contains(&slot)
    }

    /// Whether this user of a closed loop has anything left to send.
    pub fn has_work_for(&self, slot: u32) -> bool {
        self.owns(slot) && !(self.exhausted && self.jobs.is_empty())
    }

    pub fn has_free_slot(&self) -> bool {
        !self.free.is_empty()
    }

    pub fn occupy_free_slot(&mut self) -> Option<u32> {
        self.free.pop().inspect(|&slot| _ = self.busy.insert(slot))
    }

    pub fn release(&mut self, core: usize, slot: u32, shape: &Shape, ready: Micros) {
        self.busy.remove(&slot);
        if self.owns(slot) {
            self.make_idle(core, slot, shape, ready, false);
            self.has_news |= self.closed_loop && self.jobs.is_empty() && !self.exhausted;
        } else {
            self.has_news = true;
        }
    }

    /// When `claim` could next give this core something.
    pub fn next_claim(&self, core: usize) -> Option<Micros> {
        let core = &self.cores[core];
        let user = core.users.peek().filter(|_| !self.jobs.is_empty());
        let arrival = core.arrivals.front().map(|queued| queued.due() - HEAD_START);
        user.map(|Reverse((ready, _))| core.next_restart.max(*ready)).or(arrival)
    }

    pub fn claim(&mut self, core: usize, shape: &Shape, now: Micros) -> Option<Claim> {
        while self.next_claim(core)? <= now {
            let queue = &mut self.cores[core];
            let Some(Reverse((ready, slot))) = queue.users.pop() else {
                return queue.arrivals.pop_front().map(|queued| Claim {
                    due: queued.due(),
                    queued,
                    slot: None,
                });
            };
            if shape.next_active(slot, now) != Some(now) {
                self.make_idle(core, slot, shape, now, false);
                continue;
            }
            if let (true, Pacing::Users { start_gap, .. }) = (now - ready > HELD_UP, &shape.pacing)
            {
                queue.next_restart = queue.next_restart.max(now - RESTART_GAP.times(4))
                    + RESTART_GAP.min(*start_gap);
            }
            let queued = self.jobs.pop_front()?;
            self.busy.insert(slot);
            self.roll_taken(now);
            self.taken.1 += 1;
            self.has_news |= !self.exhausted && self.jobs.len() * 2 < self.refilled_to;
            // A user that waited out a gap in the lease is not late by that gap.
            return Some(Claim {
                queued,
                due: if now - ready > Micros::SECOND { now } else { ready },
                slot: Some(slot),
            });
        }
        None
    }

    fn roll_taken(&mut self, now: Micros) {
        let (second, count, _) = self.taken;
        if now.whole_secs() != second {
            self.taken =
                (now.whole_secs(), 0, if now.whole_secs() == second + 1 { count } else { 0 });
        }
    }

    /// Takes out the jobs if no user is left to send them.
    pub fn take_surplus(&mut self) -> Vec<Queued> {
        let unwanted = !self.jobs.is_empty() && self.cores.iter().all(|core| core.users.is_empty());
        let in_use = || self.busy.iter().any(|slot| self.owned.contains(slot));
        if unwanted && !in_use() { self.jobs.drain(..).collect() } else { Vec::new() }
    }

    /// Takes out every job, and lets the idle users go.
    pub fn clear(&mut self) -> Vec<Queued> {
        self.owned.clear();
        self.cores.iter_mut().for_each(|core| core.users.clear());
        self.jobs
            .drain(..)
            .chain(self.cores.iter_mut().flat_map(|core| core.arrivals.drain(..)))
            .collect()
    }

    pub fn report(&mut self, endpoint: EndpointId, now: Micros) -> Demand {
        self.roll_taken(now);
        self.has_news = false;
        self.refilled_to = self.jobs.len();
        let waiting = self.cores.iter().flat_map(|core| &core.users);
        let idle_users = waiting.filter(|Reverse((ready, _))| *ready <= now + LEASE).count() as u32;
        let draining_slots: Vec<_> = self.busy.difference(&self.owned).copied().collect();
        let users = idle_users + (self.busy.len() - draining_slots.len()) as u32;
        let per_lease =
            (self.taken.1.max(self.taken.2) * LEASE.whole_secs() as u32).min(MAX_SPARE_JOBS);
        Demand {
            endpoint: endpoint.0,
            queued_jobs: self.jobs.len() as u32,
            idle_users,
            wanted_jobs: if self.closed_loop && users > 0 { users + per_lease } else { 0 },
            uncounted: std::mem::take(&mut self.uncounted),
            draining_slots,
            unsent_jobs: std::mem::take(&mut self.unsent),
        }
    }
}

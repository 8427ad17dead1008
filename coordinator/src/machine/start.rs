//! Starting a run, or starting it again: waiting for its workers, and setting the schedule going.

use std::collections::BTreeSet;

use common::{Axis, Micros, StopReason, Study};

use super::Machine;
use super::member::Member;

/// A resumed run goes on without the workers that are not back by then.
const STRAGGLERS: Micros = Micros::from_secs(8);
/// Open files that a worker needs besides its connections to endpoints.
const OWN_FILES: u64 = 64;

impl Machine {
    fn workers_in(&self, region: Option<&String>) -> u32 {
        let counts = |member: &&Member| {
            member.takes_work() && region.is_none_or(|region| *region == member.log.region)
        };
        self.members.iter().filter(counts).count() as u32
    }

    pub(super) fn workers_against_expected(&self) -> String {
        let parts = self.spec.expected_workers.iter().map(|(region, expected)| {
            let place = region.as_ref().map_or(String::new(), |region| format!(" in {region}"));
            format!("{} of {expected}{place}", self.workers_in(region.as_ref()))
        });
        parts.collect::<Vec<_>>().join(", ")
    }

    pub(super) fn gather(&mut self, now: Micros, since: Micros) {
        let resumed = !self.log.steps.is_empty();
        let all_here = self
            .spec
            .expected_workers
            .iter()
            .all(|(region, expected)| self.workers_in(region.as_ref()) >= *expected);
        let enough = all_here || (resumed && self.workers_in(None) > 0 && now - since > STRAGGLERS);
        // By answering a lease, each shows its round trip and which slots it still uses.
        let settled = self.members.iter().all(|member| !member.has_share() || member.in_step);
        if enough && settled {
            self.gathering_since = None;
            if resumed { self.end_pause(now) } else { self.begin(now) }
        } else if now - since > self.wait_for_workers {
            let detail = format!(
                "after {}, the workers that had joined were {}",
                self.wait_for_workers,
                self.workers_against_expected()
            );
            self.stop(now, StopReason::NoWorkers, detail);
        }
    }

    fn begin(&mut self, now: Micros) {
        let present = self.members.iter().filter(|member| member.takes_work());
        let regions: BTreeSet<_> = present.map(|member| member.log.region.clone()).collect();
        self.log.regions = regions.into_iter().collect();
        for member in &mut self.members {
            member.find_region(&self.log.regions);
        }
        for region in self.spec.clone().plan.named_regions() {
            if !self.log.regions.contains(region) {
                self.note(
                    now,
                    format!("the profile names region {region}, but no worker is there"),
                );
            }
        }
        match self.short_of_files() {
            Some(detail) => self.stop(now, StopReason::Setup, detail),
            None => self.take_next_step(now),
        }
    }

    fn short_of_files(&self) -> Option<String> {
        let (plan, regions) = (&self.spec.plan, &self.log.regions);
        let users = match &self.spec.study {
            Some(Study::Sweep { axis: Axis::Concurrency, levels }) => {
                levels.iter().map(|&level| level as u32).max()?
            }
            _ => plan.load.shape.slots().filter(|_| plan.load.shape.is_closed_loop())?,
        };
        let endpoints =
            plan.endpoints.iter().filter(|endpoint| !endpoint.connection.http2).count() as u64;
        let weight = |region: &String| u64::from(plan.load.region_weight(region));
        let workers = || self.members.iter().filter(|member| member.takes_work());
        workers().find_map(|member| {
            let region = &member.log.region;
            let all_weights = if plan.load.replicate { weight(region) } else { regions.iter().map(weight).sum() };
            let neighbours = workers().filter(|other| other.region == member.region);
            let cores: u64 = neighbours.map(|other| u64::from(other.log.cores)).sum();
            let its_part = u64::from(users) * weight(region) * u64::from(member.log.cores);
            let needed = its_part.div_ceil((all_weights * cores).max(1)) * endpoints + OWN_FILES;
            (needed > member.open_files_limit).then(|| {
                let (name, limit) = (&member.log.name, member.open_files_limit);
                format!("worker {name} needs {needed} open files and may have {limit}; raise its hard limit (ulimit -Hn) or add workers")
            })
        })
    }
}

//! Starting a run, or starting it again: waiting for its workers, and setting the schedule going.

use std::collections::BTreeSet;

use common::{Micros, Money, Presence, Span, StopReason};

use super::Machine;
use super::budget::cost_of_time;
use super::feed::{Feed, HORIZON};
use super::member::Member;

/// A resumed run goes on without the workers that are not back by then.
const STRAGGLERS: Micros = Micros::from_secs(8);
/// Open files that a worker needs besides its connections to endpoints.
const OWN_FILES: u64 = 64;

impl Machine {
    /// Picks up what the journal's last coordinator left. `cap` replaces the run's own.
    pub(super) fn carry_on(&mut self, now: Micros, cap: Option<Money>) {
        let last_commit = self.log.now;
        let had_ended = std::mem::take(&mut self.log.ended);
        if had_ended || std::mem::take(&mut self.log.suspended) {
            (self.log.stop, self.log.suspended) = (None, false);
        }
        self.log.cap = cap.or(self.log.cap);
        self.note(now, "the coordinator resumed".into());

        let leases_end =
            self.members.iter().map(|member| member.log.lease_end).max().unwrap_or(last_commit);
        for place in 0..self.members.len() {
            let member = &mut self.members[place];
            member.find_region(&self.log.regions);
            if !member.is_present() {
                continue;
            } else if had_ended || self.spec.listen.is_none() {
                // Local workers end with their coordinator.
                member.set_presence(if had_ended { Presence::Left } else { Presence::Lost });
                member.heard = Micros::ZERO;
            } else {
                // The time of day may have moved while we were gone, so assume the longest lease.
                member.log.lease_end = now + proto::LEASE;
            }
        }

        let Some(logged) = self.log.steps.last_mut() else { return };
        self.feeds = Feed::all_of(
            &logged.step,
            &logged.feeds,
            &self.spec.plan,
            &self.log.regions,
            &self.workload,
        );
        if self.log.stop.is_some()
            || logged.clock.pauses.last().is_some_and(|pause| pause.until == Micros::NEVER)
        {
            logged.clock.stopped_at.take_if(|_| self.log.stop.is_none());
            logged.ended = None;
            return;
        }
        let clock = &mut logged.clock;
        let next_due = self.feeds.iter_mut().filter_map(Feed::next_due).min();
        let offered_until = match (clock.stopped_at.take(), next_due) {
            (Some(stopped_at), _) => stopped_at,
            (None, Some(next_due)) => clock.run_time(next_due).min(last_commit + HORIZON),
            (None, None) if logged.step.shape.is_closed_loop() => leases_end.min(now),
            (None, None) => last_commit + HORIZON,
        };
        let from = offered_until.max(clock.pauses.last().map_or(clock.start, |pause| pause.until));
        clock.pauses.push(Span { from, until: Micros::NEVER });
        clock.steady_until.take_if(|_| logged.ended.take().is_some());
        logged.ended = None;
        self.log.time_cost += cost_of_time(&self.spec.plan, &self.log.regions, from - last_commit);
        self.note_outage(Span { from: last_commit.min(from), until: now });
    }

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

    fn end_pause(&mut self, now: Micros) {
        let Some(logged) = self.log.steps.last() else { return };
        let until = now + self.lead(&logged.step);
        let Some(pause) =
            self.log.steps.last_mut().and_then(|logged| logged.clock.pauses.last_mut())
        else {
            return;
        };
        pause.until = until.max(pause.from);
        let outage = Span { from: pause.from, until: pause.until + HORIZON };
        self.note_outage(outage);
        self.orders_changed();
    }

    fn begin(&mut self, now: Micros) {
        let present = self.members.iter().filter(|member| member.takes_work());
        let regions: BTreeSet<_> = present.map(|member| member.log.region.clone()).collect();
        self.log.regions = regions.into_iter().collect();
        for member in &mut self.members {
            member.find_region(&self.log.regions);
        }
        let plan = &self.spec.clone().plan;
        let named = plan.endpoints.iter().flat_map(|endpoint| endpoint.regional_targets.keys());
        for region in named.chain(plan.load.region_weights.keys()).collect::<BTreeSet<_>>() {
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
        let users = plan.load.shape.slots().filter(|_| plan.load.shape.is_closed_loop())?;
        let endpoints =
            plan.endpoints.iter().filter(|endpoint| !endpoint.connection.http2).count() as u64;
        let weight =
            |region: &String| u64::from(plan.load.region_weights.get(region).copied().unwrap_or(1));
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

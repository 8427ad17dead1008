//! What must hold of the cluster: always, after each commit, and at the end.

use common::{
    Count, EndpointId, Histogram, Metric, Micros, Money, Presence, RequestTypeId, StopReason, Tally,
};
use worker::machine::succeeded;

use super::World;
use crate::node::Ended;

pub struct Ending {
    pub reason: StopReason,
    pub unknown: u64,
    pub lost_a_worker: bool,
    pub resumes: u32,
    pub recovered: bool,
    pub probes_repeated: bool,
    pub started_midway: bool,
    pub left_calls_unsent: bool,
}

impl World {
    pub(super) fn check_always(&self) {
        if let Some(cap) = self.plan.max_spend {
            let bill = self.endpoint.bill;
            assert!(bill <= cap, "the bill is {bill} under a cap of {cap}");
        }
        if let Some(slots) = self.plan.load.shape.slots().filter(|_| self.gentle) {
            let copies =
                if self.plan.load.replicate { self.disk.state.log.regions.len() } else { 1 };
            let in_flight: usize =
                self.hosts.iter().map(|host| host.node.load_in_flight(EndpointId(0))).sum();
            assert!(in_flight <= slots as usize * copies, "{in_flight} in flight in {slots} slots");
        }
    }

    /// The ended requests whose frames the journal says it has.
    fn reported(&self) -> impl Iterator<Item = &Ended> {
        let members = &self.disk.state.members;
        self.ended.iter().filter(|ended| {
            members.iter().any(|member| {
                member.incarnation == ended.incarnation && ended.frame <= member.acked_frame
            })
        })
    }

    fn stored(&self, count: Count) -> u64 {
        self.disk.state.cells.values().map(|totals| totals.tally.counts[count]).sum()
    }

    pub(super) fn check_journal(&self) {
        let state = &self.disk.state;
        let outcomes = [Count::Succeeded, Count::Failed, Count::Cancelled, Count::Unknown]
            .map(|count| self.stored(count))
            .iter()
            .sum::<u64>();
        assert_eq!(
            outcomes,
            self.reported().count() as u64,
            "the journal's outcomes are not those of its frames"
        );
        let open = self.disk.open_requests(|_| true);
        assert!(
            self.endpoint.requests <= outcomes + open,
            "a request was sent that the journal cannot account for"
        );
        let Some(cap) = self.plan.max_spend else { return };
        let committed: Money = state.members.iter().map(|member| member.account.committed()).sum();
        assert!(
            self.endpoint.bill <= committed + self.endpoint.unforeseeable,
            "the journal does not cover the bill"
        );
        assert!(committed <= cap, "more than the cap is granted");
    }

    pub(super) fn check_ending(&self) -> Ending {
        let state = &self.disk.state;
        let merged: Tally = state.cells.values().map(|totals| &totals.tally).sum();
        let successes = || self.reported().filter(|ended| succeeded(&ended.reply));
        let mut e2e = Histogram::default();
        successes().filter(|ended| !ended.frozen).for_each(|ended| e2e.record(ended.reply.end));
        assert_eq!(merged.latencies[Metric::E2e], e2e);
        assert_eq!(
            merged.counts[Count::OutputTokens],
            successes().map(|ended| ended.reply.usage.unwrap().output).sum::<u64>()
        );
        assert_eq!(
            merged.cost().possible(),
            state.members.iter().map(|member| member.account.spent).sum()
        );

        let unknown = self.disk.open_requests(|_| true);
        if unknown == 0 {
            let ends = [Count::SessionsCompleted, Count::SessionsFailed, Count::SessionsCut];
            let ended: u64 = ends.map(|end| merged.counts[end]).iter().sum();
            assert_eq!(ended, merged.counts[Count::SessionsStarted], "a session has no end");
            assert_eq!(
                self.reported().count() as u64,
                self.endpoint.requests,
                "a result is missing"
            );
            let (cost, endpoint) = (merged.cost(), &self.endpoint);
            assert!(cost.possible() >= endpoint.bill, "the possible spend is under the bill");
            assert_eq!(cost.billed, endpoint.stated, "replies with usage are not paid as billed");
            assert!(cost.spend() <= endpoint.bill.scaled(101, 100), "the spend is over the bill");
            assert_eq!(
                merged.counts[Count::WithoutUsage],
                endpoint.without_usage,
                "the wrong requests are free"
            );
        }
        let reason = state.log.stop.as_ref().unwrap().reason;
        assert!(
            matches!(reason, StopReason::Completed | StopReason::SpendCap),
            "{:?}",
            state.log.stop
        );
        assert!(
            reason == StopReason::Completed || self.plan.max_spend < Some(Money::from_usd(1.0)),
            "it stopped with money to spare"
        );
        assert!(!self.gentle || unknown == 0, "an orderly exit lost requests");
        if self.only_crashes {
            assert_eq!(unknown, 0, "a crash lost results");
            let stranded: Money = (state.members.iter())
                .filter(|member| member.presence != Presence::Live)
                .map(|member| member.account.unreported())
                .sum();
            assert_eq!(stranded, Money::ZERO, "a crash stranded money");
            let skipped = merged.counts[Count::SkippedInOutage];
            assert!(skipped == 0 || reason == StopReason::SpendCap, "a crash left requests unsent");
        }
        if reason == StopReason::Completed {
            self.check_the_whole_schedule_is_accounted_for();
        }
        let lost_a_worker = self.disk.events.iter().any(|event| event.text.ends_with("was lost"));
        let recovered = self.only_crashes && !self.last_results.is_empty();
        let probes_repeated =
            self.disk.events.iter().any(|event| event.text.contains("trying again"));
        Ending {
            reason,
            unknown,
            lost_a_worker,
            resumes: self.resumes,
            recovered,
            probes_repeated,
            started_midway: merged.counts[Count::SessionsMidway] > 0,
            left_calls_unsent: merged.counts[Count::CallsAfterFailure] > 0,
        }
    }

    fn check_the_whole_schedule_is_accounted_for(&self) {
        let state = &self.disk.state;
        let step = &state.log.steps.last().unwrap().step;
        let (closed_loop, has_sessions) =
            (step.shape.is_closed_loop(), self.plan.has_sessions(RequestTypeId(1)));
        let expected = match step.shape.requests {
            // A session's later turns can cross into another stage, or end with a failure.
            _ if has_sessions && !closed_loop => return,
            Some(requests) => requests,
            None if closed_loop => return,
            None => {
                let stages = self
                    .workload
                    .jobs(step, 0)
                    .map(|job| step.shape.stage_at(Micros(job.unwrap().due_us())));
                stages.filter(|&stage| step.is_measured(stage)).count() as u64
            }
        };
        let copies = if self.plan.load.replicate { state.log.regions.len() as u64 } else { 1 };
        let measured = |cell: common::Cell| {
            cell.step == step.id
                && step.is_measured(cell.stage)
                && cell.lane.endpoint == EndpointId(0)
        };
        let cells = state.cells.iter().filter(|(cell, _)| measured(**cell));
        let scheduled: u64 = cells.map(|(_, totals)| totals.tally.scheduled()).sum();
        assert_eq!(
            scheduled + self.disk.open_requests(measured),
            expected * copies,
            "the outcomes do not add up to the schedule"
        );
    }
}

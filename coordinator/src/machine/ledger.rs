//! What has happened in the run: its log, its merged results and its events.

use std::collections::VecDeque;

use common::plan::Plan;
use common::{
    AddedTokens, Cells, Count, Event, Histogram, MemberLog, Metric, Micros, RunLog, ServerSample,
    Span, StatedQuota, Step, StepClock, StepLog,
};
use journal::{AcceptedFrame, Commit};

use super::recent::Recent;

const EVENTS_IN_STATUS: usize = 8;
const MAX_OUTAGES: usize = 1000;
/// Every request has a record up to here. After that, each doubling of the run adds a fixed number.
const RECORDS_KEPT_WHOLE: u64 = 1_000_000;
const RECORDS_PER_DOUBLING: u64 = 50_000;

pub struct Ledger {
    pub log: RunLog,
    pub cells: Cells,
    pub recent: Recent,
    pub latest_events: VecDeque<String>,
    records_kept: u64,
    /// The frames, events and samples since the last commit.
    unstored: Commit,
    /// What the journal holds. A commit is whatever differs from it, so no change can be forgotten.
    stored_log: Option<RunLog>,
    stored_members: Vec<MemberLog>,
}

impl Ledger {
    pub fn new(log: RunLog, cells: Cells, records_kept: u64) -> Self {
        Self {
            log,
            cells,
            recent: Recent::default(),
            latest_events: VecDeque::new(),
            records_kept,
            unstored: Commit::default(),
            stored_log: None,
            stored_members: Vec::new(),
        }
    }

    /// Undoes the end of a run that is to go on. Gives whether it had ended.
    pub fn reopen(&mut self, now: Micros) -> bool {
        let had_ended = std::mem::take(&mut self.log.ended);
        if std::mem::take(&mut self.log.suspended) || had_ended {
            self.log.stop = None;
        }
        self.log.steps.last_mut().into_iter().for_each(|logged| logged.ended = None);
        self.note(now, "the coordinator resumed".into());
        had_ended
    }

    /// The variant of the run's plan that its latest step runs under.
    pub fn current_plan<'a>(&self, plan: &'a Plan) -> &'a Plan {
        self.log.steps.last().map_or(plan, |logged| plan.of(&logged.step))
    }

    pub fn note(&mut self, now: Micros, text: String) {
        self.show(text.clone());
        self.unstored.events.push(Event { at: now, text });
    }

    /// For whoever is watching. It is not stored.
    pub fn show(&mut self, text: String) {
        tracing::debug!("{}", common::plain(&text));
        if self.latest_events.back() != Some(&text) {
            self.latest_events.push_back(text);
            self.latest_events.drain(..self.latest_events.len().saturating_sub(EVENTS_IN_STATUS));
        }
    }

    /// Keeps the highest count of server-added tokens for each lane and request type. Gives the
    /// count that it replaced, if any.
    pub fn raise_added_tokens(&mut self, added: AddedTokens) -> Option<u32> {
        let (all, key) = (&mut self.log.added_tokens, |one: &AddedTokens| {
            (one.variant, one.lane, one.request_type)
        });
        match all.binary_search_by_key(&key(&added), key) {
            Ok(place) if all[place].tokens >= added.tokens => None,
            Ok(place) => Some(std::mem::replace(&mut all[place], added).tokens),
            Err(place) => {
                all.insert(place, added);
                None
            }
        }
    }

    pub fn set_quota(&mut self, quota: StatedQuota) {
        let (all, key) =
            (&mut self.log.quotas, |one: &StatedQuota| (one.variant, one.lane, one.request_type));
        match all.binary_search_by_key(&key(&quota), key) {
            Ok(place) => all[place] = quota,
            Err(place) => all.insert(place, quota),
        }
    }

    pub fn note_outage(&mut self, outage: Span) {
        add_span(&mut self.log.outages, outage);
    }

    pub fn add_server_sample(&mut self, sample: ServerSample) {
        self.unstored.server_samples.push(sample);
    }

    pub fn add_frame(&mut self, now: Micros, accepted: AcceptedFrame) {
        for (key, totals) in &accepted.results.pieces {
            self.cells.entry(key.cell).or_default().merge(totals);
            self.recent.add(now, key, &totals.tally);
            if totals.tally.counts[Count::SkippedInOutage] > 0 {
                let from = Micros::from_secs(key.second);
                self.note_outage(Span { from, until: from + Micros::SECOND });
            }
        }
        self.records_kept += u64::from(accepted.frame.record_count);
        self.unstored.frames.push(accepted);
    }

    pub fn begin_step(&mut self, step: Step, start: Micros) {
        let earlier = self.log.steps.last_mut().into_iter().flat_map(|logged| &mut logged.progress);
        earlier.for_each(|progress| progress.unsent.clear());
        let clock = StepClock { start, ..StepClock::default() };
        self.log.steps.push(StepLog {
            step,
            clock,
            progress: Vec::new(),
            ended: None,
            trial: None,
        });
    }

    /// Nothing more is sent in the current step. What is in flight drains.
    pub fn stop_step(&mut self, now: Micros) {
        if let Some(StepLog { clock, ended: None, .. }) = self.log.steps.last_mut() {
            clock.stopped_at.get_or_insert(now);
        }
    }

    /// Workers keep the record of one request in this many.
    pub fn record_one_in(&self) -> u32 {
        let extra = self.records_kept.checked_sub(RECORDS_KEPT_WHOLE);
        1 << extra.map_or(0, |extra| 1 + extra / RECORDS_PER_DOUBLING).min(24)
    }

    /// The time from which a worker's tokens are missing, if it last reported at `last_seen`.
    /// That is earlier than `last_seen`, as a request is reported only when it ends.
    pub fn unreported_since(&self, last_seen: Micros) -> Micros {
        let replies = self.cells.values().map(|totals| &totals.tally.latencies[Metric::E2e]);
        let longest_mean_ms = replies.filter_map(Histogram::mean_ms).fold(0.0, f64::max);
        last_seen - Micros::SECOND.max(Micros::from_secs_f64(longest_mean_ms / 1e3))
    }

    /// Whatever the journal lacks. The passing of time alone is stored once a second.
    pub fn take_commit<'a>(
        &mut self,
        now: Micros,
        members: impl Iterator<Item = &'a MemberLog>,
    ) -> Option<Commit> {
        for member in members {
            match self.stored_members.get_mut(member.id.index()) {
                Some(stored) if stored == member => continue,
                Some(stored) => stored.clone_from(member),
                None => self.stored_members.push(member.clone()),
            }
            self.unstored.members.push(member.clone());
        }
        let log_is_stored = self.stored_log.as_mut().is_some_and(|stored| {
            stored.time_cost = self.log.time_cost;
            *stored == self.log
        });
        let Commit { members, frames, events, .. } = &self.unstored;
        let is_quiet =
            log_is_stored && members.is_empty() && frames.is_empty() && events.is_empty();
        if is_quiet && now - self.log.now < Micros::SECOND {
            return None;
        }
        self.log.now = now;
        self.stored_log = Some(self.log.clone());
        Some(Commit { log: self.log.clone(), ..std::mem::take(&mut self.unstored) })
    }
}

/// Adds `outage` to a sorted list of spans that do not touch.
fn add_span(spans: &mut Vec<Span>, outage: Span) {
    *spans = Span::union(spans.drain(..).chain([outage]));
    if spans.len() > MAX_OUTAGES {
        let closest = (1..spans.len())
            .min_by_key(|&next| spans[next].from - spans[next - 1].until)
            .unwrap_or(1);
        spans[closest - 1].until = spans.remove(closest).until;
    }
}

#[cfg(test)]
mod tests {
    use common::{MemberId, Money};

    use super::*;

    #[test]
    fn outages_join_only_where_they_touch_in_whatever_order_they_come() {
        let span = |(from, until)| Span { from: Micros(from), until: Micros(until) };
        let mut spans = Vec::new();
        for outage in [(50, 60), (10, 20), (30, 40), (38, 50), (12, 13)] {
            add_span(&mut spans, span(outage));
        }
        assert_eq!(spans, [(10, 20), (30, 60)].map(span));
    }

    #[test]
    fn a_commit_holds_exactly_what_changed() {
        let mut ledger = Ledger::new(RunLog::default(), Cells::new(), 0);
        let mut members = [0, 1].map(|id| MemberLog { id: MemberId(id), ..MemberLog::default() });
        assert_eq!(ledger.take_commit(Micros(1), members.iter()).unwrap().members, members);
        ledger.log.time_cost = Money(5);
        assert!(ledger.take_commit(Micros(2), members.iter()).is_none());
        members[1].account.granted = Money(7);
        assert_eq!(ledger.take_commit(Micros(3), members.iter()).unwrap().members, members[1..]);
        ledger.log.cap = Some(Money(9));
        assert_eq!(ledger.take_commit(Micros(4), members.iter()).unwrap().log.cap, Some(Money(9)));
    }
}

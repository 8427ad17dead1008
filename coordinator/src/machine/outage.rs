//! Times without the full load, and the pause in the schedule while there is no coordinator.

use common::{Histogram, Metric, Micros, Money, Presence, Span};
use proto::LEASE;

use super::Machine;
use super::feed::{Feed, HORIZON};

const MAX_OUTAGES: usize = 1000;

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

impl Machine {
    pub(super) fn note_outage(&mut self, outage: Span) {
        add_span(&mut self.log.outages, outage);
    }

    /// From when the timeline lacks tokens of a worker that was last heard at `heard`: those of the
    /// requests that had not ended by its last frame.
    pub(super) fn unreported_since(&self, heard: Micros) -> Micros {
        let replies = self.cells.values().map(|totals| &totals.tally.latencies[Metric::E2e]);
        let longest_mean_ms = replies.filter_map(Histogram::mean_ms).fold(0.0, f64::max);
        heard - Micros::SECOND.max(Micros::from_secs_f64(longest_mean_ms / 1e3))
    }

    /// Picks up what the journal's last coordinator left. `cap` replaces the run's own.
    pub(super) fn carry_on(&mut self, now: Micros, cap: Option<Money>) {
        let (last_commit, had_ended) = (self.log.now, std::mem::take(&mut self.log.ended));
        if std::mem::take(&mut self.log.suspended) || had_ended {
            self.log.stop = None;
        }
        self.log.cap = cap.or(self.log.cap);
        self.note(now, "the coordinator resumed".into());
        if let Some(logged) = self.log.steps.last_mut() {
            let (plan, regions) = (&self.spec.plan, &self.log.regions);
            self.feeds = Feed::all_of(&logged.step, &logged.feeds, plan, regions, &self.workload);
            logged.ended = None;
        }
        if let Some(paused) = self.begin_pause(now, last_commit) {
            self.log.time_cost +=
                self.spec.plan.cost_of_time(&self.log.regions, paused - last_commit);
        }
        if self.spec.listen.is_none() && !had_ended && !self.log.steps.is_empty() {
            self.note_outage(Span { from: self.unreported_since(last_commit), until: now });
        }
        for member in &mut self.members {
            member.find_region(&self.log.regions);
            if member.is_present() && !had_ended && self.spec.listen.is_some() {
                // The time of day may have moved while we were gone, so assume the longest lease.
                member.log.lease_end = now + LEASE;
                continue;
            }
            // Local workers end with their coordinator, and an ended run has dismissed its own.
            member.heard = Micros::ZERO;
            if member.is_present() {
                member.set_presence(if had_ended { Presence::Left } else { Presence::Lost });
            }
        }
    }

    /// A coordinator that was frozen, or stuck on its disk, was as good as gone for that time.
    pub(super) fn notice_own_stall(&mut self, now: Micros) {
        let stall = now - self.last_turn;
        if stall < HORIZON {
            return;
        }
        self.note(now, format!("the coordinator stood still for {stall}"));
        for member in self.members.iter_mut().filter(|member| member.is_present()) {
            // Their silence was our own deafness.
            member.heard = now;
            member.awaited_lease = None;
            // Only an answer to a new lease shows that the last one was fresh.
            (member.in_step, member.knows_orders) = (false, false);
        }
        // A worker that thought the step was over has let its users go.
        (0..self.members.len()).for_each(|place| self.reconsider(place));
        if self.begin_pause(now, self.last_turn).is_some() {
            self.gathering_since = Some(now);
        }
    }

    /// Stops the schedule where the workers ran out of work. Gives that time, if it is a new pause.
    fn begin_pause(&mut self, now: Micros, last_turn: Micros) -> Option<Micros> {
        let logged = self.log.steps.last_mut().filter(|_| self.log.stop.is_none())?;
        let (clock, closed_loop) = (&mut logged.clock, logged.step.shape.is_closed_loop());
        let stopped_at = clock.stopped_at.take();
        let running_since = clock.pauses.last().map_or(clock.start, |pause| pause.until);
        if running_since == Micros::NEVER {
            return None;
        }
        let leases_end = self.members.iter().map(|member| member.log.lease_end).max();
        let next_due = self.feeds.iter_mut().filter_map(Feed::next_due).min();
        let offered_until = match stopped_at {
            Some(stopped_at) => stopped_at,
            // Local workers did not outlive their coordinator.
            None if closed_loop && self.spec.listen.is_none() && self.links.is_empty() => last_turn,
            None if closed_loop => leases_end.unwrap_or(last_turn).min(now),
            None => clock.run_time(next_due.unwrap_or(Micros::NEVER)).min(last_turn + HORIZON),
        };
        let from = offered_until.max(running_since);
        clock.pauses.push(Span { from, until: Micros::NEVER });
        clock.steady_until.take_if(|until| stopped_at.is_some_and(|stopped| *until > stopped));
        self.note_outage(Span { from: last_turn.min(from), until: now.max(from) });
        self.orders_changed();
        Some(from)
    }

    pub(super) fn end_pause(&mut self, now: Micros) {
        let Some(lead) = self.log.steps.last().map(|logged| self.lead(&logged.step)) else {
            return;
        };
        let pauses = self.log.steps.last_mut().map(|logged| &mut logged.clock.pauses);
        let Some(pause) = pauses.and_then(|pauses| pauses.last_mut()) else { return };
        pause.until = (now + lead).max(pause.from);
        // The load takes a moment to build up again.
        let outage = Span { from: pause.from, until: pause.until + HORIZON };
        self.note_outage(outage);
        self.orders_changed();
    }
}

#[cfg(test)]
mod tests {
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
}

//! Taking in frames: each exactly once, in order, and only if it makes sense.

use common::{Cell, Count, Health, Lane, Micros, Money, PieceKey, Presence, Results, Span};
use journal::AcceptedFrame;
use proto::Frame;

use super::member::Member;
use super::{LinkId, Machine};

/// No honest worker's estimate of run time is this far ahead.
const MAX_CLOCK_ERROR: Micros = Micros::from_secs(600);

impl Machine {
    pub fn frame(&mut self, now: Micros, link: LinkId, frame: Frame) {
        let Some(&place) = self.links.get(&link) else { return };
        let (sent_us, lease_mark) = (frame.sent_us, frame.lease_mark);
        let (was_ready, mut leaving) =
            (self.members[place].is_ready(), self.members[place].log.presence == Presence::Leaving);
        leaving |= frame.leaving;
        if frame.number > self.members[place].log.frame_mark {
            match self.check(now, &self.members[place], &frame) {
                Ok(results) => self.accept(now, place, frame, results),
                Err(cause) => return self.refuse(now, link, cause),
            }
        }
        let member = &mut self.members[place];
        (member.heard, member.its_time, member.owed_lease) =
            (now, member.its_time.max(sent_us), true);
        if let Some((_, sent)) = member.awaited_lease.take_if(|(number, _)| *number <= lease_mark) {
            member.round_trip = member.round_trip.into_iter().chain([now - sent]).min();
            member.in_step = true;
        }
        // A worker that speaks but does not hear stays lost, and its lease is not renewed.
        if member.is_unresponsive(now) {
            return;
        }
        member.renewal = (sent_us, now);
        match (member.log.presence, leaving) {
            (Presence::Live | Presence::Lost, true) => {
                self.change_presence(now, place, Presence::Leaving, "is draining")
            }
            (Presence::Lost, false) => self.change_presence(now, place, Presence::Live, "is back"),
            (Presence::Live, false) if !was_ready && !self.log.steps.is_empty() => {
                self.change_presence(now, place, Presence::Live, "joined");
            }
            _ => {}
        }
    }

    fn check(&self, now: Micros, member: &Member, frame: &Frame) -> Result<Results, String> {
        let results = frame
            .results
            .as_ref()
            .map(Results::try_from)
            .transpose()
            .map_err(|error| error.to_string())?;
        let results = results.unwrap_or_default();
        let is_its_lane = |lane: Lane| {
            Some(lane.region) == member.region
                && (lane.endpoint as usize) < self.spec.plan.endpoints.len()
        };
        let is_its_cell = |cell: Cell| {
            let stages = self
                .log
                .steps
                .get(cell.step as usize)
                .map_or(0, |logged| logged.step.shape.stages.len());
            is_its_lane(cell.lane)
                && (cell.stage as usize) < stages
                && (cell.request_type as usize) < self.spec.plan.requests.len()
        };
        let holding = frame.holding.iter().map(|held| held.cell);
        let records =
            frame.slowest.iter().chain(frame.traced.iter().flat_map(|traced| &traced.record));
        let mut cells =
            holding.chain(records.map(|record| record.cell)).map(|cell| cell.map(Cell::from));
        let mut seconds = results
            .pieces
            .keys()
            .map(|key| key.second)
            .chain(results.flows.keys().map(|key| key.0));

        let outcomes = results.pieces.values().map(|totals| totals.tally.scheduled());
        let reported = outcomes
            .chain(frame.holding.iter().map(|held| held.requests))
            .fold(0, u64::saturating_add);
        let dealt: u64 = member.log.open_requests().map(|(_, count)| count).sum();
        let (purse, account) = (frame.purse.unwrap_or_default(), member.log.account);
        let faults = [
            (
                frame.number != member.log.frame_mark + 1
                    || frame.lease_mark > member.log.lease_mark,
                "is out of sequence",
            ),
            (
                !cells.all(|cell| cell.is_some_and(is_its_cell))
                    || !results.pieces.keys().all(|key| is_its_cell(key.cell))
                    || !results.flows.keys().all(|key| is_its_lane(key.1)),
                "names a step, endpoint, region or request type that is not its own",
            ),
            (
                seconds.any(|second| second > (now + MAX_CLOCK_ERROR).whole_secs()),
                "has results from the future",
            ),
            (reported > dealt, "reports more requests than it was given"),
            (
                purse.spent < account.spent.0
                    || !(account.returned.0..=account.granted.0).contains(&purse.returned),
                "has accounts that do not add up",
            ),
        ];
        match faults.iter().find(|(found, _)| *found) {
            Some((_, fault)) => Err(format!("frame {} {fault}", frame.number)),
            None => Ok(results),
        }
    }

    fn accept(&mut self, now: Micros, place: usize, mut frame: Frame, results: Results) {
        let current_step = self.log.steps.last().map(|logged| logged.step.id);
        let appetites = std::mem::take(&mut frame.appetites);
        let appetites: Vec<_> =
            appetites.into_iter().filter(|_| frame.step == current_step).collect();
        let region = self.members[place].region;
        for appetite in &appetites {
            self.uncount(frame.step(), appetite.endpoint, region, appetite.uncounted);
            let feed = self.feeds.iter_mut().find(|feed| feed.serves(appetite.endpoint, region));
            if let Some(slots) = feed.and_then(|feed| feed.slots.as_mut()) {
                slots.note_lingering(place, frame.lease_mark, &appetite.lingering_slots);
            }
        }
        let member = &mut self.members[place];
        member.changed = true;
        member.appetites =
            appetites.into_iter().map(|appetite| (appetite.endpoint, appetite)).collect();
        member.in_flight = frame.in_flight;
        member.purse = frame.purse.unwrap_or_default();
        let log = &mut member.log;
        log.frame_mark = frame.number;
        (log.account.spent, log.account.returned) =
            (Money(member.purse.spent), Money(member.purse.returned));
        log.holding = frame
            .holding
            .iter()
            .filter_map(|held| Some((held.cell?.into(), held.requests)))
            .collect();
        log.unconfirmed.retain(|entry| entry.0 > frame.lease_mark);
        if let Some(health) =
            frame.health_json.as_ref().and_then(|json| serde_json::from_str::<Health>(json).ok())
        {
            log.health.merge(&health);
            if let Some(cores_used) = common::ratio(health.cpu.0, health.watched.0) {
                member.cpu = cores_used / f64::from(log.cores);
            }
        }
        let worker = log.name.clone();
        self.store(now, AcceptedFrame { worker, frame, results });
    }

    /// Requests that were dealt but will not count toward the step's total.
    pub(super) fn uncount(&mut self, step: u32, endpoint: u32, region: Option<u32>, requests: u64) {
        let Some(logged) = self.log.steps.last().filter(|logged| logged.step.id == step) else {
            return;
        };
        let shape = &logged.step.shape;
        // An open loop's schedule has moved on by the time that its last sessions fall short.
        let can_make_up = |counted| {
            shape.is_closed_loop()
                || Some(counted) < shape.requests
                || logged.clock.stopped_at.is_some()
                || self.gathering_since.is_some()
        };
        if let Some(feed) = self
            .feeds
            .iter_mut()
            .find(|feed| feed.serves(endpoint, region) && can_make_up(feed.progress.counted))
        {
            feed.progress.counted = feed.progress.counted.saturating_sub(requests);
        }
    }

    /// Books the arrivals that no worker ever got.
    pub(super) fn store_missed(&mut self, now: Micros) {
        let mut results = Results::default();
        for (cell, due) in std::mem::take(&mut self.missed) {
            let key = PieceKey { second: due.whole_secs(), cell, ..PieceKey::default() };
            results.pieces.entry(key).or_default().tally.add(Count::SkippedInOutage, 1);
            results.flows.entry((due.whole_secs(), cell.lane)).or_default().due += 1;
        }
        if !results.pieces.is_empty() {
            let frame = Frame { results: Some((&results).into()), ..Frame::default() };
            self.store(now, AcceptedFrame { worker: String::new(), frame, results });
        }
    }

    fn store(&mut self, now: Micros, accepted: AcceptedFrame) {
        for (key, totals) in &accepted.results.pieces {
            self.cells.entry(key.cell).or_default().merge(totals);
            self.recent.add(now, key, &totals.tally);
            if totals.tally.counts[Count::SkippedInOutage] > 0 {
                let from = Micros::from_secs(key.second);
                self.note_outage(Span { from, until: from + Micros::SECOND });
            }
            let step = &self.log.steps[key.cell.step as usize].step;
            if let Some(stop) =
                self.stop_watch.observe(now, &self.spec.plan, step, key.cell, &totals.tally)
            {
                self.stop(now, stop.reason, stop.detail);
            }
        }
        self.records_kept += u64::from(accepted.frame.record_count);
        self.commit.frames.push(accepted);
    }
}

//! The coordinator's view of one worker, and the lease that it is putting together for it.

use std::collections::BTreeMap;

use common::{Cell, MemberLog, Micros, Money, Presence};
use proto::{Appetite, Deal, Job, LEASE, Lease, Message, Purse};

use super::LinkId;

/// Longer than a lease, so a silent worker has stopped sending by the time it is called lost.
pub const SILENCE: Micros = Micros(LEASE.0 + 250_000);
/// Loading a large tokenizer can take this long.
const PREPARING: Micros = Micros::from_secs(60);
const CLOCK_DRIFT: Micros = Micros::from_millis(10);
const MAX_JOB_BYTES_PER_LEASE: usize = 8 << 20;

#[derive(Default)]
pub struct Member {
    pub log: MemberLog,
    /// `log` differs from the journal's copy.
    pub changed: bool,
    pub link: Option<LinkId>,
    /// Its place in the run's regions, once they are fixed.
    pub region: Option<u32>,
    pub open_files_limit: u64,
    pub heard: Micros,
    /// The latest reading of its own clock.
    pub its_time: u64,
    /// The message that its lease runs from: its own time, and ours when it came.
    pub renewal: (u64, Micros),
    /// The oldest lease that it has not confirmed, and when that was sent.
    pub awaited_lease: Option<(u64, Micros)>,
    /// The least time that it has taken to confirm a lease.
    pub round_trip: Option<Micros>,
    /// It has answered a lease from this coordinator process.
    pub in_step: bool,

    // As of its latest frame.
    pub purse: Purse,
    pub appetites: BTreeMap<u32, Appetite>,
    pub in_flight: u32,
    pub cpu: f64,

    // For its next lease.
    pub owed_lease: bool,
    pub knows_orders: bool,
    pub keep: Money,
    deals: BTreeMap<u32, Deal>,
    dealt: BTreeMap<Cell, u64>,
    dealt_bytes: usize,
}

impl Member {
    pub fn new(log: MemberLog, now: Micros) -> Self {
        Self { log, heard: now, changed: true, ..Self::default() }
    }

    /// It has prepared, which its first frame shows.
    pub fn is_ready(&self) -> bool {
        self.log.frame_mark > 0
    }

    pub fn is_present(&self) -> bool {
        matches!(self.log.presence, Presence::Live | Presence::Leaving)
    }

    /// It has a share of the load, even if its link is down for a moment.
    pub fn has_share(&self) -> bool {
        self.log.presence == Presence::Live && self.is_ready()
    }

    pub fn takes_work(&self) -> bool {
        self.has_share() && self.link.is_some()
    }

    pub fn is_unresponsive(&self, now: Micros) -> bool {
        let deaf = self.awaited_lease.is_some_and(|(_, sent)| now - sent > SILENCE);
        deaf || now - self.heard
            > if self.is_ready() || self.link.is_none() { SILENCE } else { PREPARING }
    }

    pub fn find_region(&mut self, regions: &[String]) {
        self.region =
            regions.iter().position(|region| *region == self.log.region).map(|place| place as u32);
    }

    pub fn set_presence(&mut self, presence: Presence) {
        self.log.presence = presence;
        self.changed = true;
    }

    pub fn has_open_requests(&self, step: u32) -> bool {
        self.log.open_requests().any(|(cell, _)| cell.step == step) || !self.dealt.is_empty()
    }

    /// Requests on their way to it, which its appetite does not show yet.
    pub fn requests_on_the_way(&self, step: u32, endpoint: u32) -> u64 {
        let unconfirmed = self.log.unconfirmed.iter();
        unconfirmed
            .filter(|(_, cell, _)| (cell.step, cell.lane.endpoint) == (step, endpoint))
            .map(|entry| entry.2)
            .sum()
    }

    pub fn deal(&mut self, endpoint: u32) -> &mut Deal {
        self.owed_lease = true;
        self.deals.entry(endpoint).or_insert_with(|| Deal { endpoint, ..Deal::default() })
    }

    pub fn give(&mut self, cell: Cell, job: Job) {
        *self.dealt.entry(cell).or_default() += job.turns.len() as u64;
        self.dealt_bytes += job.encoded_len();
        self.deal(cell.lane.endpoint).jobs.push(job);
    }

    pub fn jobs_in_next_lease(&self, endpoint: u32) -> u64 {
        self.deals.get(&endpoint).map_or(0, |deal| deal.jobs.len() as u64)
    }

    pub fn lease_is_full(&self) -> bool {
        self.dealt_bytes >= MAX_JOB_BYTES_PER_LEASE
    }

    /// Numbers its next lease, and books what that carries.
    pub fn issue_lease(&mut self, now: Micros) -> Lease {
        let number = self.log.lease_mark + 1;
        let (echo_us, heard) = self.renewal;
        self.log.lease_mark = number;
        self.log.lease_end = self.log.lease_end.max(heard + LEASE + CLOCK_DRIFT);
        let dealt = std::mem::take(&mut self.dealt);
        self.log.unconfirmed.extend(dealt.into_iter().map(|(cell, count)| (number, cell, count)));
        self.awaited_lease.get_or_insert((number, now));
        (self.changed, self.owed_lease, self.dealt_bytes) = (true, false, 0);
        Lease {
            number,
            frame_mark: self.log.frame_mark,
            echo_us,
            heard_us: heard.0,
            sent_us: now.0,
            granted: self.log.account.granted.0,
            keep: self.keep.0,
            deals: std::mem::take(&mut self.deals).into_values().collect(),
            ..Lease::default()
        }
    }
}

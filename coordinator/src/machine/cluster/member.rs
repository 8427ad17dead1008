//! The coordinator's view of one worker, and the lease that it is putting together for it.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut, Index, IndexMut};

use common::{
    AssignedJobs, Cell, EndpointId, Health, MemberId, MemberLog, Micros, Money, Presence, RegionId,
    StepId,
};
use proto::{Assignment, Budget, Demand, Frame, Hello, Job, LEASE, Lease, Message};

use super::link::LinkId;

/// Longer than a lease, so a silent worker has stopped sending by the time it is called lost.
pub const SILENCE: Micros = Micros(LEASE.0 + 250_000);
/// Loading a large tokenizer can take this long.
const PREPARING: Micros = Micros::from_secs(60);
const CLOCK_DRIFT: Micros = Micros::from_millis(10);
const MAX_JOB_BYTES_PER_LEASE: usize = 8 << 20;

/// Every worker process that has joined the run, in the order of their ids.
#[derive(Default)]
pub struct Members(pub Vec<Member>);

impl Deref for Members {
    type Target = [Member];
    fn deref(&self) -> &[Member] {
        &self.0
    }
}

impl DerefMut for Members {
    fn deref_mut(&mut self) -> &mut [Member] {
        &mut self.0
    }
}

impl Index<MemberId> for Members {
    type Output = Member;
    fn index(&self, id: MemberId) -> &Member {
        &self.0[id.index()]
    }
}

impl IndexMut<MemberId> for Members {
    fn index_mut(&mut self, id: MemberId) -> &mut Member {
        &mut self.0[id.index()]
    }
}

/// Work that was assigned to a worker and never reached it.
#[derive(Default)]
pub struct Undelivered {
    pub requests: Vec<(Cell, u64)>,
    /// Known only for a local worker.
    pub jobs: Vec<AssignedJobs>,
}

#[derive(Default)]
pub struct Member {
    pub log: MemberLog,
    pub link: Option<LinkId>,
    /// `None` until the run's regions are fixed.
    pub region: Option<RegionId>,
    pub open_files_limit: u64,
    pub last_seen: Micros,
    /// The latest reading of its own clock.
    pub last_sent_us: u64,
    /// The message from which the worker's lease is timed: its send time on the worker's clock, and
    /// its arrival in run time.
    renewal: (u64, Micros),
    /// The oldest lease that it has not acknowledged, and when that was sent.
    oldest_unacked_lease: Option<(u64, Micros)>,
    /// The least time that it has taken to acknowledge a lease.
    pub round_trip: Option<Micros>,
    /// It has acknowledged a lease since it connected, or since the coordinator stalled.
    pub is_synced: bool,

    // As of its latest frame.
    pub budget: Budget,
    pub demands: BTreeMap<EndpointId, Demand>,
    pub in_flight: u32,
    pub retry_at: Micros,
    pub cpu: f64,

    // For its next lease.
    pub needs_lease: bool,
    pub knows_step: bool,
    pub max_balance: Money,
    assignments: BTreeMap<EndpointId, Assignment>,
    assigned: BTreeMap<Cell, u64>,
    assigned_bytes: usize,
}

impl Member {
    pub fn new(now: Micros, log: MemberLog, regions: &[String]) -> Self {
        let mut member = Self { log, last_seen: now, ..Self::default() };
        member.find_region(regions);
        member
    }

    pub fn id(&self) -> MemberId {
        self.log.id
    }

    /// It has prepared, which its first frame shows.
    pub fn is_ready(&self) -> bool {
        self.log.acked_frame > 0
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

    /// It has sent nothing, or acknowledged nothing, for too long.
    pub fn is_unresponsive(&self, now: Micros) -> bool {
        let allowed = if self.is_ready() || self.link.is_none() { SILENCE } else { PREPARING };
        now - self.last_seen > allowed
            || self.oldest_unacked_lease.is_some_and(|(_, sent)| now - sent > SILENCE)
    }

    pub fn find_region(&mut self, regions: &[String]) {
        self.region = RegionId::of(regions).find(|&region| regions[region] == self.log.region);
    }

    pub fn connect(&mut self, now: Micros, link: LinkId, hello: &Hello) {
        (self.link, self.open_files_limit) = (Some(link), hello.open_files_limit);
        self.last_sent_us = hello.sent_us;
        self.resync(now);
        if self.is_present() {
            self.renewal = (hello.sent_us, now);
        }
    }

    /// Gives it a fresh chance to answer, and tells it the step again.
    pub fn resync(&mut self, now: Micros) {
        (self.last_seen, self.oldest_unacked_lease) = (now, None);
        (self.is_synced, self.knows_step) = (false, false);
    }

    /// Notes that the worker is alive, which even a repeated frame shows. Gives whether its lease
    /// is renewed. It is not renewed while the worker fails to acknowledge our leases.
    pub fn renew(&mut self, now: Micros, frame: &Frame) -> bool {
        (self.last_seen, self.needs_lease) = (now, true);
        self.last_sent_us = self.last_sent_us.max(frame.sent_us);
        let acked =
            self.oldest_unacked_lease.take_if(|(sequence, _)| *sequence <= frame.acked_lease);
        if let Some((_, sent)) = acked {
            self.round_trip = self.round_trip.into_iter().chain([now - sent]).min();
            self.is_synced = true;
        }
        let is_responsive = !self.is_unresponsive(now);
        if is_responsive {
            self.renewal = (frame.sent_us, now);
        }
        is_responsive
    }

    /// Takes its state from a new frame that has been checked.
    pub fn accept(&mut self, frame: &Frame) {
        (self.in_flight, self.retry_at) = (frame.in_flight, Micros(frame.retry_at_us));
        self.budget = frame.budget.unwrap_or_default();
        let log = &mut self.log;
        log.acked_frame = frame.sequence;
        log.account.spent = Money(self.budget.spent);
        log.account.returned = Money(self.budget.returned);
        let pending =
            frame.pending.iter().filter_map(|held| Some((held.cell?.into(), held.requests)));
        log.pending = pending.collect();
        log.unconfirmed.retain(|&(lease, ..)| lease > frame.acked_lease);
        log.unconfirmed_jobs.retain(|jobs| jobs.lease > frame.acked_lease);
        if let Some(health) =
            frame.health_json.as_ref().and_then(|json| serde_json::from_str::<Health>(json).ok())
        {
            log.health.merge(&health);
            if let Some(cores_used) = common::ratio(health.cpu.0, health.watched.0) {
                self.cpu = cores_used / f64::from(log.cores);
            }
        }
    }

    /// Takes back the requests of the leases after `acked_lease`, which it never received.
    pub fn take_undelivered(&mut self, acked_lease: u64) -> Undelivered {
        let requests = self.log.unconfirmed.extract_if(.., |&mut (lease, ..)| lease > acked_lease);
        let jobs = self.log.unconfirmed_jobs.extract_if(.., |jobs| jobs.lease > acked_lease);
        Undelivered {
            requests: requests.map(|(_, cell, requests)| (cell, requests)).collect(),
            jobs: jobs.collect(),
        }
    }

    /// Notes which jobs a lease carries.
    pub fn log_jobs(&mut self, lease: &Lease) {
        let logged = &mut self.log.unconfirmed_jobs;
        for assignment in &lease.assignments {
            let (lease, endpoint) = (lease.sequence, EndpointId(assignment.endpoint));
            for index in assignment.jobs.iter().map(|job| job.index) {
                let continues = |run: &&mut AssignedJobs| {
                    (run.lease, run.endpoint) == (lease, endpoint)
                        && index > run.last
                        && (run.stride == 0 || index == run.last + run.stride)
                };
                match logged.last_mut().filter(continues) {
                    Some(run) => (run.stride, run.last) = (index - run.last, index),
                    None => logged.push(AssignedJobs {
                        lease,
                        endpoint,
                        first: index,
                        stride: 0,
                        last: index,
                    }),
                }
            }
        }
    }

    pub fn has_open_requests(&self, step: StepId) -> bool {
        self.log.open_requests().any(|(cell, _)| cell.step == step) || !self.assigned.is_empty()
    }

    /// Work that its latest demand does not show yet: requests on their way, and jobs in its next lease.
    pub fn on_the_way(&self, step: StepId, endpoint: EndpointId) -> u64 {
        let sent = self
            .log
            .unconfirmed
            .iter()
            .filter(|(_, cell, _)| (cell.step, cell.lane.endpoint) == (step, endpoint));
        let next = self.assignments.get(&endpoint).map_or(0, |assignment| assignment.jobs.len());
        sent.map(|&(.., requests)| requests).sum::<u64>() + next as u64
    }

    /// What its next lease says about one endpoint.
    pub fn assignment(&mut self, endpoint: EndpointId) -> &mut Assignment {
        self.needs_lease = true;
        let empty = || Assignment { endpoint: endpoint.0, ..Assignment::default() };
        self.assignments.entry(endpoint).or_insert_with(empty)
    }

    pub fn assign(&mut self, cell: Cell, job: Job) {
        *self.assigned.entry(cell).or_default() += job.requests();
        self.assigned_bytes += job.encoded_len();
        self.assignment(cell.lane.endpoint).jobs.push(job);
    }

    pub fn lease_is_full(&self) -> bool {
        self.assigned_bytes >= MAX_JOB_BYTES_PER_LEASE
    }

    /// Gives its next lease a sequence number, and logs the requests that it carries.
    pub fn issue_lease(&mut self, now: Micros) -> Lease {
        let sequence = self.log.last_lease + 1;
        let (echo_us, received) = self.renewal;
        self.log.last_lease = sequence;
        self.log.lease_end = self.log.lease_end.max(received + LEASE + CLOCK_DRIFT);
        let assigned = std::mem::take(&mut self.assigned);
        self.log
            .unconfirmed
            .extend(assigned.into_iter().map(|(cell, count)| (sequence, cell, count)));
        self.oldest_unacked_lease.get_or_insert((sequence, now));
        (self.needs_lease, self.assigned_bytes) = (false, 0);
        let assignments: Vec<_> = std::mem::take(&mut self.assignments).into_values().collect();
        tracing::debug!(
            worker = self.log.name,
            sequence,
            jobs = assignments.iter().map(|assignment| assignment.jobs.len()).sum::<usize>(),
            granted = %self.log.account.granted,
            "lease"
        );
        Lease {
            sequence,
            acked_frame: self.log.acked_frame,
            echo_us,
            received_us: received.0,
            sent_us: now.0,
            granted: self.log.account.granted.0,
            max_balance: self.max_balance.0,
            assignments,
            ..Lease::default()
        }
    }
}

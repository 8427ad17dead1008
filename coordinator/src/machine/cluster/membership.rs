//! Workers joining, reporting, leaving and coming back, and the leases that they are sent.

use std::collections::BTreeSet;
use std::sync::Arc;

use common::{
    AddedTokens, Calibration, MemberId, MemberLog, Micros, Presence, RunSpec, Span, Step,
    StepClock, StepId,
};
use journal::AcceptedFrame;
use proto::{Frame, Hello, LEASE, LastResults, Lease, PROTOCOL, StepConfig};

use super::frame_check;
use super::link::{LinkId, Links, Outgoing};
use super::member::{Member, Members, Undelivered};
use crate::machine::ledger::Ledger;

const MAX_WAIT_BETWEEN_STEPS: Micros = Micros::from_secs(60);
const MAX_CORES: u32 = 1024;
const MAX_NAME_BYTES: usize = 128;

pub struct Cluster {
    spec: Arc<RunSpec>,
    pub members: Members,
    links: Links,
    /// Members that have come, gone or come back, so that their slots need another look.
    pub moved: BTreeSet<MemberId>,
    /// What workers were last told of the step, and whether to abort it.
    announced: Option<Announcement>,
}

type Announcement = (StepId, StepClock, Vec<Calibration>, Vec<AddedTokens>, bool);

/// What a dead coordinator's local worker left, that the journal lacked.
pub struct Recovered {
    pub member: MemberId,
    pub frames: Vec<AcceptedFrame>,
    pub undelivered: Undelivered,
}

fn is_plain_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.chars().any(char::is_control)
}

impl Cluster {
    pub fn new(now: Micros, spec: Arc<RunSpec>, logs: Vec<MemberLog>, regions: &[String]) -> Self {
        let members = Members(logs.into_iter().map(|log| Member::new(now, log, regions)).collect());
        Self { spec, members, links: Links::default(), moved: BTreeSet::new(), announced: None }
    }

    pub fn logs(&self) -> impl Iterator<Item = &MemberLog> {
        self.members.iter().map(|member| &member.log)
    }

    pub fn member_on(&self, link: LinkId) -> Option<&Member> {
        self.links.members.get(&link).map(|&id| &self.members[id])
    }

    /// By then every lease has run out.
    pub fn leases_end(&self) -> Option<Micros> {
        self.logs().map(|log| log.lease_end).max()
    }

    /// What is left of any wait that a server has asked for. No step begins before that, up to a limit.
    pub fn retry_after(&self, now: Micros) -> Micros {
        let latest = self.members.iter().map(|member| member.retry_at).max().unwrap_or_default();
        (latest - now).min(MAX_WAIT_BETWEEN_STEPS)
    }

    /// How long workers need to get their first jobs and money, so that all start together.
    pub fn lead_time(&self, step: &Step) -> Micros {
        let working = self.members.iter().filter(|member| member.takes_work());
        let round_trip = working.filter_map(|member| member.round_trip).max().unwrap_or_default();
        let exchanges = round_trip.times(3).min(Micros::from_millis(900));
        if step.is_load() { Micros::from_millis(50) + exchanges } else { Micros::ZERO }
    }

    /// The run's regions are those that have a worker when it begins.
    pub fn fix_regions(&mut self, now: Micros, ledger: &mut Ledger) {
        let working = self.members.iter().filter(|member| member.takes_work());
        let regions: BTreeSet<_> = working.map(|member| member.log.region.clone()).collect();
        for named in
            self.spec.plan.named_regions().into_iter().filter(|&named| !regions.contains(named))
        {
            ledger.note(now, format!("the profile names region {named}, but no worker is there"));
        }
        ledger.log.regions = regions.into_iter().collect();
        self.members.iter_mut().for_each(|member| member.find_region(&ledger.log.regions));
    }

    /// Gives the requests that were assigned to a returning worker and never reached it.
    pub fn hello(
        &mut self,
        now: Micros,
        link: LinkId,
        hello: Hello,
        ledger: &mut Ledger,
    ) -> Undelivered {
        tracing::debug!(worker = ?hello.name, region = ?hello.region, cores = hello.cores, link = link.0, "hello");
        let known = self.members.iter().find(|member| member.log.incarnation == hello.incarnation);
        match known {
            _ if hello.protocol != PROTOCOL => {
                let (theirs, version) = (hello.protocol, &self.spec.version);
                let cause = format!(
                    "it speaks protocol {theirs} and the coordinator {PROTOCOL}; install tokenstorm {version} on both"
                );
                self.refuse(now, link, cause, ledger);
            }
            _ if !is_plain_name(&hello.name)
                || !is_plain_name(&hello.region)
                || self.member_on(link).is_some() =>
            {
                let rule = format!("1 to {MAX_NAME_BYTES} bytes of plain text");
                self.refuse(
                    now,
                    link,
                    format!("it must give its name and region once, each as {rule}"),
                    ledger,
                );
            }
            // A later hello from the same worker has overtaken this one.
            Some(member) if hello.sent_us <= member.last_sent_us => {
                self.links.send(link, Outgoing::Close)
            }
            Some(member)
                if hello.run == Some(self.spec.id.0) && member.log.presence != Presence::Left =>
            {
                let id = member.id();
                self.links.detach(&mut self.members[id].link, Outgoing::Close);
                self.attach(now, link, id, &hello);
                self.links.send(link, Outgoing::Secrets);
                return self.members[id].take_undelivered(hello.acked_lease);
            }
            None if hello.run.is_none() && ledger.log.stop.is_none() => {
                self.join(now, link, hello, &ledger.log.regions)
            }
            _ => self.links.send(link, Outgoing::Goodbye(None)),
        }
        Undelivered::default()
    }

    fn join(&mut self, now: Micros, link: LinkId, hello: Hello, regions: &[String]) {
        if !regions.is_empty() && !regions.contains(&hello.region) {
            let reason = format!(
                "the run under way has no region {}, only {}",
                hello.region,
                regions.join(", ")
            );
            return self.links.send(link, Outgoing::Goodbye(Some(reason)));
        }
        let in_use = |name: &String| {
            self.members.iter().any(|member| member.link.is_some() && member.log.name == *name)
        };
        let mut names = std::iter::once(hello.name.clone())
            .chain((2..).map(|copy| format!("{}-{copy}", hello.name)));
        let id = MemberId::from_index(self.members.len());
        let log = MemberLog {
            id,
            incarnation: hello.incarnation,
            name: names.find(|name| !in_use(name)).unwrap_or_default(),
            region: hello.region.clone(),
            cores: hello.cores.clamp(1, MAX_CORES),
            ..MemberLog::default()
        };
        self.members.0.push(Member::new(now, log, regions));
        self.attach(now, link, id, &hello);
        self.links.send(link, Outgoing::Prepare);
    }

    fn attach(&mut self, now: Micros, link: LinkId, id: MemberId, hello: &Hello) {
        self.links.members.insert(link, id);
        self.members[id].connect(now, link, hello);
        self.moved.insert(id);
    }

    /// Gives the frame back if it is new and makes sense, so that each is counted exactly once.
    pub fn frame(
        &mut self,
        now: Micros,
        link: LinkId,
        frame: Frame,
        ledger: &mut Ledger,
    ) -> Option<(MemberId, AcceptedFrame)> {
        let id = *self.links.members.get(&link)?;
        let member = &mut self.members[id];
        tracing::trace!(worker = member.log.name, frame.sequence, frame.in_flight, "frame");
        let (was_ready, mut results) = (member.is_ready(), None);
        if frame.sequence > member.log.acked_frame {
            match frame_check::check(now, &self.spec.plan, &ledger.log, member, &frame) {
                Ok(checked) => results = Some(checked),
                Err(fault) => {
                    self.refuse(now, link, format!("frame {} {fault}", frame.sequence), ledger);
                    return None;
                }
            }
            member.accept(&frame);
        }
        let is_renewed = member.renew(now, &frame);
        let change = match member.log.presence {
            _ if !is_renewed => None,
            Presence::Live | Presence::Lost if frame.leaving => {
                Some((Presence::Leaving, "is draining"))
            }
            Presence::Lost => Some((Presence::Live, "is back")),
            Presence::Live if !was_ready && !ledger.log.steps.is_empty() => {
                Some((Presence::Live, "joined"))
            }
            _ => None,
        };
        if let Some((presence, happening)) = change {
            self.change_presence(now, id, presence, happening, ledger);
        }
        let worker = self.members[id].log.name.clone();
        Some((id, AcceptedFrame { worker, frame, results: results? }))
    }

    /// The worker has drained and ended, so whatever it has not reported, it has not sent or spent.
    pub fn recover(
        &mut self,
        now: Micros,
        last: LastResults,
        ledger: &mut Ledger,
    ) -> Option<Recovered> {
        let member = self.members.iter_mut().find(|member| {
            member.log.incarnation == last.incarnation && member.log.presence != Presence::Left
        })?;
        let (mut frames, stored) = (Vec::new(), member.log.acked_frame);
        let (worker, mut is_whole) = (member.log.name.clone(), false);
        for frame in last.frames.into_iter().filter(|frame| frame.sequence > stored) {
            match frame_check::check(now, &self.spec.plan, &ledger.log, member, &frame) {
                Ok(results) => {
                    member.accept(&frame);
                    is_whole = frame.pending.is_empty();
                    frames.push(AcceptedFrame { worker: worker.clone(), frame, results });
                }
                Err(fault) => {
                    ledger.note(now, format!("a frame that worker {worker} left {fault}"));
                    is_whole = false;
                    break;
                }
            }
        }
        let mut undelivered = Undelivered::default();
        if is_whole {
            undelivered = member.take_undelivered(0);
            let account = &mut member.log.account;
            account.returned = account.returned.max(account.granted - account.spent);
            member.log.presence = Presence::Left;
        }
        Some(Recovered { member: member.id(), frames, undelivered })
    }

    pub fn link_closed(&mut self, link: LinkId) {
        if let Some(id) = self.links.members.remove(&link) {
            tracing::debug!(worker = self.members[id].log.name, link = link.0, "link closed");
            self.members[id].link = None;
        }
        self.links.send(link, Outgoing::Close);
    }

    pub fn refuse(&mut self, now: Micros, link: LinkId, cause: String, ledger: &mut Ledger) {
        let name =
            self.member_on(link).map_or(String::new(), |member| format!(" {}", member.log.name));
        ledger.note(now, format!("refused worker{name}: {cause}"));
        self.links.send(link, Outgoing::Refused(cause));
        self.link_closed(link);
    }

    pub fn resend_secrets(&mut self) {
        let Links { members, outgoing } = &mut self.links;
        outgoing.extend(members.keys().map(|&link| (link, Outgoing::Secrets)));
    }

    fn change_presence(
        &mut self,
        now: Micros,
        id: MemberId,
        presence: Presence,
        happening: &str,
        ledger: &mut Ledger,
    ) {
        let log = &mut self.members[id].log;
        log.presence = presence;
        ledger.note(now, format!("worker {} ({}) {happening}", log.name, log.region));
        self.moved.insert(id);
    }

    /// Notices who has fallen silent, and dismisses those that have drained.
    pub fn review(&mut self, now: Micros, ledger: &mut Ledger) {
        for id in MemberId::of(&self.members) {
            let member = &mut self.members[id];
            if !member.is_present() {
                continue;
            }
            let log = &member.log;
            let drained = log.open_requests().next().is_none() && log.account.unreported().0 == 0;
            let unwanted = !ledger.log.regions.is_empty() && member.region.is_none();
            if unwanted || (!member.is_ready() && member.is_unresponsive(now)) {
                member.log.presence = Presence::Left;
                self.links.detach(&mut member.link, Outgoing::Goodbye(None));
            } else if log.presence == Presence::Leaving && drained {
                self.links.detach(&mut member.link, Outgoing::Goodbye(None));
                self.change_presence(now, id, Presence::Left, "left", ledger);
            } else if member.is_unresponsive(now) {
                if !drained {
                    // The outage lasts one more second, while other workers take over this one's
                    // load.
                    let from = ledger.unreported_since(member.last_seen);
                    ledger.note_outage(Span { from, until: now + Micros::SECOND });
                }
                self.change_presence(now, id, Presence::Lost, "was lost", ledger);
            }
        }
    }

    /// On resuming a run that had ended: marks its workers as left, since they were dismissed then.
    pub fn dismiss_after_the_end(&mut self) {
        let present = self.members.iter_mut().filter(|member| member.is_present());
        present.for_each(|member| member.log.presence = Presence::Left);
    }

    /// Only remote workers can still be there.
    pub fn after_restart(&mut self, now: Micros) {
        for member in self.members.iter_mut() {
            if member.is_present() && self.spec.listen.is_some() {
                // The time of day may have moved while we were gone, so assume the longest lease.
                member.log.lease_end = now + LEASE;
                continue;
            }
            member.last_seen = Micros::ZERO;
            if member.is_present() {
                member.log.presence = Presence::Lost;
            }
        }
    }

    /// Workers only seemed silent, as we were not reading. They may also have dropped their users,
    /// believing the step to be over, so all are told the step and their slots again.
    pub fn after_stall(&mut self, now: Micros) {
        self.members
            .iter_mut()
            .filter(|member| member.is_present())
            .for_each(|member| member.resync(now));
        self.moved.extend(MemberId::of(&self.members));
    }

    /// Everything to send, with a lease for each worker that has news.
    pub fn messages(
        &mut self,
        now: Micros,
        ledger: &Ledger,
        abort: bool,
    ) -> Vec<(LinkId, Outgoing)> {
        let (log, telemetry) = (&ledger.log, &self.spec.plan.telemetry);
        let current = log.steps.last().map(|logged| {
            let (calibrations, added) = (log.calibrations.clone(), log.added_tokens.clone());
            (logged.step.id, logged.clock.clone(), calibrations, added, abort)
        });
        if self.announced != current {
            self.announced = current;
            self.members.iter_mut().for_each(|member| member.knows_step = false);
        }
        let workers = self.members.iter().filter(|member| member.is_present()).count().max(1);
        let spans_per_s = if telemetry.tracing {
            f64::from(telemetry.max_spans_per_s()) / workers as f64
        } else {
            0.0
        };
        for member in self.members.iter_mut().filter(|member| member.is_ready()) {
            let Some(link) = member.link else { continue };
            let untold = log.steps.last().zip(member.region).filter(|_| !member.knows_step);
            let step_json = untold.map(|(logged, region)| {
                let own = (logged.step.variant, region);
                let calibrations =
                    log.calibrations.iter().filter(|it| (it.variant, it.lane.region) == own);
                let added =
                    log.added_tokens.iter().filter(|it| (it.variant, it.lane.region) == own);
                let (step, clock) = (logged.step.clone(), logged.clock.clone());
                let config = StepConfig {
                    step,
                    clock,
                    region,
                    calibrations: calibrations.cloned().collect(),
                    added_tokens: added.copied().collect(),
                };
                serde_json::to_string(&config).expect("a step has only string keys")
            });
            if member.needs_lease || step_json.is_some() {
                member.knows_step |= step_json.is_some();
                let record_one_in = ledger.record_one_in();
                let lease = Lease {
                    step_json,
                    abort,
                    record_one_in,
                    spans_per_s,
                    ..member.issue_lease(now)
                };
                if self.spec.listen.is_none() {
                    member.log_jobs(&lease);
                }
                self.links.send(link, Outgoing::Lease(lease));
            }
        }
        std::mem::take(&mut self.links.outgoing)
    }

    /// The last messages of a run.
    pub fn dismiss_all(&mut self) -> Vec<(LinkId, Outgoing)> {
        for member in self.members.iter_mut() {
            self.links.detach(&mut member.link, Outgoing::Goodbye(None));
        }
        std::mem::take(&mut self.links.outgoing)
    }
}

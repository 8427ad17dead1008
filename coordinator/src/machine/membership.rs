//! Workers coming, going and coming back.

use common::{MemberLog, Micros, Presence, Span};
use proto::{Hello, PROTOCOL};

use super::member::Member;
use super::{LinkId, Machine, Outgoing};

const MAX_CORES: u32 = 1024;
const MAX_NAME_BYTES: usize = 128;

fn is_plain_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.chars().any(char::is_control)
}

impl Machine {
    pub fn hello(&mut self, now: Micros, link: LinkId, hello: Hello) {
        if hello.protocol != PROTOCOL {
            let versions =
                format!("it speaks protocol {} and the coordinator {PROTOCOL}", hello.protocol);
            return self.refuse(
                now,
                link,
                format!("{versions}; install tokenstorm {} on both", self.spec.version),
            );
        }
        if !is_plain_name(&hello.name)
            || !is_plain_name(&hello.region)
            || self.links.contains_key(&link)
        {
            let rule = format!("1 to {MAX_NAME_BYTES} bytes of plain text");
            return self.refuse(
                now,
                link,
                format!("it must give its name and region once, each as {rule}"),
            );
        }
        let known =
            self.members.iter().position(|member| member.log.incarnation == hello.incarnation);
        match known {
            // Overtaken by a later one from the same worker.
            Some(place) if hello.sent_us <= self.members[place].its_time => {
                self.outgoing.push((link, Outgoing::Close))
            }
            Some(place)
                if hello.run == Some(self.spec.id)
                    && self.members[place].log.presence != Presence::Left =>
            {
                self.rejoin(now, link, place, &hello);
            }
            None if hello.run.is_none() && self.log.stop.is_none() => self.join(now, link, hello),
            _ => self.outgoing.push((link, Outgoing::Farewell(None))),
        }
    }

    fn join(&mut self, now: Micros, link: LinkId, hello: Hello) {
        if !self.log.regions.is_empty() && !self.log.regions.contains(&hello.region) {
            let reason = format!(
                "the run under way has no region {}, only {}",
                hello.region,
                self.log.regions.join(", ")
            );
            return self.outgoing.push((link, Outgoing::Farewell(Some(reason))));
        }
        let in_use = |name: &String| {
            self.members.iter().any(|member| member.link.is_some() && member.log.name == *name)
        };
        let mut names = std::iter::once(hello.name.clone())
            .chain((2..).map(|copy| format!("{}-{copy}", hello.name)));
        let log = MemberLog {
            id: self.members.len() as u32,
            incarnation: hello.incarnation,
            name: names.find(|name| !in_use(name)).unwrap_or_default(),
            region: hello.region.clone(),
            cores: hello.cores.clamp(1, MAX_CORES),
            ..MemberLog::default()
        };
        self.members.push(Member::new(log, now));
        self.attach(now, link, self.members.len() - 1, &hello);
        self.outgoing.push((link, Outgoing::Prepare));
    }

    fn rejoin(&mut self, now: Micros, link: LinkId, place: usize, hello: &Hello) {
        self.detach(place, Outgoing::Close);
        self.attach(now, link, place, hello);
        // Leases past its mark died with the old link, so their requests were never sent.
        let member = &mut self.members[place];
        let undelivered: Vec<_> =
            member.log.unconfirmed.extract_if(.., |entry| entry.0 > hello.lease_mark).collect();
        member.changed = true;
        for (_, cell, count) in undelivered {
            if self.log.steps[cell.step as usize].step.shape.is_closed_loop() {
                self.uncount(cell.step, cell.lane.endpoint, Some(cell.lane.region), count);
            } else {
                self.missed.extend((0..count).map(|_| (cell, now)));
            }
        }
        self.outgoing.push((link, Outgoing::Secrets));
    }

    fn attach(&mut self, now: Micros, link: LinkId, place: usize, hello: &Hello) {
        self.links.insert(link, place);
        let member = &mut self.members[place];
        member.link = Some(link);
        member.find_region(&self.log.regions);
        member.open_files_limit = hello.open_files_limit;
        (member.heard, member.its_time, member.awaited_lease) = (now, hello.sent_us, None);
        (member.knows_orders, member.in_step) = (false, false);
        if member.is_present() {
            member.renewal = (hello.sent_us, now);
        }
        self.reconsider(place);
    }

    /// Ends the member's link, if it has one, with these last words.
    pub(super) fn detach(&mut self, place: usize, last_words: Outgoing) {
        if let Some(link) = self.members[place].link.take() {
            self.links.remove(&link);
            self.outgoing.push((link, last_words));
        }
    }

    pub fn link_closed(&mut self, link: LinkId) {
        if let Some(place) = self.links.remove(&link) {
            self.members[place].link = None;
        }
        self.outgoing.push((link, Outgoing::Close));
    }

    /// Turns a link away for what came over it. The run goes on.
    pub fn refuse(&mut self, now: Micros, link: LinkId, cause: String) {
        let name = self.links.get(&link).map_or("", |&place| &self.members[place].log.name);
        self.note(now, format!("refused worker {name}: {cause}").replace(" :", ":"));
        self.outgoing.push((link, Outgoing::Refused(cause)));
        self.link_closed(link);
    }

    /// A worker could not prepare. Before the start that ends the run, as the others would fare the same.
    pub fn unable(&mut self, now: Micros, link: LinkId, cause: &str) {
        let Some(&place) = self.links.get(&link) else { return };
        let detail = format!("worker {} cannot take part: {cause}", self.members[place].log.name);
        if self.log.steps.is_empty() {
            self.stop(now, common::StopReason::Setup, detail);
        }
        self.refuse(now, link, format!("it cannot take part: {cause}"));
    }

    pub(super) fn reconsider(&mut self, place: usize) {
        let region = self.members[place].region;
        let feeds = self.feeds.iter_mut().filter(|feed| feed.serves(feed.endpoint, region));
        feeds.filter_map(|feed| feed.slots.as_mut()).for_each(|slots| slots.reconsider(place));
    }

    pub(super) fn change_presence(
        &mut self,
        now: Micros,
        place: usize,
        presence: Presence,
        happening: &str,
    ) {
        self.members[place].set_presence(presence);
        self.reconsider(place);
        let MemberLog { name, region, .. } = &self.members[place].log;
        self.note(now, format!("worker {name} ({region}) {happening}"));
    }

    /// Notices who has fallen silent, and lets go of those that have drained.
    pub(super) fn review_members(&mut self, now: Micros) {
        for place in 0..self.members.len() {
            let member = &self.members[place];
            let log = &member.log;
            let drained = log.open_requests().next().is_none() && log.account.unreported().0 == 0;
            let unwanted = !self.log.regions.is_empty() && member.region.is_none();
            if !member.is_present() {
                continue;
            } else if unwanted || (!member.is_ready() && member.is_unresponsive(now)) {
                self.members[place].set_presence(Presence::Left);
                self.detach(place, Outgoing::Farewell(None));
            } else if log.presence == Presence::Leaving && drained {
                self.change_presence(now, place, Presence::Left, "left");
                self.detach(place, Outgoing::Farewell(None));
            } else if member.is_unresponsive(now) {
                // Its share takes a moment to move.
                let outage =
                    Span { from: self.unreported_since(member.heard), until: now + Micros::SECOND };
                if !drained {
                    self.note_outage(outage);
                }
                self.change_presence(now, place, Presence::Lost, "was lost");
            }
        }
    }
}

//! The cluster, stepped from one event to the next.

mod checks;
mod steering;

use std::collections::BTreeMap;
use std::sync::Arc;

use common::Micros;
use common::plan::Plan;
use coordinator::machine::{LinkId, Machine, Outgoing, TICK};
use journal::Commit;
use proto::{LastResults, from_worker};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use workload::Workload;

pub use self::checks::Ending;
use crate::disk::Disk;
use crate::endpoint::Endpoint;
use crate::network::{Link, Route};
use crate::node::{Ended, Node};
use crate::scenario::{Fault, Injection, Scenario};

const WAIT_FOR_WORKERS: Micros = Micros::from_secs(100);
const MAX_RUN: Micros = Micros::from_secs(3000);
const DUPLICATED: f64 = 0.05;

/// A worker's machine, across the lives of its process.
struct Host {
    region: &'static str,
    route: Route,
    node: Node,
    link: Option<LinkId>,
    /// It is dead, frozen or waiting to dial until then.
    still_until: Micros,
    dials_at: Micros,
    /// How long it stays away once it has drained.
    away_after_leaving: Micros,
}

pub struct World {
    now: Micros,
    rng: ChaCha8Rng,
    plan: Arc<Plan>,
    workload: Arc<Workload>,
    injections: Vec<Injection>,
    gentle: bool,
    only_crashes: bool,
    /// What local workers have left in the run's directory.
    last_results: Vec<LastResults>,
    disk: Disk,
    coordinator: Option<Machine>,
    /// Run time less true time.
    run_ahead_us: i64,
    /// When the coordinator next turns or, if it is dead, resumes.
    turns_at: Micros,
    frozen_until: Micros,
    next_crash: Option<Injection>,
    resumes: u32,
    hosts: Vec<Host>,
    links: BTreeMap<LinkId, Link>,
    links_opened: u64,
    endpoint: Endpoint,
    ended: Vec<Ended>,
    /// In a scripted run, links have no delay, and every commit is kept for the report.
    is_scripted: bool,
    commits: Vec<Commit>,
}

impl World {
    pub fn new(scenario: Scenario) -> Self {
        let endpoint = Endpoint::new(scenario.spec.plan.load.replicate, scenario.surprises);
        Self::build(scenario, endpoint, false)
    }

    fn build(scenario: Scenario, endpoint: Endpoint, is_scripted: bool) -> Self {
        let gentle = scenario.is_gentle() && !is_scripted;
        let only_crashes = scenario.only_crashes() && !is_scripted;
        let Scenario { spec, workers, injections, rng, .. } = scenario;
        let plan = Arc::new(spec.plan.clone());
        let workload = Arc::new(Workload::open(plan.clone()).unwrap());
        let mut world = Self {
            now: Micros::ZERO,
            rng,
            endpoint,
            coordinator: Some(Machine::start(
                spec.clone(),
                workload.clone(),
                Micros::ZERO,
                WAIT_FOR_WORKERS,
            )),
            plan,
            workload,
            injections,
            gentle,
            only_crashes,
            last_results: Vec::new(),
            disk: Disk::new(spec),
            run_ahead_us: 0,
            turns_at: Micros::ZERO,
            frozen_until: Micros::ZERO,
            next_crash: None,
            resumes: 0,
            hosts: Vec::new(),
            links: BTreeMap::new(),
            links_opened: 0,
            ended: Vec::new(),
            is_scripted,
            commits: Vec::new(),
        };
        workers.into_iter().for_each(|region| world.add_host(region));
        world
    }

    fn new_node(&mut self) -> Node {
        Node::new(Micros::from_secs(self.rng.random_range(100..7200)))
    }

    pub fn add_host(&mut self, region: &'static str) {
        let longest = if self.disk.state.spec.listen.is_some() { 60_000 } else { 1000 };
        let delay = if self.is_scripted { 0 } else { self.rng.random_range(100..longest) };
        let route = Route { delay: Micros(delay), ..Route::default() };
        let (node, now) = (self.new_node(), self.now);
        self.hosts.push(Host {
            region,
            route,
            node,
            link: None,
            still_until: now,
            dials_at: now,
            away_after_leaving: Micros::ZERO,
        });
    }

    pub fn run(mut self) -> Ending {
        self.run_until(Micros::NEVER);
        self.check_ending()
    }

    /// Returns at that true time, or sooner if the run ends.
    pub fn run_until(&mut self, time: Micros) {
        while !self.disk.state.log.ended && self.now < time {
            assert!(self.now < MAX_RUN, "the run never ended: {:#?}", self.disk.state.members);
            while let Some(injection) = self.injections.pop_if(|injection| injection.at <= self.now)
            {
                self.inject(injection);
            }
            (0..self.hosts.len()).for_each(|host| self.step_host(host));
            if self.now >= self.frozen_until {
                self.step_coordinator();
            }
            self.check_always();
            self.now = self.next_event().max(self.now + Micros(50)).min(time);
        }
    }

    fn next_event(&mut self) -> Micros {
        let arrivals =
            self.links.values().filter(|link| link.accepted).map(|link| link.up.next_arrival());
        let turn = arrivals.fold(self.turns_at, Micros::min).max(self.frozen_until);
        let mut next =
            turn.min(self.injections.last().map_or(Micros::NEVER, |injection| injection.at));
        for host in &mut self.hosts {
            let link_event =
                host.link.map_or(host.dials_at, |link| self.links[&link].down.next_arrival());
            next = next.min(
                host.node
                    .next_wake(self.now, host.link.is_some())
                    .min(link_event)
                    .max(host.still_until),
            );
        }
        next
    }

    pub fn inject(&mut self, injection: Injection) {
        let (now, until) = (self.now, self.now + injection.lasts);
        let host = &mut self.hosts[injection.worker];
        let link = host.link.and_then(|link| self.links.get_mut(&link));
        match injection.fault {
            Fault::KillWorker => {
                link.into_iter().for_each(|link| link.break_off(now, &mut self.rng));
                (host.link, host.still_until) = (None, until);
                self.hosts[injection.worker].node = self.new_node();
            }
            Fault::FreezeWorker => {
                host.still_until = host.still_until.max(until);
                host.node.freeze();
            }
            Fault::TerminateWorker => {
                (host.node.leaving, host.away_after_leaving) = (true, injection.lasts)
            }
            Fault::AddWorker => self.add_host(self.hosts[injection.worker].region),
            Fault::Partition { up, down } => {
                let stall = |cut| if cut { until } else { Micros::ZERO };
                (host.route.up_stalled_until, host.route.down_stalled_until) =
                    (stall(up), stall(down));
                if let Some(link) = link {
                    (link.up.stalled_until, link.down.stalled_until) = (stall(up), stall(down));
                }
            }
            Fault::BreakLink => {
                link.into_iter().for_each(|link| link.break_off(now, &mut self.rng))
            }
            Fault::SlowLink => host.route.slow_until = until,
            Fault::StepWorkerClock { forward: true } => host.node.clock_ahead += injection.lasts,
            Fault::StepWorkerClock { forward: false } if host.still_until <= now => {
                host.node.clock_ahead = host.node.clock_ahead - injection.lasts;
                (host.still_until, host.node.clock_paused) = (until, true);
            }
            Fault::StepWorkerClock { .. } => {}
            Fault::FreezeCoordinator => self.frozen_until = until,
            Fault::KillCoordinator { .. } => self.next_crash = Some(injection),
        }
    }

    fn step_host(&mut self, place: usize) {
        let now = self.now;
        if now < self.hosts[place].still_until {
            return;
        }
        while let Some(message) =
            self.hosts[place].link.and_then(|link| self.links.get_mut(&link)?.down.receive(now))
        {
            let host = &mut self.hosts[place];
            match message {
                Some(Outgoing::Prepare) => host.node.prepare(&self.plan, host.region),
                Some(Outgoing::Lease(lease)) => host.node.take_lease(now, lease),
                Some(Outgoing::Secrets) => {}
                Some(Outgoing::Refused(cause)) => panic!("an honest worker was refused: {cause}"),
                Some(Outgoing::Close) | None => {
                    (host.link, host.dials_at) = (None, now + Micros::from_millis(250))
                }
                Some(Outgoing::Goodbye(_)) => {
                    (host.link, host.dials_at) =
                        (None, now + Micros::SECOND + std::mem::take(&mut host.away_after_leaving));
                    self.hosts[place].node = self.new_node();
                }
            }
        }
        if self.hosts[place].link.is_none() && self.hosts[place].dials_at <= now {
            self.dial(place);
        }
        let host = &mut self.hosts[place];
        host.node.work(now, &mut self.endpoint, &mut self.ended, &mut self.rng);
        let Some(link) = host.link.and_then(|link| self.links.get_mut(&link)) else { return };
        while let Some(frame) = host.node.next_frame(now) {
            for _ in 0..1 + u8::from(self.rng.random_bool(DUPLICATED)) {
                link.up.send(
                    host.route.arrival(now, &mut self.rng),
                    Some(from_worker::Message::Frame(frame.clone())),
                );
            }
        }
    }

    fn dial(&mut self, place: usize) {
        let (now, host) = (self.now, &mut self.hosts[place]);
        host.dials_at = now + Micros::from_millis(250);
        if self.coordinator.is_none() {
            return;
        }
        match &mut host.node.machine {
            Some(machine) => machine.relink(),
            None => host.node.incarnation = self.rng.random(),
        }
        let hello =
            host.node.hello(now, format!("worker-{place}"), host.region, self.disk.state.spec.id.0);
        let mut link = Link::new(place, &host.route);
        link.up
            .send(host.route.arrival(now, &mut self.rng), Some(from_worker::Message::Hello(hello)));
        self.links_opened += 1;
        self.links.insert(*host.link.insert(LinkId(self.links_opened)), link);
    }

    fn step_coordinator(&mut self) {
        let now = self.now;
        let mut run_time = Micros(now.0.saturating_add_signed(self.run_ahead_us));
        let mut has_input = now >= self.turns_at;
        if self.coordinator.is_none() && has_input {
            if self.hosts.iter().any(|host| host.node.is_draining()) {
                self.turns_at = now + TICK;
                return;
            }
            for place in (0..self.hosts.len())
                .filter(|_| self.disk.state.spec.listen.is_none())
                .collect::<Vec<_>>()
            {
                self.last_results.extend(self.hosts[place].node.last_results(now));
                self.hosts[place].node = self.new_node();
            }
            run_time = run_time.max(self.disk.state.log.now + Micros(1));
            self.run_ahead_us = run_time.0 as i64 - now.0 as i64;
            let state = self.disk.state.clone();
            self.coordinator = Some(Machine::resume(
                state,
                self.workload.clone(),
                run_time,
                WAIT_FOR_WORKERS,
                None,
                self.last_results.clone(),
            ));
            self.resumes += 1;
        }
        let Some(machine) = &mut self.coordinator else { return };
        for (&id, link) in &mut self.links {
            while let Some(message) = link.accepted.then(|| link.up.receive(now)).flatten() {
                has_input = true;
                match message {
                    Some(from_worker::Message::Hello(hello)) => machine.hello(run_time, id, hello),
                    Some(from_worker::Message::Frame(frame)) => machine.frame(run_time, id, frame),
                    _ => {
                        link.accepted = false;
                        machine.link_closed(id);
                    }
                }
            }
        }
        if has_input {
            self.turn(run_time);
        }
    }

    fn turn(&mut self, run_time: Micros) {
        let (now, mut death) = (self.now, None);
        let Some(machine) = &mut self.coordinator else { return };
        let messages = machine.advance(run_time, |commit| {
            death = self.next_crash.take();
            if !matches!(
                death,
                Some(Injection { fault: Fault::KillCoordinator { commit_lands: false, .. }, .. })
            ) {
                self.commits.extend(self.is_scripted.then(|| commit.clone()));
                self.disk.store(commit);
            }
            death.map_or(Ok(()), Err)
        });
        self.turns_at = now + TICK;
        for (id, message) in messages.unwrap_or_default() {
            let Some(link) = self.links.get_mut(&id).filter(|link| link.accepted) else { continue };
            link.accepted =
                matches!(message, Outgoing::Prepare | Outgoing::Secrets | Outgoing::Lease(_));
            for _ in 0..1 + u8::from(self.rng.random_bool(DUPLICATED)) {
                link.down.send(
                    self.hosts[link.worker].route.arrival(now, &mut self.rng),
                    Some(message.clone()),
                );
            }
        }
        if let Some(Injection {
            fault: Fault::KillCoordinator { clock_step_s, .. }, lasts, ..
        }) = death
        {
            (self.coordinator, self.turns_at) = (None, now + lasts);
            self.run_ahead_us += clock_step_s * 1_000_000;
            for link in self.links.values_mut().filter(|link| link.accepted) {
                link.accepted = false;
                link.break_off(now, &mut self.rng);
            }
            for host in self.hosts.iter_mut().filter(|_| self.disk.state.spec.listen.is_none()) {
                host.link = None;
                host.node.orphan(now);
            }
        }
        self.check_journal();
    }
}

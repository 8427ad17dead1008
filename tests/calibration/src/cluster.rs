//! The real coordinator and one real worker, on simulated time, with a link that never fails.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;

use common::plan::Plan;
use common::random::Key;
use common::{Cells, Micros, RunLog, RunSpec, RunView, Study};
use coordinator::machine::{LinkId, Outgoing, TICK};
use proto::turn::Input;
use proto::{Hello, PROTOCOL};
use worker::machine::{Admission, Claimed, InFlight, Observation};
use workload::Workload;

use crate::models::{Model, PREFIXES};
use crate::server::{Request, Server};

const LINK: LinkId = LinkId(1);
const REGION: &str = "local";
const MAX_RUN: Micros = Micros::HOUR.times(12);

/// What the journal of a run holds.
pub struct Stored {
    plan: Arc<Plan>,
    log: RunLog,
    cells: Cells,
}

impl Stored {
    pub fn view(&self) -> RunView<'_> {
        RunView { plan: &self.plan, log: &self.log, cells: &self.cells }
    }
}

struct Worker {
    machine: worker::machine::Machine,
    /// Each with when it next asks to be sent.
    waiting: Vec<(Claimed, Micros)>,
    in_flight: BTreeMap<u64, InFlight>,
    sent: u64,
}

impl Worker {
    fn send(&mut self, now: Micros, plan: &Plan, server: &mut Server) {
        let claims = std::iter::from_fn(|| self.machine.claim(0, now));
        self.waiting.extend(claims.map(|claimed| (claimed, now)));
        for (claimed, _) in self.waiting.extract_if(.., |(_, at)| *at <= now).collect::<Vec<_>>() {
            match self.machine.admit(now, claimed) {
                Admission::Dropped => {}
                Admission::Early(claimed, due) => self.waiting.push((claimed, due.min(now + TICK))),
                Admission::Wait(claimed) => self.waiting.push((claimed, now + TICK)),
                Admission::Send(flight) => {
                    self.sent += 1;
                    server.submit(now, self.sent, request_of(plan, &flight.claimed));
                    self.in_flight.insert(self.sent, flight);
                }
            }
        }
    }

    fn next_wake(&mut self, now: Micros) -> Micros {
        let own = self.machine.next_claim_at(0, now).min(self.machine.next_frame_at());
        self.waiting.iter().map(|(_, at)| *at).fold(own, Micros::min)
    }
}

/// Each step has prefixes of its own, so it finds the cache cold.
fn request_of(plan: &Plan, claimed: &Claimed) -> Request {
    let (turn, key) = (claimed.current_turn(), Key::of_step(plan, claimed.step().id));
    let Some(Input::Synthetic(synthetic)) = &turn.input else {
        unreachable!("every prompt is synthetic")
    };
    Request {
        input_tokens: synthetic.tokens.into(),
        output_tokens: turn.output_tokens.into(),
        prefix: key.with(key.group_of(claimed.job.index, PREFIXES)).0,
    }
}

pub fn run(model: &Model, profile: &str, study: Option<Study>, seed: u64) -> Stored {
    let loaded = profile::parse(profile, model.name, Path::new(""), &[], seed);
    let plan = Arc::new(loaded.unwrap_or_else(|error| panic!("{error}")).plan);
    let workload = Arc::new(Workload::open(plan.clone()).expect("it reads no file"));
    let spec = RunSpec {
        plan: (*plan).clone(),
        study,
        expected_workers: vec![(None, 1)],
        ..RunSpec::default()
    };

    let mut now = Micros::ZERO;
    let mut server = Server::new(model.server, seed);
    let mut coordinator = coordinator::machine::Machine::start(spec, workload, now, Micros::HOUR);
    let machine = worker::machine::Machine::new(plan.clone(), REGION, 1);
    let mut worker = Worker { machine, waiting: Vec::new(), in_flight: BTreeMap::new(), sent: 0 };
    let (name, region) = ("worker".into(), REGION.into());
    let hello = Hello {
        protocol: PROTOCOL,
        name,
        region,
        cores: 1,
        incarnation: 1,
        open_files_limit: u64::MAX,
        ..Hello::default()
    };
    coordinator.hello(now, LINK, hello);

    let mut stored = Stored { plan, log: RunLog::default(), cells: Cells::new() };
    let mut next_tick = now;
    while !stored.log.ended {
        assert!(now < MAX_RUN, "{}, seed {seed}: the run never ended", model.name);
        if now >= next_tick {
            let Ok(messages) = coordinator.advance(now, |commit| {
                stored.log = commit.log;
                for (key, totals) in commit.frames.iter().flat_map(|frame| &frame.results.pieces) {
                    stored.cells.entry(key.cell).or_default().merge(totals);
                }
                Ok::<_, Infallible>(())
            });
            for (_, message) in messages {
                if let Outgoing::Lease(lease) = message {
                    worker.machine.take_lease(now, lease).expect("the lease is sound");
                }
            }
            next_tick = now + TICK;
        }
        worker.send(now, &stored.plan, &mut server);
        while let Some(frame) = worker.machine.next_frame(now) {
            coordinator.frame(now, LINK, frame);
            next_tick = now;
        }
        now = next_tick.min(worker.next_wake(now)).max(now + Micros(50));
        if let Some((ended, id, reply)) = server.next_reply(now) {
            now = ended;
            let flight = worker.in_flight.remove(&id).expect("it was sent");
            let next = worker.machine.finish(
                now,
                flight,
                &Observation { reply, ..Observation::default() },
            );
            worker.waiting.extend(next.map(|claimed| (claimed, now)));
        }
    }
    stored
}

//! Starting a scripted run, steering it, and reading its report.

use std::cell::RefCell;
use std::ops::{Deref, Range};
use std::rc::Rc;

use common::{Micros, RunSpec, Study};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde_json::Value;
use tempfile::TempDir;

use super::server::{self, Answer, Log, Request, Served};
use crate::scenario::{Fault, Injection, Scenario};
use crate::summary::{Summary, assert_within};
use crate::world::World;

/// What the scripted endpoint charges, as a key of `[endpoint]`.
pub const PRICE: &str = "price = { input = 1, output = 4 }";
/// Longer than any run.
pub const FOR_GOOD: Micros = Micros::HOUR;

pub fn ms(millis: u64) -> Micros {
    Micros::from_millis(millis)
}

pub fn secs(seconds: u64) -> Micros {
    Micros::from_secs(seconds)
}

pub struct Setup {
    dir: TempDir,
    profile: String,
    regions: Vec<&'static str>,
    is_local: bool,
    study: Option<Study>,
    grid: Vec<profile::Dimension>,
    started: Micros,
    answer: Box<dyn Fn(&Request) -> Answer>,
}

impl Setup {
    /// `rest` is a profile after the endpoint's URL and model. Unless it says otherwise, a request
    /// has 20 tokens in and 5 out, and takes 100 ms.
    pub fn new(rest: &str) -> Self {
        let small = "[request]\ninput_tokens = 20\noutput_tokens = 5";
        let request = if rest.contains("[request]") { "" } else { small };
        Self {
            dir: TempDir::new().unwrap(),
            profile: format!(
                "[[endpoint]]\nurl = 'http://127.0.0.1/v1'\nmodel = 'm'\n{rest}\n{request}"
            ),
            regions: vec!["eu"],
            is_local: false,
            study: None,
            grid: Vec::new(),
            started: Micros::ZERO,
            answer: Box::new(|_| Answer::after_ms(60)),
        }
    }

    /// They are named `worker-0` and so on.
    pub fn workers(self, count: usize) -> Self {
        self.workers_in(&vec!["eu"; count])
    }

    pub fn workers_in(self, regions: &[&'static str]) -> Self {
        Self { regions: regions.into(), ..self }
    }

    pub fn cold_start(self) -> Self {
        Self { profile: format!("cold_start = true\n{}", self.profile), ..self }
    }

    /// Its workers are the coordinator's own children.
    pub fn local(self) -> Self {
        Self { is_local: true, ..self }
    }

    /// Since the Unix epoch.
    pub fn starting_at(self, started: Micros) -> Self {
        Self { started, ..self }
    }

    pub fn study(self, study: Study) -> Self {
        Self { study: Some(study), ..self }
    }

    pub fn grid(self, dimensions: impl Into<Vec<profile::Dimension>>) -> Self {
        Self { grid: dimensions.into(), ..self }
    }

    pub fn answering(self, answer: impl Fn(&Request) -> Answer + 'static) -> Self {
        Self { answer: Box::new(answer), ..self }
    }

    pub fn file(self, name: &str, text: &str) -> Self {
        std::fs::write(self.dir.path().join(name), text).unwrap();
        self
    }

    pub fn start(self) -> Run {
        let Self { dir, profile, regions, is_local, study, grid, started, answer } = self;
        let path = dir.path().join("profile.toml");
        std::fs::write(&path, &profile).unwrap();
        let loaded = match grid[..] {
            [] => profile::load(&path, &[], 1),
            _ => profile::load_grid(Some(&path), &Default::default(), &[], &grid, 1),
        };
        let spec = RunSpec {
            plan: loaded.unwrap_or_else(|error| panic!("{error}")).plan,
            expected_workers: vec![(None, regions.len() as u32)],
            listen: (!is_local).then(String::new),
            started,
            study,
            ..RunSpec::default()
        };
        let log = Rc::<RefCell<Log>>::default();
        let script = server::script(answer, profile.contains(PRICE), log.clone());
        let rng = ChaCha8Rng::seed_from_u64(0);
        let scenario = Scenario {
            spec,
            workers: regions,
            injections: Vec::new(),
            surprises: Default::default(),
            rng,
        };
        Run { world: World::scripted(scenario, script), dir, log }
    }

    #[track_caller]
    pub fn run(self) -> Outcome {
        self.start().finish()
    }
}

pub struct Run {
    world: World,
    dir: TempDir,
    log: Rc<RefCell<Log>>,
}

impl Run {
    /// Goes on until this long after the load's start.
    #[track_caller]
    pub fn at(mut self, time: Micros) -> Self {
        let world = &mut self.world;
        while world.load_start().is_none() && !world.has_ended() {
            world.run_until(world.now() + ms(10));
        }
        world.run_until(world.load_start().expect("the load starts") + time);
        assert!(!world.has_ended(), "the run ended before {time}");
        self
    }

    /// `worker` is ignored by a fault of the coordinator.
    pub fn inject(mut self, fault: Fault, worker: usize, lasts: Micros) -> Self {
        self.world.inject(Injection { at: self.world.now(), lasts, worker, fault });
        self
    }

    pub fn stop(mut self) -> Self {
        self.world.stop();
        self
    }

    /// Runs to the end, and checks that the report accounts for all that the endpoint was sent.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        self.world.run_until(Micros::NEVER);
        let out = self.dir.path().join("out");
        self.world.write_journal(&out);
        let text = report::write_all(&out).unwrap().terminal(false);
        let (summary, log) = (Summary::read(&out), self.log.take());
        let retries: u64 =
            summary.records.iter().filter_map(|record| record["retries"].as_u64()).sum();
        assert_within(
            log.requests - retries,
            summary.sent()..=summary.sent() + summary.requests("unknown"),
        );
        Outcome {
            summary,
            text,
            served: log.load,
            bill_usd: self.world.bill().as_usd(),
            dir: self.dir,
        }
    }
}

/// The report, beside the endpoint's own record.
pub struct Outcome {
    summary: Summary,
    /// As the terminal shows it.
    pub text: String,
    /// The requests of the load, in the order that they came.
    pub served: Vec<Served>,
    pub bill_usd: f64,
    dir: TempDir,
}

impl Deref for Outcome {
    type Target = Summary;

    fn deref(&self) -> &Summary {
        &self.summary
    }
}

impl Outcome {
    /// `expected` maps dotted paths of summary.json to their values.
    #[track_caller]
    pub fn has(&self, expected: Value) -> &Self {
        self.assert_has(&expected);
        self
    }

    #[track_caller]
    pub fn finds(&self, kind: &str) -> &Self {
        self.assert_finds(kind);
        self
    }

    #[track_caller]
    pub fn says(&self, verdict: &str, words: &str) -> &Self {
        let reason = self.at("reason").as_str().unwrap();
        assert!(
            self.at("verdict") == verdict && reason.contains(words),
            "{}: {reason}",
            self.at("verdict")
        );
        self
    }

    /// For a figure that a histogram's buckets or the world's 50 µs steps blur.
    #[track_caller]
    pub fn has_about(&self, path: &str, expected: f64) -> &Self {
        let actual = self.number(path);
        assert!((actual / expected - 1.0).abs() <= 0.002, "{path} is {actual}, not {expected}");
        self
    }

    /// Compares `other` with this run. `limits` is as `--max-regression` takes it.
    pub fn compare(&self, other: &Self, limits: &str) -> compare::Comparison {
        let limits = Vec::from_iter(limits.split(',').map(|limit| limit.parse().unwrap()));
        let [base, other] = [self, other].map(|outcome| outcome.dir.path().join("out"));
        compare::compare(&base, &[other], &limits).unwrap()
    }

    /// Compares runs that have these names, with no gate.
    pub fn compare_all<'a>(
        runs: impl IntoIterator<Item = (String, &'a Self)>,
    ) -> compare::Comparison {
        let links = TempDir::new().unwrap();
        let dirs = Vec::from_iter(runs.into_iter().map(|(name, outcome)| {
            let link = links.path().join(name);
            std::os::unix::fs::symlink(outcome.dir.path().join("out"), &link).unwrap();
            link
        }));
        compare::compare(&dirs[0], &dirs[1..], &[]).unwrap()
    }

    /// When each request came, to the nearest millisecond.
    pub fn arrivals_ms(&self) -> Vec<u64> {
        self.served.iter().map(|served| served.from.as_millis_f64().round() as u64).collect()
    }

    pub fn arrivals_in(&self, milliseconds: Range<u64>) -> usize {
        self.arrivals_ms().iter().filter(|time| milliseconds.contains(time)).count()
    }

    pub fn in_flight_at(&self, time: Micros) -> usize {
        self.served.iter().filter(|served| (served.from..served.until).contains(&time)).count()
    }

    pub fn peak_in_flight(&self) -> usize {
        self.served.iter().map(|served| self.in_flight_at(served.from)).max().unwrap_or(0)
    }
}

//! What one seed draws: a plan, a cluster, and the faults that are injected.

use common::plan::{
    Agent, Arrivals, Distribution, Endpoint, Input, Pacing, Plan, RequestType, Shape, Stage,
};
use common::{Micros, Money, Price, Rates, RunId, RunSpec, Span, TokenPrice};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub const INPUT_PRICE: Money = Money(1_000_000);
pub const OUTPUT_PRICE: Money = Money(4_000_000);
pub const CACHE_WRITE_PRICE: Money = Money(1_250_000);
pub const REASONING_PRICE: Money = Money(6_000_000);

/// What the endpoint does that the plan does not say.
#[derive(Clone, Copy, Debug, Default)]
pub struct Surprises {
    pub listens_from: Micros,
    /// It answers 503 then, perhaps from the very start.
    pub outage: Span,
    /// To each probe. Under load it adds up to twice as many.
    pub added_tokens: u64,
    pub adds_to_own_only: bool,
    /// Under load every token is of the dearest kind.
    pub bills_dearer: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// It restarts as a new process.
    KillWorker,
    FreezeWorker,
    /// It drains, and starts again later.
    TerminateWorker,
    AddWorker,
    Partition {
        up: bool,
        down: bool,
    },
    BreakLink,
    SlowLink,
    /// As a paused virtual machine's clock does, or one that jumps ahead.
    StepWorkerClock {
        forward: bool,
    },
    FreezeCoordinator,
    /// It dies in its next commit, which may or may not have reached the disk. By the time it
    /// resumes, its time of day may have moved.
    KillCoordinator {
        commit_lands: bool,
        clock_step_s: i64,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Injection {
    pub at: Micros,
    pub lasts: Micros,
    pub worker: usize,
    pub fault: Fault,
}

pub struct Scenario {
    pub spec: RunSpec,
    /// Each worker's region.
    pub workers: Vec<&'static str>,
    /// Latest first.
    pub injections: Vec<Injection>,
    pub surprises: Surprises,
    pub rng: ChaCha8Rng,
}

fn draw_shape(rng: &mut ChaCha8Rng) -> Shape {
    let think_time = Distribution::Fixed(*[0, 0, 300_000].choose(rng).unwrap());
    let pacing = match rng.random_range(0..5) {
        0 | 1 => Pacing::Users { think_time, start_gap: Micros(rng.random_range(0..20_000)) },
        2 => Pacing::Arrivals { process: Arrivals::Constant, max_in_flight: None },
        3 => Pacing::Arrivals { process: Arrivals::Poisson, max_in_flight: None },
        _ => Pacing::Arrivals {
            process: Arrivals::Poisson,
            max_in_flight: Some(rng.random_range(1..8)),
        },
    };
    let level = f64::from(rng.random_range(1..12));
    let stage = |name, secs| Stage::level(name, level, Some(Micros::from_secs(secs)));
    let mut stages = Vec::new();
    if rng.random_bool(0.3) {
        stages.push(Stage { warmup: true, ..stage("warm-up", 2) });
    }
    if rng.random_bool(0.3) {
        stages.push(Stage { from: 0.0, ..stage("ramp", 4) });
    }
    let requests = rng.random_bool(0.4).then(|| level as u64 * 15);
    stages.push(if requests.is_some() {
        Stage::level("load", level, None)
    } else {
        stage("load", 18)
    });
    Shape { pacing, stages, requests }
}

fn draw_surprises(rng: &mut ChaCha8Rng) -> Surprises {
    let mut sometimes =
        |most: u64| if rng.random_bool(0.3) { rng.random_range(0..most) } else { 0 };
    let (from, lasts) = (Micros(sometimes(12_000_000)), Micros(sometimes(6_000_000)));
    Surprises {
        listens_from: Micros(sometimes(3_000_000)),
        outage: Span { from, until: from + lasts },
        added_tokens: sometimes(3000),
        adds_to_own_only: rng.random(),
        bills_dearer: rng.random_bool(0.3),
    }
}

fn draw_plan(rng: &mut ChaCha8Rng, surprises: Surprises) -> Plan {
    let endpoint = |place| {
        let mut endpoint = Endpoint { name: format!("endpoint-{place}"), ..Endpoint::default() };
        let base = Rates {
            cache_write: Some(CACHE_WRITE_PRICE),
            reasoning: REASONING_PRICE,
            ..Rates::flat(INPUT_PRICE, OUTPUT_PRICE)
        };
        endpoint.default_target.price =
            Some(Price::Tokens(TokenPrice { base, ..TokenPrice::default() }));
        endpoint
    };
    let short = RequestType {
        input: Input::Synthetic(Distribution::Uniform { min: 20, max: 200 }),
        output_tokens: Distribution::Uniform { min: 10, max: 60 },
        ..RequestType::default()
    };
    let turns = rng.random_bool(0.25).then_some(Distribution::Uniform { min: 1, max: 3 });
    let session = RequestType {
        name: "session".into(),
        input: if rng.random() {
            Input::Prompt("What is your refund policy? ".repeat(9))
        } else {
            short.input.clone()
        },
        turns,
        think_time: Distribution::Fixed(200_000),
        ..short.clone()
    };
    let mut plan = Plan {
        seed: rng.random(),
        endpoints: (0..*[1, 1, 2].choose(rng).unwrap()).map(endpoint).collect(),
        requests: vec![short, session],
        baseline: rng.random_bool(0.15),
        max_spend: Some(Money::from_usd(if rng.random_bool(0.4) {
            // Enough for what is added to the probes, which no client can foresee.
            rng.random_range(0.006..0.04) + surprises.added_tokens as f64 * 50e-6
        } else {
            10.0
        })),
        ..Plan::default()
    };
    plan.load.shape = draw_shape(rng);
    plan.load.retries = *[0, 0, 2].choose(rng).unwrap();
    plan.load.replicate = rng.random_bool(0.25);
    if turns.is_none() && rng.random_bool(0.5) {
        add_agents(&mut plan);
    }
    plan
}

fn add_agents(plan: &mut Plan) {
    let between = |min, max| Distribution::Uniform { min, max };
    plan.requests[1].agent = Some(Agent {
        steps: between(1, 4),
        tool_time: between(0, 400_000),
        tool_result_tokens: between(10, 300),
        subagents: between(0, 2),
        subagent_steps: between(1, 2),
    });
    plan.requests[1].weight = 2.0;
    plan.load.midway = plan.load.shape.requests.is_none();
    let stages = &mut plan.load.shape.stages;
    if plan.load.midway && !stages[0].warmup {
        let warm_up = Stage::level("priming", stages[0].from, Some(Micros::ZERO));
        stages.insert(0, Stage { warmup: true, ..warm_up });
    }
}

fn draw_fault(rng: &mut ChaCha8Rng, gentle: bool) -> Fault {
    match rng.random_range(0..if gentle { 2 } else { 13 }) {
        0 => Fault::AddWorker,
        1 => Fault::TerminateWorker,
        2 => Fault::KillWorker,
        3 => Fault::FreezeWorker,
        4 => Fault::Partition { up: true, down: true },
        5 => Fault::Partition { up: true, down: false },
        6 => Fault::Partition { up: false, down: true },
        7 => Fault::BreakLink,
        8 => Fault::SlowLink,
        9 => Fault::StepWorkerClock { forward: rng.random() },
        10 => Fault::FreezeCoordinator,
        _ => draw_crash(rng),
    }
}

fn draw_local_fault(rng: &mut ChaCha8Rng) -> Fault {
    if rng.random_bool(0.05) { Fault::KillWorker } else { draw_crash(rng) }
}

fn draw_crash(rng: &mut ChaCha8Rng) -> Fault {
    let clock_step_s = *[0, 0, 3600, -3600].choose(rng).unwrap();
    Fault::KillCoordinator { commit_lands: rng.random(), clock_step_s }
}

impl Scenario {
    pub fn draw(seed: u64) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let surprises = draw_surprises(&mut rng);
        let plan = draw_plan(&mut rng, surprises);
        let workers: Vec<_> = (0..rng.random_range(1..=4))
            .map(|_| *["eu", "eu", "us"].choose(&mut rng).unwrap())
            .collect();
        let (is_local, gentle) = (rng.random_bool(0.25), rng.random_bool(0.2));
        let mut injections: Vec<_> = (0..rng.random_range(0..7))
            .map(|_| Injection {
                at: Micros(rng.random_range(0..16_000_000)),
                lasts: Micros(rng.random_range(10_000..9_000_000)),
                worker: rng.random_range(0..workers.len()),
                fault: if is_local {
                    draw_local_fault(&mut rng)
                } else {
                    draw_fault(&mut rng, gentle)
                },
            })
            .collect();
        injections.sort_by_key(|injection| std::cmp::Reverse(injection.at));
        let expected_workers = vec![(None, workers.len() as u32)];
        let spec = RunSpec {
            id: RunId(seed),
            plan,
            expected_workers,
            listen: (!is_local).then(String::new),
            ..RunSpec::default()
        };
        Self { spec, workers, injections, surprises, rng }
    }

    /// Whether workers only ever come and go in good order.
    pub fn is_gentle(&self) -> bool {
        self.injections
            .iter()
            .all(|injection| matches!(injection.fault, Fault::AddWorker | Fault::TerminateWorker))
    }

    /// Whether its workers are local, and only their coordinator is ever killed.
    pub fn only_crashes(&self) -> bool {
        let is_crash =
            |injection: &Injection| matches!(injection.fault, Fault::KillCoordinator { .. });
        self.spec.listen.is_none() && self.injections.iter().all(is_crash)
    }

    pub fn outline(&self) -> Vec<String> {
        let plan = &self.spec.plan;
        let cluster = format!(
            "{:?}, {} endpoints, cap {:?}, listening on {:?}, {:?}",
            self.workers,
            plan.endpoints.len(),
            plan.max_spend,
            self.spec.listen,
            self.surprises
        );
        let injections = self.injections.iter().rev().map(|injection| format!("{injection:?}"));
        [format!("{:?}", plan.load), cluster].into_iter().chain(injections).collect()
    }
}

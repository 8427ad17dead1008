//! Plants each cause of misses in the simulated endpoint's caches, and compares what is named with
//! that endpoint's own truth. Each seed draws its own agents, pauses, workers and server.
//!
//! `SEEDS=200 cargo test --test cache_causes -- --nocapture` prints how often each is named.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use sim::{CacheMisses, Fleet, Routing, Settings};
use tokenstorm_common::Micros;
use tokenstorm_common::cache::{
    Call, Cause, Diagnosis, Ledger, Loss, Outline, Prefixes, Segment, Served, pool_workers,
};
use tokenstorm_common::random::Key;

/// The server's blocks are 16 words.
const BLOCK_TOKENS: u64 = 128;
const CALLS: usize = 300;
const CAUSES: [Cause; 3] = [Cause::Routing, Cause::Eviction, Cause::Expiry];

#[derive(Clone, Copy, Debug, Default)]
struct Planted {
    routing: bool,
    eviction: bool,
    expiry: bool,
    /// The share of prefixes that the server loses for no reason.
    flaky: f64,
    /// One name covers several replicas.
    hidden_replicas: bool,
    /// Several names cover one cache.
    shared_cache: bool,
    /// Only the system prompt is cached, as with `cache_control` on nothing else.
    system_only: bool,
    /// Each lookup comes with this many calls from other users, on average.
    strangers: f64,
}

#[derive(Clone, Copy, Debug)]
enum Pauses {
    Exponential,
    Uniform,
    /// Mostly a quick tool, and sometimes a person.
    TwoKinds,
    Constant,
}

#[derive(Debug)]
struct Scenario {
    planted: Planted,
    users: usize,
    workers: usize,
    replicas: u16,
    system_tokens: u64,
    minimum_tokens: u64,
    pauses: Pauses,
    /// The server also counts a request's end as a use, as vLLM does.
    holds_until_the_end: bool,
}

struct Agent {
    id: u64,
    outline: Outline,
    prefixes: Prefixes,
    calls_left: u32,
    in_flight: Option<Served>,
    blocks: Vec<u64>,
}

impl Scenario {
    fn draw(planted: Planted, rng: &mut ChaCha8Rng) -> Self {
        let spreads = planted.routing || planted.hidden_replicas || planted.shared_cache;
        let replicas = rng.random_range(if spreads { 2..=4 } else { 1..=3 });
        // Equal pauses either all outlast a lifetime, or none does.
        let kinds = [Pauses::Exponential, Pauses::Uniform, Pauses::TwoKinds, Pauses::Constant];
        Self {
            planted,
            users: usize::from(replicas)
                * rng.random_range(if planted.eviction { 4 } else { 1 }..=8),
            workers: rng.random_range(1..=3),
            replicas,
            system_tokens: if planted.system_only || rng.random() { 1100 } else { 0 },
            minimum_tokens: if rng.random() { 1024 } else { 0 },
            pauses: kinds[rng.random_range(0..if planted.expiry { 3 } else { 4 })],
            holds_until_the_end: rng.random(),
        }
    }

    fn settings(&self, rng: &mut ChaCha8Rng) -> Settings {
        let planted = self.planted;
        let spreading = [Routing::RoundRobin, Routing::Random][rng.random_range(0..2)];
        let users_a_cache = self.users / if planted.routing { 1 } else { self.replicas.into() };
        let tokens_in_use = self.system_tokens as f64 + users_a_cache as f64 * 3500.0;
        let room = if planted.eviction { rng.random_range(0.5..0.8) } else { 1e3 };
        let lifetime = Duration::from_secs_f64(rng.random_range(11.0..16.0));
        Settings {
            replicas: Some(if planted.shared_cache { 1 } else { self.replicas }),
            routing: if planted.routing || planted.hidden_replicas {
                spreading
            } else {
                Routing::Session
            },
            prefix_cache: (room * tokens_in_use) as usize / 8,
            cache_lifetime: planted.expiry.then_some(lifetime),
            cache_minimum: self.minimum_tokens,
            tokens_per_word: 8.0,
            seed: rng.random(),
            ..Settings::default()
        }
    }

    /// Ten seconds on average.
    fn pause(&self, rng: &mut ChaCha8Rng) -> Micros {
        let seconds = match self.pauses {
            Pauses::Exponential => -10.0 * (1.0 - rng.random::<f64>()).ln(),
            Pauses::Uniform => rng.random_range(0.0..20.0),
            Pauses::TwoKinds => {
                if rng.random_bool(0.25) {
                    34.0
                } else {
                    2.0
                }
            }
            Pauses::Constant => 10.0,
        };
        Micros::from_secs_f64(seconds + rng.random_range(0.0..0.002))
    }

    fn agent(&self, rng: &mut ChaCha8Rng) -> Agent {
        let system = Segment { id: 0, length: self.system_tokens, is_shared: true };
        let task = Segment { id: 1, length: rng.random_range(400..2500), is_shared: false };
        Agent {
            id: rng.random(),
            outline: Outline { segments: vec![system, task], ..Outline::default() },
            prefixes: Prefixes::default(),
            calls_left: rng.random_range(4..=14),
            in_flight: None,
            blocks: Vec::new(),
        }
    }

    /// What was named, and the server's truth.
    fn play(&self, rng: &mut ChaCha8Rng) -> (Loss, CacheMisses) {
        let planted = self.planted;
        let mut fleet = Fleet::new(&self.settings(rng));
        let mut ledgers = Vec::from_iter((0..self.workers).map(|_| Ledger::default()));
        let mut agents = Vec::from_iter((0..self.users).map(|_| self.agent(rng)));
        let starts = (0..self.users).map(|user| Reverse((Micros(user as u64 * 1000), user)));
        let mut events = BinaryHeap::from_iter(starts);
        let (mut calls, mut truth) = (Vec::new(), CacheMisses::default());
        while let Some(Reverse((now, user))) = events.pop() {
            let agent = &mut agents[user];
            let Some(served) = agent.in_flight.take() else {
                if calls.len() < CALLS {
                    let served = self.send(&mut fleet, agent, now, &mut truth, rng);
                    events.push(Reverse((served.ended, user)));
                    agent.in_flight = Some(served);
                }
                continue;
            };
            if self.holds_until_the_end {
                fleet.serve(served.backend as usize, &agent.blocks, now.into());
            }
            let backend = match planted {
                Planted { hidden_replicas: true, .. } => 0,
                Planted { shared_cache: true, .. } => rng.random_range(0..self.replicas).into(),
                _ => served.backend,
            };
            let (ledger, served) =
                (&mut ledgers[user % self.workers], Served { backend, ..served });
            calls.push(Call {
                sent: served.sent,
                started: served.started,
                ready: served.ready,
                ended: served.ended,
                backend: Some(backend as u32),
                input_tokens: served.input_tokens,
                cached_tokens: served.cached_tokens,
                output_tokens: 100,
                weight: 1,
                is_timed: true,
                reuse: ledger.account(&mut agent.prefixes, &agent.outline, &served),
                shared_start: agent.outline.clone().shared_start(),
            });
            agent.calls_left -= 1;
            let (id, length) = (agent.outline.segments.len() as u64, rng.random_range(200..900));
            agent.outline.segments.push(Segment { id, length, is_shared: false });
            if agent.calls_left == 0 {
                *agent = self.agent(rng);
            }
            events.push(Reverse((now + self.pause(rng), user)));
        }
        let mut named = Loss::default();
        if self.workers > 1 {
            pool_workers(&mut calls);
        }
        for loss in Diagnosis::of(&calls).losses {
            loss.into_iter().for_each(|(cause, tokens)| named[cause] += tokens);
        }
        (named, truth)
    }

    fn send(
        &self,
        fleet: &mut Fleet,
        agent: &mut Agent,
        now: Micros,
        truth: &mut CacheMisses,
        rng: &mut ChaCha8Rng,
    ) -> Served {
        let planted = self.planted;
        let input_tokens: u64 = agent.outline.segments.iter().map(|it| it.length).sum();
        let system_blocks = self.system_tokens / BLOCK_TOKENS;
        let blocks = if planted.system_only { system_blocks } else { input_tokens / BLOCK_TOKENS };
        let block = |at| Key(if at < system_blocks { 0 } else { agent.id }).with(at).0;
        agent.blocks = (0..blocks).map(block).collect();
        let replica = fleet.route(&agent.blocks, Some(&agent.id.to_le_bytes()), |_| 0);
        if rng.random_bool(planted.strangers) {
            let theirs: Vec<u64> = (0..30).map(|_| rng.random()).collect();
            fleet.serve(replica, &theirs, now.into());
        }
        let lookup = fleet.serve(replica, &agent.blocks, now.into());
        *truth += lookup.misses;
        let cached_tokens = if rng.random_bool(planted.flaky) { 0 } else { lookup.cached_tokens };
        // The wait in the server's queue is not reported.
        let sent = now - Micros(rng.random_range(0..100_000));
        let ready = now + Micros(50_000 + 100 * (input_tokens - cached_tokens));
        let (backend, ended) =
            (replica as u64, ready + Micros(rng.random_range(200_000..3_000_000)));
        Served { backend, sent, started: sent, ready, ended, input_tokens, cached_tokens }
    }
}

/// In how many of 20 seeds each planted cause is named for at least half of its tokens. In none may
/// a cause be blamed for much that it did not do.
fn named_in(planted: Planted) -> [u64; 3] {
    let seeds = std::env::var("SEEDS").map_or(20, |count| count.parse().unwrap());
    let (mut times_named, mut wrong) = ([0; 3], Vec::new());
    for seed in 0..seeds {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let scenario = Scenario::draw(planted, rng);
        let (named, truth) = scenario.play(rng);
        let routing = if planted.hidden_replicas { 0 } else { truth.routing };
        let true_tokens = [routing, truth.eviction, truth.expiry];
        let all_lost: u64 = named.values().sum();
        let case = format!("seed {seed}: {named:?}, truly {truth:?}, in {scenario:?}");
        for ((cause, truly), times) in CAUSES.into_iter().zip(true_tokens).zip(&mut times_named) {
            // A system prompt's first call on each replica is lost to routing under any policy.
            let allowed = if truly == 0 { 0 } else { truly + truly / 10 + all_lost / 10 };
            if named[cause] > allowed {
                wrong.push(format!("{cause:?} is wrong at {case}"));
            }
            *times += u64::from(truly > 0 && 2 * named[cause] >= truly);
        }
    }
    println!(
        "{planted:?}\n  {CAUSES:?} named in {times_named:?} of {seeds}, wrong in {}",
        wrong.len()
    );
    assert!(wrong.len() as u64 <= seeds / 100, "{}", wrong.join("\n"));
    times_named.map(|times| times * 20 / seeds)
}

#[test]
fn each_cause_alone_is_named_in_19_of_20_seeds() {
    let none = Planted::default();
    let named = [
        named_in(Planted { routing: true, ..none })[0],
        named_in(Planted { eviction: true, ..none })[1],
        named_in(Planted { expiry: true, ..none })[2],
    ];
    assert!(named.iter().all(|&times| times >= 19), "{named:?}");
}

#[test]
fn mixtures_are_not_misnamed() {
    let none = Planted::default();
    let [routing, eviction, _] = named_in(Planted { routing: true, eviction: true, ..none });
    assert!(routing >= 19 && eviction >= 15, "{routing}, {eviction}");
    let [routing, _, expiry] = named_in(Planted { routing: true, expiry: true, ..none });
    assert!(routing >= 19 && expiry >= 15, "{routing}, {expiry}");
    named_in(Planted { eviction: true, expiry: true, ..none });
    named_in(Planted { routing: true, eviction: true, expiry: true, ..none });
}

#[test]
fn other_faults_are_not_given_one_of_the_three_names() {
    let none = Planted::default();
    named_in(Planted { flaky: 0.05, ..none });
    named_in(Planted { flaky: 0.4, ..none });
    named_in(Planted { hidden_replicas: true, ..none });
    named_in(Planted { system_only: true, ..none });
    named_in(Planted { shared_cache: true, eviction: true, ..none });
    named_in(Planted { strangers: 0.5, eviction: true, ..none });
}

#[test]
fn blocks_a_minimum_and_calls_that_overlap_are_no_loss() {
    for seed in 0..20 {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let scenario = Scenario { replicas: 1, ..Scenario::draw(Planted::default(), rng) };
        let (mut named, _) = scenario.play(rng);
        named[Cause::TooShort] = 0;
        assert_eq!(named, Loss::default(), "seed {seed}: {scenario:?}");
    }
}

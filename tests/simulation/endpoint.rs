//! The endpoint, which knows what was really sent and what it really billed.

use std::collections::{BTreeMap, BTreeSet};

use common::{
    Ending, EndpointId, ErrorKind, Failure, Lane, Micros, Money, Probe, RegionId, Reply,
    RequestTypeId, StepId, Usage,
};
use proto::turn::Input;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use worker::machine::{Claimed, succeeded};

use crate::scenario::{CACHE_WRITE_PRICE, INPUT_PRICE, OUTPUT_PRICE, REASONING_PRICE, Surprises};

/// Gives the reply to a request that arrives at this time, and what is billed for it.
pub type Script = Box<dyn FnMut(Micros, &Claimed) -> (Reply, Money)>;

/// Step, endpoint, region if it has a schedule of its own, and index.
type Job = (StepId, EndpointId, Option<RegionId>, u64);

/// The latest attempt at a turn.
#[derive(Clone, Copy, Default)]
struct Served {
    ends: Micros,
    /// The tokens that its reply adds to a prompt, if it succeeded.
    reply_tokens: Option<u64>,
}

#[derive(Default)]
pub struct Endpoint {
    pub bill: Money,
    /// The part of the bill that replies have stated.
    pub stated: Money,
    /// What it added to the probes, which nobody could foresee.
    pub unforeseeable: Money,
    pub requests: u64,
    /// Requests that it may have billed, as far as a client can tell, and gave no usage for.
    pub without_usage: u64,
    /// The turns that each job has had.
    jobs: BTreeMap<Job, BTreeMap<usize, Served>>,
    probed: BTreeSet<(Lane, RequestTypeId)>,
    replicated: bool,
    surprises: Surprises,
    /// Without one, replies are drawn at random.
    script: Option<Script>,
}

fn is_generated(claimed: &Claimed) -> bool {
    claimed.current_turn().generated_tokens().is_some()
}

/// With its history. `reply_tokens` gives the length of a turn's reply, if that was sent.
fn tokens_with(claimed: &Claimed, reply_tokens: impl Fn(usize) -> Option<u64>) -> u64 {
    let turns = &claimed.job.turns;
    let input = |turn: usize| match &turns[turn].input {
        Some(Input::Text(text)) => text.len() as u64 / 4,
        _ => turns[turn].generated_tokens().unwrap_or(0).into(),
    };
    if matches!(claimed.current_turn().input, Some(Input::Blocks(_))) {
        return input(claimed.turn);
    }
    let continued = |&turn: &usize| claimed.job.continued(turn);
    let earlier = std::iter::successors(continued(&claimed.turn), continued);
    let reply = |turn| reply_tokens(turn).unwrap_or(turns[turn].output_tokens.into());
    input(claimed.turn) + earlier.map(|turn| input(turn) + reply(turn)).sum::<u64>()
}

/// If every earlier reply ran to its limit.
pub fn prompt_tokens(claimed: &Claimed) -> u64 {
    tokens_with(claimed, |_| None)
}

pub fn cost_of(usage: Usage) -> Money {
    INPUT_PRICE.times(usage.input - usage.cache_write)
        + CACHE_WRITE_PRICE.times(usage.cache_write)
        + OUTPUT_PRICE.times(usage.output - usage.reasoning)
        + REASONING_PRICE.times(usage.reasoning)
}

fn failure(kind: ErrorKind, status: Option<u16>, end: Micros) -> Reply {
    let ending = Ending::Failed(Failure { kind, message: String::new() });
    Reply { ending, status, end, asked_for_stream: true, ..Reply::default() }
}

impl Endpoint {
    pub fn new(replicated: bool, surprises: Surprises) -> Self {
        Self { replicated, surprises, ..Self::default() }
    }

    pub fn scripted(replicated: bool, script: Script) -> Self {
        Self { replicated, script: Some(script), ..Self::default() }
    }

    /// Whether it closes this attempt's connection.
    pub fn drops_attempt(&self, rng: &mut ChaCha8Rng) -> bool {
        self.script.is_none() && rng.random_bool(0.03)
    }

    pub fn bill_dropped_attempt(&mut self, claimed: &Claimed) {
        let output = claimed.output_tokens().into();
        self.bill +=
            cost_of(Usage { input: self.prompt_tokens(claimed), output, ..Usage::default() });
        self.without_usage += 1;
    }

    fn job_of(&self, claimed: &Claimed) -> Job {
        let cell = claimed.cell();
        let region = (self.replicated || !claimed.step().is_load()).then_some(cell.lane.region);
        (cell.step, cell.lane.endpoint, region, claimed.job.index)
    }

    fn prompt_tokens(&self, claimed: &Claimed) -> u64 {
        let served = self.jobs.get(&self.job_of(claimed));
        let is_live = |turn: &usize| !claimed.job.is_priming(*turn);
        tokens_with(claimed, |turn| served?.get(&Some(turn).filter(is_live)?)?.reply_tokens)
    }

    pub fn serve(&mut self, now: Micros, claimed: &Claimed, rng: &mut ChaCha8Rng) -> Reply {
        let (id, job, turn) = (self.job_of(claimed), &claimed.job, claimed.turn);
        let served = self.jobs.entry(id).or_default();
        assert!(job.sends(turn) && !served.contains_key(&turn), "turn {turn} of {id:?} came again");
        let is_live = |earlier: &usize| *earlier >= job.first_turn as usize;
        if let Some(earlier) = job.after(turn).next().filter(is_live) {
            assert!(served[&earlier].reply_tokens.is_some(), "{id:?} went on after a failure");
        }
        let primings = job.priming_turns.iter().map(|&turn| turn as usize);
        let mut awaited = job.after(turn).chain(primings).filter_map(|it| served.get(&it));
        let has_waited = claimed.is_priming() || awaited.all(|earlier| earlier.ends <= now);
        assert!(has_waited, "turn {turn} of {id:?} did not wait");
        self.requests += 1;
        self.serve_again(now, claimed, rng)
    }

    pub fn serve_again(&mut self, now: Micros, claimed: &Claimed, rng: &mut ChaCha8Rng) -> Reply {
        let reply = self.answer(now, claimed, rng);
        let visible = reply.usage.map_or(0, |usage| usage.output - usage.reasoning);
        let reply_tokens = succeeded(&reply).then_some(visible);
        let served = Served { ends: now + reply.end, reply_tokens };
        self.jobs.entry(self.job_of(claimed)).or_default().insert(claimed.turn, served);
        reply
    }

    fn answer(&mut self, now: Micros, claimed: &Claimed, rng: &mut ChaCha8Rng) -> Reply {
        let (cell, is_load) = (claimed.cell(), claimed.step().is_load());
        if let Some(script) = &mut self.script {
            let (reply, billed) = script(now, claimed);
            self.bill += billed;
            let added = reply.usage.map_or(0, |usage| usage.input - prompt_tokens(claimed));
            self.unforeseeable += INPUT_PRICE.times(added);
            return reply;
        }
        let (probe, route) = (claimed.step().probe(), (cell.lane, cell.request_type));
        assert!(
            probe.is_some() || self.probed.contains(&route),
            "load came before its probe was answered"
        );

        let first = Micros(rng.random_range(5_000..if is_load { 900_000 } else { 60_000 }));
        let Surprises { listens_from, outage, added_tokens, adds_to_own_only, bills_dearer } =
            self.surprises;
        if now < listens_from {
            return failure(ErrorKind::Connect, None, Micros(300));
        } else if outage.contains(now) {
            return failure(ErrorKind::ServerError, Some(503), Micros(300));
        } else if rng.random_bool(0.03) {
            let retry_after = rng.random_bool(0.3).then_some(Micros::SECOND);
            return Reply { retry_after, ..failure(ErrorKind::RateLimited, Some(429), first) };
        }

        // Often the very worst case, or an overspend could hide in the slack.
        let mut up_to = |least: u64, most: u64| {
            if rng.random_bool(0.8) { most } else { rng.random_range(least..=most) }
        };
        let output = up_to(3, claimed.output_tokens().into());
        let added = match probe {
            _ if adds_to_own_only && is_generated(claimed) => 0,
            Some(_) => added_tokens,
            None => up_to(0, 2 * added_tokens),
        };
        let prompt = self.prompt_tokens(claimed);
        let mut usage = Usage { input: prompt + added, output, ..Usage::default() };
        if bills_dearer && probe.is_none() {
            (usage.cache_write, usage.reasoning) = (usage.input, usage.output);
        }
        self.bill += cost_of(usage);
        if probe.is_some() {
            self.unforeseeable += INPUT_PRICE.times(added);
        }

        let text_times: Vec<_> = (0..3).map(|event| first + Micros(event * 7000)).collect();
        let end = text_times[2];
        // A probe that failed after being billed for added input would hide that for good.
        if (probe.is_none() || added == 0) && rng.random_bool(0.04) {
            self.without_usage += 1;
            return match rng.random() {
                true => Reply { text_times, ..failure(ErrorKind::CutStream, Some(200), end) },
                false => failure(ErrorKind::ServerError, Some(500), end),
            };
        }
        self.stated += cost_of(usage);
        self.probed.extend((probe == Some(Probe::Own)).then_some(route));
        Reply {
            streamed: true,
            status: Some(200),
            end,
            text_times,
            usage: Some(usage),
            ..Reply::default()
        }
    }
}

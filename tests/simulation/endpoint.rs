//! The endpoint, which knows what was really sent and what it really billed.

use std::collections::BTreeSet;

use common::{
    Ending, EndpointId, ErrorKind, Failure, Micros, Money, RegionId, Reply, StepId, TokenBound,
    Usage,
};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use worker::machine::Claimed;

use crate::scenario::{INPUT_PRICE, OUTPUT_PRICE};

/// Gives the reply to a request that arrives at this time, and what is billed for it.
pub type Script = Box<dyn FnMut(Micros, &Claimed) -> (Reply, Money)>;

pub struct Endpoint {
    pub bill: Money,
    pub requests: u64,
    /// Step, endpoint, region if it has a schedule of its own, index and turn.
    seen: BTreeSet<(StepId, EndpointId, Option<RegionId>, u64, usize)>,
    replicated: bool,
    /// Without one, replies are drawn at random.
    script: Option<Script>,
}

/// The length of the turn's prompt, if that is generated.
pub fn synthetic_tokens(claimed: &Claimed) -> u64 {
    match &claimed.current_turn().input {
        Some(proto::turn::Input::Synthetic(prompt)) => prompt.tokens.into(),
        _ => 0,
    }
}

pub fn cost_of(tokens: TokenBound) -> Money {
    INPUT_PRICE.times(tokens.input) + OUTPUT_PRICE.times(tokens.output)
}

impl Endpoint {
    pub fn new(replicated: bool) -> Self {
        Self { bill: Money::ZERO, requests: 0, seen: BTreeSet::new(), replicated, script: None }
    }

    pub fn scripted(replicated: bool, script: Script) -> Self {
        Self { script: Some(script), ..Self::new(replicated) }
    }

    /// What the body of the job's turn could be billed for.
    pub fn bound_of(&self, claimed: &Claimed) -> TokenBound {
        let input = match self.script {
            Some(_) => synthetic_tokens(claimed),
            None => 100 + claimed.job.index % 7 * 30,
        };
        TokenBound { input, output: claimed.current_turn().output_tokens.into() }
    }

    /// Whether it bills this attempt and then closes its connection.
    pub fn drops_attempt(&self, rng: &mut ChaCha8Rng) -> bool {
        self.script.is_none() && rng.random_bool(0.03)
    }

    pub fn serve(&mut self, now: Micros, claimed: &Claimed, rng: &mut ChaCha8Rng) -> Reply {
        let (cell, is_load) = (claimed.cell(), claimed.step().is_load());
        let region = (self.replicated || !is_load).then_some(cell.lane.region);
        let request = (cell.step, cell.lane.endpoint, region, claimed.job.index, claimed.turn);
        assert!(self.seen.insert(request), "{request:?} was sent twice");
        self.requests += 1;
        if let Some(script) = &mut self.script {
            let (reply, billed) = script(now, claimed);
            self.bill += billed;
            return reply;
        }

        let bound = self.bound_of(claimed);
        let first = Micros(rng.random_range(5_000..if is_load { 900_000 } else { 60_000 }));
        let failed = |kind| Ending::Failed(Failure { kind, message: String::new() });
        if rng.random_bool(0.03) {
            return Reply {
                ending: failed(ErrorKind::RateLimited),
                status: Some(429),
                end: first,
                ..Reply::default()
            };
        }
        // Often the very worst case, or an overspend could hide in the slack.
        let output =
            if rng.random_bool(0.8) { bound.output } else { rng.random_range(3..=bound.output) };
        self.bill += cost_of(TokenBound { output, ..bound });
        let text_times: Vec<_> = (0..3).map(|event| first + Micros(event * 7000)).collect();
        let mut reply = Reply {
            streamed: true,
            status: Some(200),
            end: text_times[2],
            text_times,
            ..Reply::default()
        };
        if rng.random_bool(0.03) {
            reply.ending = failed(ErrorKind::CutStream);
        } else {
            reply.usage = Some(Usage { input: bound.input, output, ..Usage::default() });
        }
        reply
    }
}

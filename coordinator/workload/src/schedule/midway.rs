//! A load's first sessions start where a random moment would find them. Users who all began at
//! their first call would send short prompts for minutes, which is not the load that lasts.

use common::Micros;
use common::plan::{Agent, Plan};
use common::random::Key;
use proto::{Job, Turn};
use rand::RngExt;

use super::probe;
use crate::sampler::{Sampler, Sampling};

const ASSUMED_REPLY: Micros = Micros::from_secs(3);

/// The key for a generated agent's draws, of which its steps are the first.
/// A random moment more often falls in a long session.
pub fn key_of_session(agent: &Agent, key: Key) -> Key {
    let most = agent.steps.largest();
    let is_found = |key: &Key| {
        let steps = Sampler::new(*key, Sampling::Random).count(agent.steps);
        key.with(0).0 % most < steps.into()
    };
    (0..).map(|attempt| key.with(attempt)).find(is_found).unwrap_or(key)
}

pub fn start(plan: &Plan, job: &mut Job, key: Key) {
    let is_agent =
        plan.load.sessions.is_some() || plan.requests[job.request_type_id()].agent.is_some();
    if !is_agent || job.turns.len() < 2 {
        return;
    }
    let mut generator = key.generator();
    // A random moment more often falls in a long pause.
    let length = |turn: &Turn| turn.think_us.saturating_add(ASSUMED_REPLY.0);
    let moment = generator.random_range(0..job.turns[1..].iter().map(length).sum::<u64>());
    let ends = job.turns[1..].iter().scan(0, |end, turn| {
        *end += length(turn);
        Some(*end)
    });
    job.start_midway(1 + ends.take_while(|&end| end <= moment).count());
    let limit = |&turn: &u32| {
        probe::short_limit(plan, job.request_type_id(), &job.turns[turn as usize], false)
    };
    job.priming_output_tokens = job.priming_turns.iter().map(limit).max().unwrap_or(0);
    // Part of each agent's pause has passed.
    let first = job.first_turn as usize;
    for turn in first..job.turns.len() {
        if job.after(turn).all(|earlier| earlier < first) {
            let think_us = &mut job.turns[turn].think_us;
            *think_us = generator.random_range(0..=*think_us);
        }
    }
}

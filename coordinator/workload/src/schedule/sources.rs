//! What a job says: its turns, from a distribution, a prompt, a dataset or a trace's row.

use std::sync::Arc;

use common::plan::{Cache, Input, Plan};
use common::random::{Key, Stream};
use common::{RequestTypeId, Share};
use proto::{Synthetic, Turn, turn};

use super::agent;
use super::mix::{Mix, Split};
use crate::Error;
use crate::dataset::Dataset;
use crate::sampler::Sampler;
use crate::sessions::Recordings;
use crate::trace::{self, Trace};
use crate::turn::turn_of;

pub struct Sources {
    pub plan: Arc<Plan>,
    /// By request type.
    pub datasets: Vec<Option<Arc<Dataset>>>,
    pub trace: Option<Arc<Trace>>,
    pub recordings: Option<Arc<Recordings>>,
    pub mix: Mix,
}

/// Which job is meant.
#[derive(Default)]
pub struct Order {
    pub index: u64,
    pub request_type: RequestTypeId,
    /// How many jobs of its type come before it.
    pub ordinal: u64,
    /// Takes the place of a synthetic prompt's length.
    pub input_tokens: Option<u32>,
    pub trace_row: Option<trace::Row>,
    /// The calls of its recorded session.
    pub recorded: Vec<Turn>,
}

impl Sources {
    pub fn new(
        plan: Arc<Plan>,
        datasets: Vec<Option<Arc<Dataset>>>,
        trace: Option<Arc<Trace>>,
    ) -> Self {
        let weights: Vec<_> = plan.requests.iter().map(|request| request.weight).collect();
        Self { mix: Mix::new(&weights), plan, datasets, trace, recordings: None }
    }

    pub fn turns(&self, order: Order, key: Key, sampler: &mut Sampler) -> Result<Vec<Turn>, Error> {
        let request = &self.plan.requests[order.request_type];
        let max_turns = match order.trace_row {
            Some(_) => Some(1),
            None => request.turns.map(|turns| sampler.count(turns) as usize),
        };
        let steps = request.agent.map(|agent| sampler.count(agent.steps));
        let row = order.trace_row.unwrap_or_default();
        let prompts = self.trace.as_ref().and_then(|trace| trace.prompts.as_ref());
        let logged = prompts.zip(row.prompt).filter(|_| order.input_tokens.is_none());
        let inputs = 0..max_turns.unwrap_or(1);
        let mut turns = match (&self.datasets[order.request_type.index()], &request.input) {
            _ if !order.recorded.is_empty() => order.recorded,
            (Some(dataset), _) => dataset.row(order.ordinal)?,
            (None, Input::Synthetic(_)) if let Some((prompts, prompt)) = logged => {
                prompts.row(prompt.into())?
            }
            (None, Input::Synthetic(length)) => {
                let asked = order.input_tokens.or(row.input_tokens);
                let mut shared = self.shared_start(row.blocks, key, order.index);
                let synthetic = |_| {
                    let tokens = asked.unwrap_or_else(|| sampler.count(*length));
                    turn::Input::Synthetic(Synthetic { tokens, ..std::mem::take(&mut shared) })
                };
                inputs.map(synthetic).map(turn_of).collect()
            }
            (None, Input::Prompt(text)) => {
                inputs.map(|_| turn_of(turn::Input::Text(text.clone()))).collect()
            }
            (None, Input::Dataset(_)) => unreachable!("every dataset is opened with the workload"),
        };
        turns.truncate(max_turns.unwrap_or(usize::MAX));
        if let Some((agent, steps)) = request.agent.zip(steps) {
            let opening = |sampler: &mut Sampler| {
                let Input::Synthetic(length) = request.input else { return None };
                let tokens = order.input_tokens.unwrap_or_else(|| sampler.count(length));
                Some(Synthetic { tokens, ..self.shared_start(Vec::new(), key, order.index) })
            };
            turns = agent::session(&agent, steps, turns.swap_remove(0), sampler, opening);
        }
        for (turn, number) in turns.iter_mut().zip(0..) {
            let own_limit = (turn.output_tokens > 0).then_some(turn.output_tokens);
            turn.output_tokens = row
                .output_tokens
                .or(own_limit)
                .unwrap_or_else(|| sampler.count(request.output_tokens));
            if number > 0 && turn.think_us == 0 {
                turn.think_us = sampler.draw(request.think_time);
            }
            turn.image_count = row.image_count;
            turn.measure(match self.plan.cache {
                Cache::SharedPrefix { tokens, .. } if number == 0 => tokens,
                _ => 0,
            });
            turn.cancels = request.cancel.is_some_and(|cancel| {
                let split = Split::new(cancel.share.0.into(), Share::WHOLE.0.into());
                split.pick(key.stream(Stream::Cancel).with(number), order.ordinal).0
            });
        }
        Ok(turns)
    }

    fn shared_start(&self, trace_blocks: Vec<u64>, key: Key, index: u64) -> Synthetic {
        let (shared_blocks, block_tokens) = match self.plan.cache {
            _ if let Some(trace) = self.trace.as_ref().filter(|_| !trace_blocks.is_empty()) => {
                (trace_blocks, trace.block_tokens)
            }
            Cache::SharedPrefix { tokens, groups } => (vec![key.group_of(index, groups)], tokens),
            Cache::Cold | Cache::Repeat => (Vec::new(), 0),
        };
        Synthetic { tokens: 0, shared_blocks, block_tokens }
    }
}

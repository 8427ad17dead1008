//! A generated agent's calls.

use common::plan::Agent;
use proto::turn::Input;
use proto::{Link, Synthetic, Turn};

use crate::sampler::Sampler;
use crate::turn::turn_of;

/// The whole session that begins with `first`. `opening` gives a sub-agent's prompt, if the request
/// type's are generated.
pub fn session(
    agent: &Agent,
    steps: u32,
    first: Turn,
    sampler: &mut Sampler,
    opening: impl Fn(&mut Sampler) -> Option<Synthetic>,
) -> Vec<Turn> {
    // A whole body cannot be continued.
    if matches!(first.input, Some(Input::Body(_))) {
        return vec![first];
    }
    let step = |sampler: &mut Sampler| Turn {
        think_us: sampler.draw(agent.tool_time),
        ..turn_of(Input::ToolResultTokens(sampler.count(agent.tool_result_tokens)))
    };
    let subagents = sampler.draw(agent.subagents);
    let parent = sampler.place_among(steps.saturating_sub(1));
    let mut turns = vec![first];
    turns.extend((0..parent).map(|_| step(sampler)));

    let mut after = vec![parent];
    for _ in 0..subagents {
        let task = opening(sampler).unwrap_or_else(|| Synthetic {
            tokens: sampler.count(agent.tool_result_tokens),
            ..Synthetic::default()
        });
        let link = Some(Link { after: vec![parent], ..Link::default() });
        turns.push(Turn { link, ..turn_of(Input::Synthetic(task)) });
        turns.extend((1..sampler.count(agent.subagent_steps)).map(|_| step(sampler)));
        after.push(turns.len() as u32 - 1);
    }
    let joined = turns.len();
    turns.extend((parent + 1..steps).map(|_| step(sampler)));
    if let Some(turn) = turns.get_mut(joined).filter(|_| subagents > 0) {
        turn.link =
            Some(Link { after, continues: Some(parent), with_reply: true, ..Link::default() });
    }
    turns
}

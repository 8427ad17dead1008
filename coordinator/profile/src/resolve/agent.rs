//! A request type's `agent`, and where a load's first sessions start.

use common::Micros;
use common::plan::{Agent, MAX_TOKENS, Plan, Stage};

use super::load::WARMUP;
use crate::keys;
use crate::node::{Result, refuse_all};

const MAX_STEPS: u64 = 10_000;
const MAX_SUBAGENTS: u64 = 64;
const MAX_SUBAGENT_STEPS: u64 = 1_000;

pub fn agent(request: &keys::Request) -> Result<Option<Agent>> {
    let (node, default) = (&request.agent, Agent::default());
    if !node.is_set() {
        return Ok(None);
    }
    request.turns.refuse("cannot go with `agent`: set agent.steps")?;
    request.think_time.refuse("cannot go with `agent`: set agent.tool_time")?;
    let subagents =
        node.subagents.distribution_from(0, MAX_SUBAGENTS)?.unwrap_or(default.subagents);
    if subagents.largest() == 0 {
        node.subagent_steps.refuse("needs `subagents`")?;
    }
    let tokens = node.tool_result_tokens.distribution(MAX_TOKENS)?;
    let subagent_steps = node.subagent_steps.distribution(MAX_SUBAGENT_STEPS)?;
    Ok(Some(Agent {
        steps: node.steps.distribution(MAX_STEPS)?.unwrap_or(default.steps),
        tool_time: node.tool_time.distribution()?.unwrap_or(default.tool_time),
        tool_result_tokens: tokens.unwrap_or(default.tool_result_tokens),
        subagents,
        subagent_steps: subagent_steps.unwrap_or(default.subagent_steps),
    }))
}

/// Needs the plan's load and request types.
pub fn apply(root: &keys::Profile, plan: &mut Plan) -> Result<()> {
    for request in root.request.tables().iter().filter(|request| request.agent.is_set()) {
        let problem = "cannot go with `agent`, which makes up its own sessions: keep one";
        refuse_all(&[&root.load.trace, &root.load.sessions], problem)?;
        let has_output = plan.endpoints.iter().all(|it| it.api.capabilities().has_output);
        request.agent.ensure(has_output, "needs replies with text, which embeddings lack")?;
    }
    let (key, shape) = (&root.load.midway, &plan.load.shape);
    let is_timed = shape.requests.is_none() && shape.duration() != Micros::NEVER;
    let can = plan.has_agents() && shape.is_closed_loop() && is_timed && !plan.cold_start;
    key.ensure(
        can || key.flag() != Some(true),
        "needs agents or recorded sessions, with a `concurrency` and a `duration`, and no `cold_start`",
    )?;
    plan.load.midway = can && key.flag().unwrap_or(true);
    let users = shape.stages[0].from;
    if plan.load.midway && users > 0.0 && shape.warm_up().is_none() {
        // It holds only the calls that prime the cache.
        let warm_up = Stage { warmup: true, ..Stage::level(WARMUP, users, Some(Micros::ZERO)) };
        plan.load.shape.stages.insert(0, warm_up);
    }
    Ok(())
}

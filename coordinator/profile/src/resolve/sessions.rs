//! `load.sessions`, and the keys that go with it.

use common::plan::{MAX_TOKENS, Sessions};

use super::context::Context;
use crate::keys;
use crate::node::{Node, Result, refuse_all};

pub fn speed(load: &keys::Load) -> Result<f64> {
    Ok(load.speed.read(|speed| speed.number(0.001..=1_000_000.0))?.unwrap_or(1.0))
}

pub fn sessions(load: &keys::Load, context: &mut Context) -> Result<Option<Sessions>> {
    let keys::Load { max_idle, max_context, too_long, input_length, block_tokens, .. } = load;
    if !load.sessions.is_set() {
        let own = [max_idle, max_context, too_long, input_length, block_tokens];
        refuse_all(&own, "goes with `sessions`: remove it")?;
        if !load.trace.is_set() {
            load.speed.refuse("goes with `trace` or `sessions`: remove it")?;
        }
        return Ok(None);
    }
    load.trace.refuse("cannot go with `sessions`: keep one")?;
    let tokens = |node: &Node| node.count(1..=MAX_TOKENS as u32);
    let idle = |node: &Node| match node.str() {
        "never" => Ok(None),
        _ => node.time_or_zero().map(Some),
    };
    Ok(Some(Sessions {
        path: match context.locate(load.sessions.str()).is_dir() {
            true => context.path(&load.sessions)?,
            false => context.existing_file(&load.sessions)?,
        },
        speed: speed(load)?,
        max_idle: max_idle.read(idle)?.flatten(),
        max_context: max_context.read(tokens)?,
        too_long: too_long.read(Node::choice)?.unwrap_or_default(),
        input_length: input_length.read(Node::choice)?,
        block_tokens: block_tokens.read(tokens)?,
        ..Sessions::default()
    }))
}

/// The recordings give the prompts and the pauses, so a key that also does would have no effect.
pub fn check_rest(root: &keys::Profile) -> Result<()> {
    if !root.load.sessions.is_set() {
        return Ok(());
    }
    let problem = "cannot go with `sessions`, which gives the prompts and pauses: remove it";
    root.cache.shared_prefix.refuse(problem)?;
    root.request.tables().iter().try_for_each(|request| {
        refuse_all(&request.prompt_sources(), problem)?;
        refuse_all(&[&request.turns, &request.think_time], problem)
    })
}

//! How large a session's prompts are, and when they are sent, before any server has seen them.

use common::Micros;
use proto::Job;
use proto::turn::Input;

/// Room for a message's role markers.
const TOKENS_PER_MESSAGE: u64 = 5;

#[derive(Clone, Copy)]
pub struct Lengths {
    pub prompt: u64,
    /// The part of it that no earlier prompt or reply of the session held.
    pub new: u64,
    /// What a chat template is likely to add.
    pub markers: u64,
    pub reply: u64,
}

/// In tokens, for turns that have been measured. `reply_tokens` stands in for a missing limit.
pub fn of_calls(session: &Job, reply_tokens: u32) -> Vec<Lengths> {
    let sizes = proto::sizes(&session.turns, |limit| if limit > 0 { limit } else { reply_tokens });
    let mut calls = Vec::<Lengths>::with_capacity(sizes.len());
    for (position, (turn, size)) in session.turns.iter().zip(sizes).enumerate() {
        let (new, messages) = match &turn.input {
            Some(Input::Blocks(it)) => ((it.tokens - it.kept_tokens).into(), 2),
            Some(Input::Conversation(it)) => {
                (turn.turn_size().input.likely_tokens(), it.entries.len() + 1)
            }
            _ => (turn.turn_size().input.likely_tokens(), 2),
        };
        let earlier = session.continued(position).map_or(0, |turn| calls[turn].markers);
        calls.push(Lengths {
            prompt: (size.input + size.extras).likely_tokens(),
            new,
            markers: earlier + messages as u64 * TOKENS_PER_MESSAGE,
            reply: size.output_tokens.into(),
        });
    }
    calls
}

/// When each turn is sent, from the session's start, if every reply comes at once.
pub fn earliest_sends(session: &Job) -> Vec<Micros> {
    let mut times = Vec::with_capacity(session.turns.len());
    for (position, turn) in session.turns.iter().enumerate() {
        let ready: Option<Micros> = session.after(position).map(|turn| times[turn]).max();
        times.push(ready.unwrap_or_default() + Micros(turn.think_us));
    }
    times
}

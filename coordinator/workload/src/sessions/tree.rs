//! Builds one session's calls, and finds the earlier prompt that each begins with.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};
use std::rc::Rc;

use common::Micros;
use proto::conversation::Entry;
use proto::turn::Input;
use proto::{
    Blocks, Conversation, Extras, Link, MAX_JOB_BYTES, MAX_TURNS, Message, TreeError, Turn,
};

use super::error::RowError;

/// How far back a prompt's beginning is looked for, so that time grows in line with a session.
const CALLS_SEARCHED: usize = 2048;

/// A call, but for its prompt.
#[derive(Default)]
pub struct Call {
    /// The calls that it waits for. It is sent only if the first succeeds.
    pub after: Vec<usize>,
    pub pause: Micros,
    /// The recording has no end of the call before, so the pause counts from its start.
    pub pauses_from_send: bool,
    pub output_tokens: Option<u32>,
    pub extras: Extras,
}

/// A whole prompt of which only the length and the ids of the blocks are known.
#[derive(Default)]
pub struct Hashed {
    pub tokens: u32,
    pub ids: Vec<u64>,
    pub block_tokens: u32,
    pub system_tokens: u32,
    /// Sessions with the same scope share their blocks.
    pub scope: Option<u64>,
}

/// What comes before a call's own messages.
#[derive(Clone, Copy, Default)]
pub enum History {
    #[default]
    None,
    /// That call's prompt.
    Prompt(usize),
    /// That call's prompt and the server's reply to it.
    Reply(usize),
}

impl History {
    pub fn call(self) -> Option<usize> {
        match self {
            Self::None => None,
            Self::Prompt(call) | Self::Reply(call) => Some(call),
        }
    }
}

#[derive(Default)]
pub struct Tree {
    turns: Vec<Turn>,
    /// By call, as are the extras that it ends up with.
    hashed: Vec<Option<Hashed>>,
    extras: Vec<Rc<Extras>>,
    /// The latest call with each whole prompt, by that prompt's hash.
    prompts: HashMap<u64, usize>,
    bytes: usize,
    /// Some prompt is only assumed to begin with an earlier one.
    pub has_assumed: bool,
}

impl Tree {
    pub fn last(&self) -> Option<usize> {
        self.turns.len().checked_sub(1)
    }

    pub fn tools_of(&self, call: usize) -> &str {
        &self.extras[call].tools_json
    }

    pub fn into_turns(self) -> Vec<Turn> {
        self.turns
    }

    /// Gives the call's position, as the other ways to add one do.
    pub fn add(&mut self, call: Call, history: History, input: Input) -> Result<usize, RowError> {
        if self.turns.len() == MAX_TURNS {
            return Err(TreeError::TooManyTurns(MAX_TURNS + 1).into());
        }
        let (mut after, continues) = (call.after, history.call());
        if let Some(own) = after.iter().position(|&call| Some(call) == continues) {
            after.swap(0, own);
        }
        let inherited = continues.map(|call| self.extras[call].clone()).unwrap_or_default();
        let extras = Some(call.extras).filter(|extras| *extras != *inherited);
        self.extras.push(extras.clone().map_or(inherited, Rc::new));
        let turn = Turn {
            input: Some(input),
            // A reply that was recorded as empty is asked for all the same.
            output_tokens: call.output_tokens.map_or(0, |tokens| tokens.max(1)),
            think_us: call.pause.0,
            link: Some(Link {
                after: after.into_iter().map(|call| call as u32).collect(),
                continues: continues.map(|call| call as u32),
                pauses_from_send: call.pauses_from_send,
                with_reply: matches!(history, History::Reply(_)),
            }),
            extras,
            ..Turn::default()
        };
        self.bytes += turn.encoded_len();
        if self.bytes > MAX_JOB_BYTES {
            return Err(TreeError::TooLarge(self.bytes).into());
        }
        self.turns.push(turn);
        self.hashed.push(None);
        Ok(self.turns.len() - 1)
    }

    /// A whole prompt of recorded messages. Only those that no earlier prompt held are kept.
    pub fn add_whole(&mut self, call: Call, mut entries: Vec<Entry>) -> Result<usize, RowError> {
        let (mut hasher, mut history, mut kept) = (DefaultHasher::new(), History::None, 0);
        for (position, entry) in entries.iter().enumerate() {
            if let Some(&earlier) = self.prompts.get(&hasher.finish()) {
                (history, kept) = (History::Prompt(earlier), position);
            }
            hasher.write(&entry.encode_length_delimited_to_vec());
        }
        if entries.is_empty() {
            return Err(RowError::NoText);
        }
        let entries = entries.split_off(kept);
        let position = self.add(call, history, Input::Conversation(Conversation { entries }))?;
        self.prompts.insert(hasher.finish(), position);
        Ok(position)
    }

    pub fn add_hashed(&mut self, call: Call, mut prompt: Hashed) -> Result<usize, RowError> {
        prompt.tokens = prompt.tokens.max(1);
        let Hashed { tokens, ref ids, block_tokens, system_tokens, scope } = prompt;
        let assumed = call.after.first().and_then(|&before| {
            let earlier = self.hashed[before].as_ref()?;
            (ids.is_empty() && earlier.ids.is_empty() && earlier.tokens < tokens)
                .then_some((before, earlier))
        });
        let earlier = assumed.or_else(|| self.longest_match(ids));
        let shared = earlier.map(|(_, earlier)| (&earlier.ids[..], earlier.tokens));
        let mut blocks = Blocks { scope, ..Blocks::new(block_tokens, tokens, ids, shared) };
        if let Some((_, earlier)) = assumed {
            blocks.kept_tokens = earlier.tokens;
        }
        let (earlier, is_assumed) = (earlier.map(|(call, _)| call), assumed.is_some());
        match earlier {
            // The user's message is never left empty.
            Some(earlier) => {
                let room = (tokens - blocks.kept_tokens).saturating_sub(1);
                blocks.reply_tokens = self.turns[earlier].output_tokens.min(room);
            }
            None if system_tokens < tokens => blocks.system_tokens = system_tokens,
            None => {}
        }
        self.has_assumed |= is_assumed;
        let history = earlier.map_or(History::None, History::Prompt);
        let position = self.add(call, history, Input::Blocks(blocks))?;
        self.hashed[position] = Some(prompt);
        Ok(position)
    }

    /// The latest of the calls that share the most blocks with these.
    fn longest_match(&self, ids: &[u64]) -> Option<(usize, &Hashed)> {
        let (mut best, mut length) = (None, 0);
        for (call, earlier) in self.hashed.iter().enumerate().rev().take(CALLS_SEARCHED) {
            let Some(next) = ids.get(length) else { break };
            // One look rules out nearly every call.
            if let Some(earlier) = earlier.as_ref().filter(|it| it.ids.get(length) == Some(next)) {
                let same = ids.iter().zip(&earlier.ids).take_while(|(own, other)| own == other);
                if let same @ 1.. = same.count()
                    && same > length
                {
                    (best, length) = (Some((call, earlier)), same);
                }
            }
        }
        best
    }
}

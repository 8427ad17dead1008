//! Recorded prompts, written from the ids of their blocks.

use std::sync::Arc;

use common::random::Key;
use common::{Message, Role};
use proto::Blocks;

use crate::generated::Generator;

/// A place at which a message can be cut: the end of a block, or its own.
#[derive(Clone, Copy)]
pub struct Edge {
    /// From the start of the prompt.
    tokens: u32,
    /// From the start of the message.
    bytes: usize,
}

/// A prompt's messages, and the edges of each.
#[derive(Clone, Default)]
pub struct Written {
    pub messages: Vec<Arc<Message>>,
    pub edges: Vec<Arc<[Edge]>>,
}

/// A message that is being written.
struct Draft {
    role: Role,
    text: String,
    edges: Vec<Edge>,
}

impl Draft {
    fn new(role: Role) -> Self {
        Self { role, text: String::new(), edges: Vec::new() }
    }
}

impl Written {
    fn tokens(&self) -> u32 {
        self.edges.last().and_then(|edges| edges.last()).map_or(0, |edge| edge.tokens)
    }

    /// Keeps the messages that end within `tokens`, and gives the part of the next that does.
    fn cut(&mut self, tokens: u32) -> Option<Draft> {
        let is_kept = |edge: &Edge| edge.tokens <= tokens;
        let whole = self.edges.partition_point(|edges| edges.last().is_some_and(is_kept));
        let draft =
            self.messages.get(whole).zip(self.edges.get(whole)).and_then(|(message, edges)| {
                let edges = edges[..edges.partition_point(is_kept)].to_vec();
                let text = message.text.to_str()[..edges.last()?.bytes].to_owned();
                Some(Draft { role: message.role, text, edges })
            });
        self.messages.truncate(whole);
        self.edges.truncate(whole);
        draft
    }

    fn push(&mut self, Draft { role, mut text, edges }: Draft) {
        let tokens = edges.last().map_or(0, |edge| edge.tokens - self.tokens());
        text.shrink_to_fit();
        self.messages.push(Message::generated(role, text, tokens.into()).into());
        self.edges.push(edges.into());
    }
}

/// Writes a prompt's new tokens, in order.
struct Cursor<'a, I> {
    generator: Generator<'a>,
    block_tokens: u32,
    /// What the text of a block follows from, with its id.
    scope: Key,
    ids: I,
    /// The block that the next of `ids` is for.
    next_block: u32,
    id: Option<u64>,
    position: u32,
}

impl<I: Iterator<Item = u64>> Cursor<'_, I> {
    fn write_until(&mut self, draft: &mut Draft, end: u32) {
        let generator = self.generator;
        draft.text.reserve(generator.bytes_for(end - self.position));
        while self.position < end {
            let (block, offset) =
                (self.position / self.block_tokens, self.position % self.block_tokens);
            if block >= self.next_block {
                (self.id, self.next_block) = (self.ids.next(), block + 1);
            }
            let number = match self.id.map(|id| self.scope.0.wrapping_add(id)) {
                Some(number) if offset == 0 => number,
                Some(number) => Key(number).with(offset.into()).0,
                None => Key(generator.number()).with(self.position.into()).0,
            };
            let until = (self.position - offset).saturating_add(self.block_tokens).min(end);
            let cost = generator.cost(until) - generator.cost(self.position);
            let cost = cost.max(draft.text.is_empty().into());
            generator.prose.passage(&mut draft.text, number, cost);
            draft.edges.push(Edge { tokens: until, bytes: draft.text.len() });
            self.position = until;
        }
    }
}

/// Turns the continued turn's prompt into this one.
pub fn write(generator: Generator, blocks: &Blocks, mut prompt: Written) -> Written {
    let partial = prompt.cut(blocks.kept_tokens);
    let kept = partial.as_ref().and_then(|it| it.edges.last()).map(|edge| edge.tokens);
    let block_tokens = blocks.block_tokens.max(1);
    let mut cursor = Cursor {
        generator,
        block_tokens,
        scope: match blocks.scope {
            Some(scope) => generator.shared_key().with(scope),
            None => Key(generator.job_number()).with(u64::MAX),
        },
        ids: blocks.ids(),
        next_block: blocks.kept_tokens / block_tokens,
        id: None,
        position: kept.unwrap_or(prompt.tokens()),
    };
    let mut last = Draft::new(Role::User);
    let opening = match partial {
        Some(draft) if draft.role == Role::User => {
            last = draft;
            None
        }
        Some(draft) => {
            prompt.push(draft);
            None
        }
        None => match prompt.messages.last().map(|message| message.role) {
            None => Some((Role::System, blocks.system_tokens)),
            Some(Role::User) if blocks.tokens <= cursor.position + 1 => return prompt,
            // Chat templates want the roles to alternate.
            Some(Role::User) => Some((Role::Assistant, blocks.reply_tokens.max(1))),
            Some(_) => None,
        },
    };
    if let Some((role, tokens)) = opening {
        let end = cursor.position.saturating_add(tokens).min(blocks.tokens.saturating_sub(1));
        if end > cursor.position {
            let mut draft = Draft::new(role);
            cursor.write_until(&mut draft, end);
            prompt.push(draft);
        }
    }
    let least = cursor.position + u32::from(last.edges.is_empty());
    cursor.write_until(&mut last, blocks.tokens.max(least));
    prompt.push(last);
    prompt
}

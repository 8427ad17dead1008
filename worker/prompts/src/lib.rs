//! Turns a job's turn into the prompt that is sent.

mod image;

use std::sync::Arc;

use common::plan::{Cache, JsonObject, Plan};
use common::random::{Key, Stream};
use common::{BYTES_PER_WORD, Lane, Message, Prompt, RequestTypeId, Role, RunId, StepId};
use proto::conversation::{Entry, entry};
use proto::turn::Input;
use proto::{Synthetic, Turn};
use serde_json::Value;
pub use text::TokenizerError;
use text::{Prose, Tokenizer};

/// Which request a prompt is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PromptId {
    pub step: StepId,
    pub lane: Lane,
    /// The job's.
    pub index: u64,
    pub turn: u32,
    /// A probe is unique even where prompts repeat, so that it warms no cache for them.
    pub is_probe: bool,
}

pub struct Writer {
    plan: Arc<Plan>,
    run_id: RunId,
    tokenizer: Option<Tokenizer>,
    prose: Prose,
}

impl Writer {
    pub fn new(
        plan: Arc<Plan>,
        run_id: RunId,
        tokenizer_bundle: &[u8],
    ) -> Result<Self, TokenizerError> {
        let tokenizer = (!tokenizer_bundle.is_empty())
            .then(|| Tokenizer::load(tokenizer_bundle))
            .transpose()?;
        Ok(Self { plan, run_id, prose: Prose::new(tokenizer.as_ref()), tokenizer })
    }

    /// `history` is the session so far. A tokenizer takes the place of `tokens_per_word`.
    pub fn write(
        &self,
        id: PromptId,
        request_type: RequestTypeId,
        turn: &Turn,
        tokens_per_word: f64,
        history: Vec<Message>,
    ) -> Prompt {
        let mut messages = history;
        let lead = || self.lead(id, tokens_per_word);
        match &turn.input {
            Some(Input::Synthetic(synthetic)) => {
                let text = self.synthetic(id, synthetic, tokens_per_word);
                messages.push(Message::new(Role::User, text));
            }
            Some(Input::Text(text)) => messages.push(Message::new(Role::User, lead() + text)),
            Some(Input::Conversation(conversation)) => {
                let mut lead = lead();
                let message = |entry: &Entry| {
                    Message::new(role_of(entry), std::mem::take(&mut lead) + &entry.text)
                };
                messages.extend(conversation.entries.iter().map(message));
            }
            Some(Input::Body(json)) => {
                // The coordinator wrote this text from an object.
                let mut body: JsonObject = serde_json::from_str(json).unwrap_or_default();
                let lead = lead();
                BODY_TEXT_FIELDS
                    .iter()
                    .any(|&field| body.get_mut(field).is_some_and(|value| prepend(&lead, value)));
                return Prompt::Body(body);
            }
            None | Some(Input::Blocks(_) | Input::ToolResultTokens(_)) => {}
        }
        if let (0, Some(images), Some(last)) =
            (id.turn, self.plan.requests[request_type].images, messages.last_mut())
        {
            let key = Key(self.number(id)).stream(Stream::Image);
            last.images =
                (0..images.count).map(|n| image::draw(images, key.with(n.into()))).collect();
        }
        Prompt::Messages(messages)
    }

    /// `None` without a tokenizer.
    pub fn count(&self, text: &str) -> Option<u64> {
        self.tokenizer.as_ref()?.count(text)
    }

    /// What the text of one step follows from.
    fn text_key(&self, id: PromptId) -> Key {
        let key = Key::of_step(&self.plan, id.step);
        match self.plan.cache {
            _ if id.is_probe => key.with(self.run_id.0).with(id.step.0.into()),
            Cache::Repeat => key.with(0),
            _ => key.with(self.run_id.0),
        }
    }

    /// Consecutive within a lane, from a start that is random for each lane, step and run.
    fn number(&self, id: PromptId) -> u64 {
        let lane = if self.plan.cache == Cache::Repeat { Lane::default() } else { id.lane };
        let key = self.text_key(id).stream(Stream::Prompt);
        let start =
            key.with(lane.endpoint.0.into()).with(lane.region.0.into()).with(id.turn.into());
        start.0.wrapping_add(id.index)
    }

    fn block_number(&self, id: PromptId, block: u64) -> u64 {
        self.text_key(id).stream(Stream::Block).0.wrapping_add(block)
    }

    /// A length in the units of [`Prose`].
    fn cost(&self, tokens: u32, tokens_per_word: f64) -> u32 {
        match self.tokenizer {
            Some(_) => tokens,
            // No server counts so few, and a wrong calibration must not blow a prompt up.
            None => (f64::from(tokens) / tokens_per_word.max(0.25)).round() as u32,
        }
    }

    fn synthetic(&self, id: PromptId, synthetic: &Synthetic, tokens_per_word: f64) -> String {
        let total = self.cost(synthetic.tokens, tokens_per_word).max(1);
        let end_of_block = |blocks: u32| {
            self.cost(synthetic.block_tokens.saturating_mul(blocks), tokens_per_word).min(total)
        };
        // The closing cuts into shared text only where the prompt has nothing else.
        let own = total - end_of_block(synthetic.shared_blocks.len() as u32);
        let closing = self.prose.closing(if own > 0 { own } else { total });
        let body = total - closing.map_or(0, |closing| closing.cost);

        let mut text = String::with_capacity((f64::from(total) * BYTES_PER_WORD) as usize + 32);
        let mut written = 0;
        for (&block, count) in synthetic.shared_blocks.iter().zip(1..) {
            let end = end_of_block(count).min(body);
            self.prose.passage(&mut text, self.block_number(id, block), end - written);
            written = end;
        }
        self.prose.passage(&mut text, self.number(id), body - written);
        text.push_str(closing.map_or("", |closing| &closing.text));
        text
    }

    /// What goes in front of a user's own prompt.
    fn lead(&self, id: PromptId, tokens_per_word: f64) -> String {
        match self.plan.cache {
            _ if id.turn > 0 => String::new(),
            Cache::Repeat if !id.is_probe => String::new(),
            // An odd factor keeps the numbers distinct, and makes their first digits differ.
            Cache::Cold | Cache::Repeat => {
                format!("[{:012x}] ", self.number(id).wrapping_mul(0x9e37_79b9_7f4b) % (1 << 48))
            }
            Cache::SharedPrefix { tokens, groups } => {
                let group = Key::of_step(&self.plan, id.step).group_of(id.index, groups);
                let cost = self.cost(tokens, tokens_per_word);
                let mut text = String::new();
                self.prose.passage(&mut text, self.block_number(id, group), cost);
                text + "\n\n"
            }
        }
    }
}

fn role_of(entry: &Entry) -> Role {
    match entry.role() {
        entry::Role::User | entry::Role::Tool => Role::User,
        entry::Role::System => Role::System,
        entry::Role::Assistant => Role::Assistant,
    }
}

/// Where the APIs keep text, in the order in which a model reads it.
const BODY_TEXT_FIELDS: [&str; 8] = [
    "system",
    "instructions",
    "systemInstruction",
    "system_instruction",
    "messages",
    "contents",
    "prompt",
    "input",
];

/// Puts `lead` before the first text in `value`, if it has any.
fn prepend(lead: &str, value: &mut Value) -> bool {
    match value {
        Value::String(text) => {
            text.insert_str(0, lead);
            true
        }
        // A batch of prompts, each cached on its own.
        Value::Array(items) if items.iter().all(Value::is_string) => {
            !items.is_empty() && items.iter_mut().all(|item| prepend(lead, item))
        }
        Value::Array(items) => items.iter_mut().any(|item| prepend(lead, item)),
        Value::Object(fields) => ["text", "content", "parts"]
            .iter()
            .any(|&field| fields.get_mut(field).is_some_and(|inner| prepend(lead, inner))),
        _ => false,
    }
}

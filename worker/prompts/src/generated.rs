//! Generated text: what makes a prompt unique, and what it shares with others.

use common::plan::{Cache, Plan};
use common::random::{Key, Stream};
use common::{BYTES_PER_WORD, Lane, Message, Role, RunId, StepId};
use proto::Synthetic;
use text::Prose;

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

/// Writes the text of one turn.
#[derive(Clone, Copy)]
pub struct Generator<'a> {
    pub plan: &'a Plan,
    pub run_id: RunId,
    pub prose: &'a Prose,
    pub id: PromptId,
    /// Of [`Prose`], whose unit is a word unless there is a tokenizer.
    pub tokens_per_unit: f64,
}

impl Generator<'_> {
    /// What the text of one step follows from.
    fn text_key(self) -> Key {
        let key = Key::of_step(self.plan, self.id.step);
        match self.plan.cache {
            _ if self.id.is_probe => key.with(self.run_id.0).with(self.id.step.0.into()),
            Cache::Repeat => key.with(0),
            _ => key.with(self.run_id.0),
        }
    }

    fn number_of_turn(self, turn: u32) -> u64 {
        let lane = if self.plan.cache == Cache::Repeat { Lane::default() } else { self.id.lane };
        let key = self.text_key().stream(Stream::Prompt);
        let start = key.with(lane.endpoint.0.into()).with(lane.region.0.into()).with(turn.into());
        start.0.wrapping_add(self.id.index)
    }

    /// Consecutive within a lane, from a start that is random for each lane, step and run.
    pub fn number(self) -> u64 {
        self.number_of_turn(self.id.turn)
    }

    /// The same for all turns of a job.
    pub fn job_number(self) -> u64 {
        self.number_of_turn(0)
    }

    /// The same for all jobs of a step.
    pub fn shared_key(self) -> Key {
        self.text_key().stream(Stream::Block)
    }

    /// A length in the units of [`Prose`].
    pub fn cost(self, tokens: u32) -> u32 {
        (f64::from(tokens) / self.tokens_per_unit).round() as u32
    }

    /// Room for text of this length.
    pub fn bytes_for(self, tokens: u32) -> usize {
        (f64::from(self.cost(tokens)) * BYTES_PER_WORD) as usize + 32
    }

    pub fn synthetic(self, synthetic: &Synthetic) -> Message {
        let total = self.cost(synthetic.tokens).max(1);
        let end_of_block =
            |blocks: u32| self.cost(synthetic.block_tokens.saturating_mul(blocks)).min(total);
        // The closing cuts into shared text only where the prompt has nothing else.
        let own = total - end_of_block(synthetic.shared_blocks.len() as u32);
        let closing = self.prose.closing(if own > 0 { own } else { total });
        let body = total - closing.map_or(0, |closing| closing.cost);

        let (mut text, mut written) = (String::with_capacity(self.bytes_for(synthetic.tokens)), 0);
        for (&block, count) in synthetic.shared_blocks.iter().zip(1..) {
            let end = end_of_block(count).min(body);
            self.prose.passage(&mut text, self.shared_key().0.wrapping_add(block), end - written);
            written = end;
        }
        self.prose.passage(&mut text, self.number(), body - written);
        text.push_str(closing.map_or("", |closing| &closing.text));
        Message::generated(Role::User, text, synthetic.tokens.into())
    }

    /// Plain text that differs for each `part` of this turn.
    pub fn message(self, role: Role, part: u64, tokens: u32) -> Message {
        let mut text = String::with_capacity(self.bytes_for(tokens));
        self.prose.passage(&mut text, Key(self.number()).with(part).0, self.cost(tokens).max(1));
        Message::generated(role, text, tokens.into())
    }
}

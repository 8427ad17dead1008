//! Turns a job's turn into the prompt that is sent.
//!
//! All of it is plain functions of data that any thread can hold.

mod blocks;
mod generated;
mod history;
mod image;
mod input;
mod own;
mod tools;

use std::sync::Arc;

use common::plan::Plan;
use common::{Message, Prompt, RunId};
use proto::Job;
pub use text::TokenizerError;
use text::{Prose, Tokenizer};

use self::generated::Generator;
pub use self::generated::PromptId;
pub use self::history::History;

pub struct Writer {
    plan: Arc<Plan>,
    run_id: RunId,
    tokenizer: Option<Arc<Tokenizer>>,
    prose: Arc<Prose>,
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
        let prose = Prose::new(tokenizer.as_ref()).into();
        Ok(Self { plan, run_id, prose, tokenizer: tokenizer.map(Arc::new) })
    }

    /// For a plan that has the same tokenizer.
    pub fn with_plan(&self, plan: Arc<Plan>) -> Self {
        let (tokenizer, prose) = (self.tokenizer.clone(), self.prose.clone());
        Self { plan, run_id: self.run_id, tokenizer, prose }
    }

    /// The prompt of the job's turn `id.turn`. A tokenizer takes the place of `tokens_per_word`.
    pub fn write(
        &self,
        id: PromptId,
        job: &Job,
        tokens_per_word: f64,
        history: &History,
    ) -> Prompt {
        let generator = |turn: usize| Generator {
            plan: &self.plan,
            run_id: self.run_id,
            prose: &self.prose,
            id: PromptId { turn: turn as u32, ..id },
            // No server counts so few, and a wrong calibration must not blow a prompt up.
            tokens_per_unit: self.tokenizer.as_ref().map_or(tokens_per_word.max(0.25), |_| 1.0),
        };
        history.prompt(job, id.turn as usize, |turn, earlier, reply| {
            input::write(generator(turn), job, earlier, reply)
        })
    }

    /// `None` without a tokenizer.
    pub fn count(&self, text: &str) -> Option<u64> {
        self.tokenizer.as_ref()?.count(text)
    }

    /// The same for a prompt's messages, each of which is counted only once in its session.
    pub fn count_prompt(&self, prompt: &Prompt) -> Option<u64> {
        self.tokenizer.as_ref()?;
        let count = |message: &Arc<Message>| {
            let texts = || message.texts().map(|text| self.count(&text.to_str())).sum();
            *message.counted_tokens.get_or_init(texts)
        };
        prompt.messages().iter().map(count).sum()
    }
}

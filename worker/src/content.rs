//! What a turn says, and what its reply said. Whatever of that takes long is done in the background.

use std::sync::Arc;

use client::{Prepared, Preparer, RequestSpec};
use common::plan::LimitField;
use common::{Probe, Prompt, RequestIds, Usage};
use prompts::{History, PromptId, Writer};
use proto::{Job, Message};

use crate::core::Core;
use crate::machine::{Claimed, Observation, credible_usage, succeeded};
use crate::shared::{Shared, Variant};

/// A span holds only the start of a prompt.
const MAX_TRACED_BYTES: usize = 16 << 10;
/// Under these, making a request takes about as long as handing it to another thread.
const LARGE_TOKENS: u64 = 2048;
const LARGE_BYTES: usize = 8 << 10;

/// A turn that is ready to be sent.
pub struct Request {
    pub prepared: Prepared,
    /// Only if [`read`] needs it.
    pub prompt: Option<Prompt>,
    /// Roughly, erring low.
    pub prompt_tokens: u64,
    /// A later turn's prompt holds its reply.
    pub is_continued: bool,
}

/// What a turn's request is made from.
struct Draft {
    variant: usize,
    id: PromptId,
    job: Arc<Job>,
    history: History,
    tokens_per_word: f64,
    output_tokens: u32,
    limit_field: Option<LimitField>,
    is_streamed_probe: bool,
}

impl Draft {
    fn of(claimed: &Claimed) -> Self {
        let (step, calibration) = (claimed.step(), claimed.calibration());
        Self {
            variant: step.variant.index(),
            id: PromptId {
                step: step.id,
                lane: calibration.lane,
                index: claimed.job.index,
                turn: claimed.turn as u32,
                is_probe: step.probe().is_some(),
            },
            job: claimed.job.clone(),
            history: claimed.history.clone(),
            tokens_per_word: calibration.tokens_per_word.unwrap_or(1.0),
            output_tokens: claimed.output_tokens(),
            limit_field: calibration.limit_field,
            is_streamed_probe: step.probe() == Some(Probe::Streamed),
        }
    }

    fn write(self, shared: &Shared, preparer: &Preparer) -> Request {
        let (Self { id, job, history, .. }, variant) = (&self, &shared.variants[self.variant]);
        let prompt = variant.writer.write(*id, job, self.tokens_per_word, history);
        let prepared = preparer.prepare(RequestSpec {
            endpoint: id.lane.endpoint,
            request_type: job.request_type_id(),
            ids: RequestIds::new(shared.run, id.step, id.lane, id.index, id.turn),
            prompt: &prompt,
            output_tokens: self.output_tokens,
            limit_field: self.limit_field,
            is_streamed_probe: self.is_streamed_probe,
        });
        Request {
            prepared,
            prompt_tokens: prompt.messages().iter().map(|message| message.rough_tokens).sum(),
            prompt: is_read(variant, job).then_some(prompt),
            is_continued: history.needs_reply(job, id.turn as usize),
        }
    }
}

pub async fn request(core: &Core, claimed: &Claimed) -> Request {
    let ((variant, client), draft) = (core.variant(claimed.step()), Draft::of(claimed));
    if !is_large(variant, claimed) {
        return draft.write(&core.shared, client.preparer());
    }
    let (shared, preparer) = (core.shared.clone(), client.preparer().clone());
    Box::pin(core.background.run(move || draft.write(&shared, &preparer))).await
}

fn is_large(variant: &Variant, claimed: &Claimed) -> bool {
    let turn = claimed.current_turn();
    claimed.context_tokens() >= LARGE_TOKENS
        || turn.encoded_len() >= LARGE_BYTES
        || turn.image_count > Some(0)
        || variant.plan.requests[claimed.job.request_type_id()].images.is_some()
}

fn traces_content(variant: &Variant) -> bool {
    variant.plan.telemetry.tracing && variant.plan.telemetry.content
}

/// Whether [`read`] has anything to do.
fn is_read(variant: &Variant, job: &Job) -> bool {
    let checks = &variant.checks[job.request_type_id().index()];
    checks.is_some() || traces_content(variant) || variant.plan.tokenizer.is_some()
}

/// Checks the reply, and counts its tokens if the server did not.
pub async fn read(core: &Core, claimed: &Claimed, prompt: Prompt, observation: &mut Observation) {
    let (reply, (variant, _)) = (&observation.reply, core.variant(claimed.step()));
    let checks = variant.checks[claimed.job.request_type_id().index()].as_ref();
    if let Some(checks) = checks.filter(|_| !claimed.is_priming()) {
        let expected = claimed.current_turn().expected.as_deref();
        observation.check_failed = !checks.pass(&reply.answer, expected);
        observation.wrong_answer = observation.check_failed && checks.pass(&reply.answer, None);
    }
    observation.prompt_text = traces_content(variant).then(|| start_of(&prompt));
    if variant.plan.tokenizer.is_some() && succeeded(reply) && credible_usage(reply).is_none() {
        let (shared, variant) = (core.shared.clone(), claimed.step().variant.index());
        let said = [reply.answer.clone(), reply.other_text.clone()];
        let counting = move || count(&shared.variants[variant].writer, &prompt, &said);
        observation.tokenized = core.background.run(counting).await;
    }
}

fn count(writer: &Writer, prompt: &Prompt, said: &[String]) -> Option<Usage> {
    let output = said.iter().map(|text| writer.count(text)).sum::<Option<u64>>()?;
    Some(Usage { input: writer.count_prompt(prompt)?, output, ..Usage::default() })
}

fn start_of(prompt: &Prompt) -> String {
    let (mut texts, mut bytes) = (Vec::new(), 0);
    for text in prompt.messages().iter().flat_map(|message| message.texts()) {
        if bytes > MAX_TRACED_BYTES {
            break;
        }
        bytes += text.escaped().len();
        texts.push(text.to_str());
    }
    texts.join("\n")
}

//! What a turn says, and what its reply said. Nothing here waits, or needs a particular thread.

use client::RequestSpec;
use common::{Probe, Prompt, Reply, RequestIds, RunId, Usage};
use prompts::{PromptId, Writer};

use crate::machine::{Claimed, Observation, credible_usage, succeeded};
use crate::shared::Variant;

/// A span holds only the start of a prompt.
const MAX_TRACED_BYTES: usize = 16 << 10;

pub fn prompt(variant: &Variant, claimed: &Claimed) -> Prompt {
    let (step, calibration) = (claimed.step(), claimed.calibration());
    let id = PromptId {
        step: step.id,
        lane: calibration.lane,
        index: claimed.job.index,
        turn: claimed.turn as u32,
        is_probe: step.probe().is_some(),
    };
    let tokens_per_word = calibration.tokens_per_word.unwrap_or(1.0);
    variant.writer.write(id, &claimed.job, tokens_per_word, &claimed.history)
}

pub fn spec<'a>(run: RunId, claimed: &Claimed, prompt: &'a Prompt) -> RequestSpec<'a> {
    let (step, calibration) = (claimed.step(), claimed.calibration());
    let (index, turn) = (claimed.job.index, claimed.turn as u32);
    RequestSpec {
        endpoint: claimed.endpoint,
        request_type: claimed.job.request_type_id(),
        ids: RequestIds::new(run, step.id, calibration.lane, index, turn),
        prompt,
        output_tokens: claimed.output_tokens(),
        limit_field: calibration.limit_field,
        is_streamed_probe: step.probe() == Some(Probe::Streamed),
    }
}

fn traces_content(variant: &Variant) -> bool {
    variant.plan.telemetry.tracing && variant.plan.telemetry.content
}

/// Whether [`read`] has anything to do.
pub fn is_read(variant: &Variant, claimed: &Claimed) -> bool {
    let checks = &variant.checks[claimed.job.request_type_id().index()];
    checks.is_some() || traces_content(variant) || variant.plan.tokenizer.is_some()
}

/// Checks the reply, and counts its tokens if the server did not.
pub fn read(variant: &Variant, claimed: &Claimed, prompt: &Prompt, observation: &mut Observation) {
    let reply = &observation.reply;
    let checks = variant.checks[claimed.job.request_type_id().index()].as_ref();
    if let Some(checks) = checks.filter(|_| !claimed.is_priming()) {
        let expected = claimed.current_turn().expected.as_deref();
        observation.check_failed = !checks.pass(&reply.answer, expected);
        observation.wrong_answer = observation.check_failed && checks.pass(&reply.answer, None);
    }
    if succeeded(reply) && credible_usage(reply).is_none() {
        observation.tokenized = count(&variant.writer, prompt, reply);
    }
    observation.prompt_text = traces_content(variant).then(|| start_of(prompt));
}

fn count(writer: &Writer, prompt: &Prompt, reply: &Reply) -> Option<Usage> {
    let output = writer.count(&reply.answer)? + writer.count(&reply.other_text)?;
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

//! Decides whether a request is served, and plans its reply.

use std::time::{Duration, SystemTime};

use hyper::HeaderMap;
use tokio::time::Instant;

use crate::api::{Api, Ask, Headers};
use crate::batch::Place;
use crate::engine::Engine;
use crate::prompts::Prompt;
use crate::refusal::Refusal;
use crate::reply::{Finish, Reply, Spent};
use crate::{Fault, Settings, lock};

const MAX_OUTPUT_TOKENS: u64 = 1_000_000;
const MAX_CHOICES: u64 = 128;
const MAX_MODEL_NAME: usize = 256;
const IGNORED_LIMIT_FACTOR: u64 = 4;

pub struct Admitted {
    pub reply: Reply,
    pub prompt: Prompt,
    pub streamed: bool,
    pub place: Place,
}

pub fn choose_fault(engine: &Engine, headers: &HeaderMap) -> Result<Option<Fault>, Refusal> {
    match headers.get("x-sim-fault") {
        Some(name) => Fault::named(&String::from_utf8_lossy(name.as_bytes()))
            .map(Some)
            .map_err(|fix| Refusal::Invalid(format!("x-sim-fault: {fix}"))),
        None => Ok(lock(&engine.faults).next(engine.started.elapsed())),
    }
}

pub fn check_key(engine: &Engine, api: &dyn Api, headers: &HeaderMap) -> Result<(), Refusal> {
    let keys = &engine.settings.api_keys;
    if keys.is_empty() {
        return Ok(());
    }
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let bearer = || header("authorization")?.strip_prefix("Bearer ");
    let given = api.key_header().and_then(header).or_else(bearer);
    let known = keys.iter().position(|key| Some(key.as_str()) == given);
    engine.truth().by_key[known.ok_or(Refusal::Unauthorized)?] += 1;
    Ok(())
}

/// Adds rate-limit headers to `headers`, whether or not the request is admitted.
pub fn admit(
    engine: &Engine,
    api: &dyn Api,
    ask: Ask,
    number: u64,
    fault: Option<Fault>,
    headers: &mut Headers,
) -> Result<Admitted, Refusal> {
    let settings = &engine.settings;
    check_size(&ask)?;
    let repeated = engine.prompts.repeats(&ask.prompt);
    let billed = {
        let mut truth = engine.truth();
        truth.count_model(&ask.model);
        truth.duplicate_prompts += u64::from(repeated);
        truth.prompt_tokens + truth.completion_tokens
    };
    if api.names_a_model() && !settings.models.is_empty() && !settings.models.contains(&ask.model) {
        return Err(Refusal::UnknownModel(ask.model));
    }
    match fault {
        Some(Fault::ServerError) => return Err(Refusal::Internal),
        Some(Fault::Overloaded) => return Err(Refusal::Overloaded),
        Some(Fault::RateLimited) => return Err(Refusal::RateLimited(Duration::from_secs(1))),
        Some(Fault::Unauthorized) => return Err(Refusal::Unauthorized),
        Some(Fault::Quota) => return Err(Refusal::QuotaSpent),
        _ if settings.quota.is_some_and(|quota| billed >= quota) => {
            return Err(Refusal::QuotaSpent);
        }
        _ => {}
    }
    let mut reply = plan(settings, &ask, number, fault)?;
    let decision = lock(&engine.limits).take(reply.total_tokens(), Instant::now());
    for allowance in decision.allowances.into_iter().flatten() {
        headers.extend(api.limit_headers(allowance, decision.reset_in));
    }
    if !decision.allowed {
        return Err(Refusal::RateLimited(decision.reset_in));
    }
    if fault == Some(Fault::DripTokens) {
        reply.tokens = u64::MAX;
    }
    let place = engine.batch.join().ok_or(Refusal::Overloaded)?;
    Ok(Admitted { reply, prompt: ask.prompt, streamed: ask.streamed, place })
}

pub fn tokens_in(settings: &Settings, words: usize) -> u64 {
    (words as f64 * settings.tokens_per_word).round() as u64
}

fn check_size(ask: &Ask) -> Result<(), Refusal> {
    let problem = if ask.model.len() > MAX_MODEL_NAME {
        format!("The model's name must have at most {MAX_MODEL_NAME} bytes.")
    } else if ask.choices > MAX_CHOICES {
        format!("`n` must be at most {MAX_CHOICES}.")
    } else if ask.limit.unwrap_or(0).saturating_mul(ask.choices) > MAX_OUTPUT_TOKENS {
        format!("The output limit times `n` must be at most {MAX_OUTPUT_TOKENS}.")
    } else {
        return Ok(());
    };
    Err(Refusal::Invalid(problem))
}

fn plan(s: &Settings, ask: &Ask, number: u64, fault: Option<Fault>) -> Result<Reply, Refusal> {
    let template = if ask.templated { s.template_tokens } else { 0 };
    let prompt = tokens_in(s, ask.prompt.words) + u64::from(template);
    let prompt_tokens = match s.context {
        Some(limit) if prompt > limit && s.cut_prompts => limit,
        Some(limit) if prompt > limit => return Err(Refusal::ContextExceeded { limit, prompt }),
        _ => prompt,
    };
    let natural_end = if ask.tool.is_some() { Finish::ToolCall } else { Finish::Stop };
    let stop_after = s.stop_after.filter(|_| !ask.ignore_eos).map(u64::from);
    let limit = ask.limit.unwrap_or(s.default_output.into());
    let (tokens, finish) = match (fault, stop_after) {
        (Some(Fault::IgnoreLimit), _) => (limit * IGNORED_LIMIT_FACTOR, natural_end),
        (Some(Fault::ContentFilter), _) => (limit.min(s.fault_after.into()), Finish::Filtered),
        (_, Some(stop)) if stop < limit => (stop, natural_end),
        _ if ask.limit.is_none() || ask.tool.is_some() => (limit, natural_end),
        _ => (limit, Finish::Length),
    };
    let reasoning_tokens = if ask.templated { tokens.min(s.reasoning_tokens.into()) } else { 0 };
    let never_called = finish == Finish::ToolCall && reasoning_tokens == tokens;
    Ok(Reply {
        number,
        created: SystemTime::now(),
        model: ask.model.clone(),
        prompt_tokens,
        cached_tokens: 0,
        tokens,
        reasoning_tokens,
        choices: ask.choices,
        tool: ask.tool.clone(),
        finish: if never_called { Finish::Length } else { finish },
        has_text: fault != Some(Fault::NoText),
        has_usage: ask.wants_usage && fault != Some(Fault::NoUsage),
        timings: s.timings,
        spent: Spent::default(),
    })
}

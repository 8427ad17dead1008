//! Decides whether a request is served, and plans its reply.

use std::time::{Duration, SystemTime};

use hyper::HeaderMap;
use tokio::time::Instant;

use crate::api::{Api, Headers, Inference};
use crate::api_error::ApiError;
use crate::batch::BatchEntry;
use crate::engine::Engine;
use crate::lock::lock;
use crate::prompts::Prompt;
use crate::reply::{Finish, PhaseTimes, Reply};
use crate::{Fault, Settings};

const MAX_OUTPUT_TOKENS: u64 = 1_000_000;
const MAX_CHOICES: u64 = 128;
const MAX_MODEL_NAME: usize = 256;
const IGNORED_LIMIT_FACTOR: u64 = 4;

pub struct Admitted {
    pub reply: Reply,
    pub prompt: Prompt,
    pub streamed: bool,
    pub replica: usize,
    pub batch_entry: BatchEntry,
}

pub fn choose_fault(engine: &Engine, headers: &HeaderMap) -> Result<Option<Fault>, ApiError> {
    match headers.get("x-sim-fault") {
        Some(name) => Fault::named(&String::from_utf8_lossy(name.as_bytes()))
            .map(Some)
            .map_err(|fix| ApiError::Invalid(format!("x-sim-fault: {fix}"))),
        None => Ok(lock(&engine.faults).next(engine.started.elapsed())),
    }
}

pub fn check_key(engine: &Engine, api: &dyn Api, headers: &HeaderMap) -> Result<(), ApiError> {
    let keys = &engine.settings.api_keys;
    if keys.is_empty() {
        return Ok(());
    }
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let bearer = || header("authorization")?.strip_prefix("Bearer ");
    let given = api.key_header().and_then(header).or_else(bearer);
    let known = keys.iter().position(|key| Some(key.as_str()) == given);
    engine.truth().by_key[known.ok_or(ApiError::Unauthorized)?] += 1;
    Ok(())
}

/// Adds rate-limit headers and the replica's name to `headers`, even if the request is refused.
pub fn admit(
    engine: &Engine,
    api: &dyn Api,
    inference: Inference,
    request_headers: &HeaderMap,
    number: u64,
    fault: Option<Fault>,
    headers: &mut Headers,
) -> Result<Admitted, ApiError> {
    let settings = &engine.settings;
    check_size(&inference)?;
    let repeated = engine.repeats(&inference.prompt);
    let billed = {
        let mut truth = engine.truth();
        truth.count_model(&inference.model);
        truth.duplicate_prompts += u64::from(repeated);
        truth.prompt_tokens + truth.completion_tokens
    };
    if api.names_a_model()
        && !settings.models.is_empty()
        && !settings.models.contains(&inference.model)
    {
        return Err(ApiError::UnknownModel(inference.model));
    }
    let replica = engine.route(&inference.prompt, request_headers);
    if settings.replicas.is_some() {
        headers.push(("x-backend".into(), format!("replica-{}", replica + 1)));
    }
    match fault {
        Some(Fault::ServerError) => return Err(ApiError::Internal),
        Some(Fault::Overloaded) => return Err(ApiError::Overloaded),
        Some(Fault::RateLimited) => return Err(ApiError::RateLimited(Duration::from_secs(1))),
        Some(Fault::Unauthorized) => return Err(ApiError::Unauthorized),
        Some(Fault::Quota) => return Err(ApiError::QuotaSpent),
        _ if settings.quota.is_some_and(|quota| billed >= quota) => {
            return Err(ApiError::QuotaSpent);
        }
        _ => {}
    }
    let mut reply = plan(settings, &inference, number, fault)?;
    let decision = lock(&engine.limits).take(reply.total_tokens(), Instant::now());
    for state in decision.states.into_iter().flatten() {
        headers.extend(api.limit_headers(state, decision.reset_in));
    }
    if !decision.allowed {
        return Err(ApiError::RateLimited(decision.reset_in));
    }
    if fault == Some(Fault::DripTokens) {
        reply.tokens = u64::MAX;
    }
    let batch_entry = engine.batches[replica].join().ok_or(ApiError::Overloaded)?;
    let Inference { prompt, streamed, .. } = inference;
    Ok(Admitted { reply, prompt, streamed, replica, batch_entry })
}

fn check_size(inference: &Inference) -> Result<(), ApiError> {
    let problem = if inference.model.len() > MAX_MODEL_NAME {
        format!("The model's name must have at most {MAX_MODEL_NAME} bytes.")
    } else if inference.choices > MAX_CHOICES {
        format!("`n` must be at most {MAX_CHOICES}.")
    } else if inference.limit.unwrap_or(0).saturating_mul(inference.choices) > MAX_OUTPUT_TOKENS {
        format!("The output limit times `n` must be at most {MAX_OUTPUT_TOKENS}.")
    } else {
        return Ok(());
    };
    Err(ApiError::Invalid(problem))
}

fn plan(
    s: &Settings,
    inference: &Inference,
    number: u64,
    fault: Option<Fault>,
) -> Result<Reply, ApiError> {
    let template = if inference.templated { s.template_tokens } else { 0 };
    let prompt = s.tokens_in(inference.prompt.words) + u64::from(template);
    let prompt_tokens = match s.context {
        Some(limit) if prompt > limit && s.cut_prompts => limit,
        Some(limit) if prompt > limit => return Err(ApiError::ContextExceeded { limit, prompt }),
        _ => prompt,
    };
    let natural_end = if inference.tool.is_some() { Finish::ToolCall } else { Finish::Stop };
    let stop_after = s.stop_after.filter(|_| !inference.ignore_eos).map(u64::from);
    let limit = inference.limit.unwrap_or(s.default_output.into());
    let (tokens, finish) = match (fault, stop_after) {
        (Some(Fault::IgnoreLimit), _) => (limit * IGNORED_LIMIT_FACTOR, natural_end),
        (Some(Fault::ContentFilter), _) => (limit.min(s.fault_after.into()), Finish::Filtered),
        (_, Some(stop)) if stop < limit => (stop, natural_end),
        _ if inference.limit.is_none() || inference.tool.is_some() => (limit, natural_end),
        _ => (limit, Finish::Length),
    };
    let reasoning_tokens =
        if inference.templated { tokens.min(s.reasoning_tokens.into()) } else { 0 };
    let never_called = finish == Finish::ToolCall && reasoning_tokens == tokens;
    Ok(Reply {
        number,
        created: SystemTime::now(),
        model: inference.model.clone(),
        prompt_tokens,
        cached_tokens: 0,
        tokens,
        reasoning_tokens,
        choices: inference.choices,
        tool: inference.tool.clone(),
        finish: if never_called { Finish::Length } else { finish },
        has_text: fault != Some(Fault::NoText),
        has_usage: inference.wants_usage && fault != Some(Fault::NoUsage),
        timings: s.timings,
        times: PhaseTimes::default(),
    })
}

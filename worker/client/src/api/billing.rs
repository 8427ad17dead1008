//! The parts of a reply's usage that several APIs share.
//!
//! They are read as loose JSON: a gateway that gives one another shape must not fail the reply.

use common::{Money, Service, TokenKind, Usage};
use serde::Deserialize;
use serde_json::Value;

use super::dialect::count;

/// The type of an iteration that another model ran, at its own rates, as a tool.
pub const ADVISOR: &str = "advisor_message";

/// The counts that OpenAI's APIs nest under their input and output tokens.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Details {
    pub cached_tokens: Option<f64>,
    pub reasoning_tokens: Option<f64>,
    cache_write_tokens: Option<f64>,
    cache_write_tokens_details: Value,
    // LiteLLM's and Alibaba's names for the same two.
    cache_creation_tokens: Option<f64>,
    cache_creation_token_details: Value,
    cache_creation_input_tokens: Option<f64>,
    audio_tokens: Option<f64>,
    image_tokens: Option<f64>,
    web_search_requests: Value,
    google_maps_grounding_requests: Value,
}

impl Details {
    /// What the details of the input and of the output say.
    pub fn usage(of_input: &Self, of_output: &Self) -> Usage {
        let written = of_input.cache_write_tokens.or(of_input.cache_creation_tokens);
        let mut usage = Usage {
            cached: count(of_input.cached_tokens),
            cache_write: count(written.or(of_input.cache_creation_input_tokens)),
            audio_input: count(of_input.audio_tokens),
            reasoning: count(of_output.reasoning_tokens),
            audio_output: count(of_output.audio_tokens),
            image_output: count(of_output.image_tokens),
            used_paid_tool: is_positive(&of_input.web_search_requests)
                || is_positive(&of_input.google_maps_grounding_requests),
            ..Usage::default()
        };
        read_cache_lifetimes(&of_input.cache_write_tokens_details, &mut usage);
        read_cache_lifetimes(&of_input.cache_creation_token_details, &mut usage);
        usage
    }
}

/// Reads counts named like `ephemeral_1h_input_tokens` or `ttl_12h_tokens`.
pub fn read_cache_lifetimes(counts: &Value, usage: &mut Usage) {
    let mut total = 0_u64;
    for (name, tokens) in counts.as_object().into_iter().flatten() {
        let (tokens, lifetime) = (count(tokens.as_f64()), name.split('_').nth(1));
        let Some(lifetime) = lifetime.filter(|_| tokens > 0) else { continue };
        total = total.saturating_add(tokens);
        match TokenKind::of_cache_lifetime(lifetime) {
            Ok(TokenKind::CacheWrite1h) => usage.cache_write_1h = tokens,
            Ok(TokenKind::CacheWrite12h) => usage.cache_write_12h = tokens,
            Ok(_) => {}
            Err(unknown) => usage.service.other = Some(unknown),
        }
    }
    usage.cache_write = usage.cache_write.max(total);
}

/// A tier is its name, or on Bedrock an object with the name as its `type`.
pub fn service(tier: &Value, speed: &Value, geo: &Value) -> Service {
    Service::named(tier.as_str().or(tier["type"].as_str()), speed.as_str(), geo.as_str())
}

/// Whether the counts in `server_tool_use` include a tool that has a fee.
pub fn counts_paid_tool(uses: &Value) -> bool {
    let is_free = |name: &str| name.starts_with("web_fetch") || name.starts_with("tool_search");
    uses.as_object().into_iter().flatten().any(|(name, count)| !is_free(name) && is_positive(count))
}

/// OpenRouter's and Perplexity's `cost` is in dollars, and xAI's ticks are 10⁻¹⁰ of one.
pub fn stated_cost(cost: &Value, ticks: &Value) -> Option<Money> {
    let usd = cost.as_f64().or(cost["total_cost"].as_f64());
    usd.or(ticks.as_f64().map(|ticks| ticks * 1e-10)).map(Money::from_usd)
}

pub fn is_positive(count: &Value) -> bool {
    count.as_f64() > Some(0.0)
}

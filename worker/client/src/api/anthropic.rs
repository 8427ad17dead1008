//! Anthropic's Messages API.

use std::borrow::Cow;

use common::{RateName, Usage};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use url::Url;

use super::billing;
use super::dialect::{BodyFields, Dialect, Format, LimitPath, RouteSettings, bearer};
use super::urls;
use crate::encode::{Conversation, Json};
use crate::transcript::{TextKind, Transcript};

pub struct Anthropic;

const KEY_PREFIX: &str = "sk-ant-";
const OAUTH_PREFIX: &str = "sk-ant-oat";
/// Where `Authorization` is for another kind of login.
const HOSTS: [&str; 3] = [".anthropic.com", ".services.ai.azure.com", ".api.aws"];

/// An event, or a whole message.
#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow, default)]
    r#type: Cow<'a, str>,
    message: Option<&'a RawValue>,
    delta: Option<Block<'a>>,
    content_block: Option<Block<'a>>,
    content: Option<Vec<Block<'a>>>,
    stop_reason: Option<String>,
    usage: Option<Box<TokenUsage>>,
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Block<'a> {
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    thinking: Option<&'a RawValue>,
    partial_json: Option<&'a RawValue>,
    name: Option<&'a RawValue>,
    input: Option<&'a RawValue>,
    stop_reason: Option<String>,
}

/// Of a message, or of one of its iterations.
#[derive(Default, Deserialize)]
#[serde(default)]
struct TokenUsage {
    input_tokens: Option<f64>,
    cache_read_input_tokens: Option<f64>,
    cache_creation_input_tokens: Option<f64>,
    cache_creation: Value,
    output_tokens: Option<f64>,
    output_tokens_details: Value,
    server_tool_use: Value,
    service_tier: Value,
    speed: Value,
    inference_geo: Value,
    iterations: Option<Vec<TokenUsage>>,
    /// An iteration's.
    r#type: Option<String>,
}

impl Dialect for Anthropic {
    fn complete_url(&self, url: &mut Url, _: RouteSettings) {
        // Anthropic's SDKs take a base URL without the version.
        let path = urls::path_of(url);
        let has_version = path.is_empty() || path.ends_with("/v1");
        urls::complete(url, if has_version { "/messages" } else { "/v1/messages" });
    }

    fn key_header(&self, key: &str) -> (HeaderName, String) {
        match key.starts_with(OAUTH_PREFIX) {
            true => bearer(key),
            false => (HeaderName::from_static("x-api-key"), key.into()),
        }
    }

    /// vLLM and SGLang read only `Authorization`, and other servers only `x-api-key`.
    fn second_key_header(&self, key: &str, url: &Url) -> Option<(HeaderName, String)> {
        let host = url.host_str().unwrap_or_default();
        let is_hosted = key.starts_with(KEY_PREFIX) || HOSTS.iter().any(|end| host.ends_with(end));
        (!is_hosted).then(|| bearer(key))
    }

    fn add_headers(&self, headers: &mut HeaderMap) {
        headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
    }

    fn format(&self) -> Option<Box<dyn Format>> {
        Some(Box::new(Self))
    }

    fn read_event(&self, text: &str, transcript: &mut Transcript) -> serde_json::Result<()> {
        let event: Event = serde_json::from_str(text)?;
        transcript.error(event.error);
        for block in event.delta.iter().chain(&event.content_block) {
            block.read(block.partial_json, transcript);
        }
        for block in event.content.iter().flatten() {
            block.read(block.input, transcript);
        }
        transcript.finish(0, event.stop_reason.as_deref());
        if let Some(usage) = event.usage {
            transcript.usage(usage.over(transcript.usage_so_far()));
        }
        match (&*event.r#type, event.message) {
            ("message_start", Some(message)) => {
                if let Some(usage) = serde_json::from_str::<Event>(message.get())?.usage {
                    transcript.opening_usage(usage.over(Usage::default()));
                }
            }
            // vLLM marks a request that it aborted only by giving no stop reason.
            ("message_stop", _) => transcript.end_after_reason(),
            ("error", _) => transcript.fail_with(text),
            _ => {}
        }
        Ok(())
    }
}

impl Block<'_> {
    fn read(&self, tool_input: Option<&RawValue>, transcript: &mut Transcript) {
        transcript.text(0, TextKind::Reasoning, self.thinking);
        transcript.text(0, TextKind::Answer, self.text);
        transcript.tool_call(0, self.name, tool_input);
        transcript.finish(0, self.stop_reason.as_deref());
    }
}

impl TokenUsage {
    /// Each count that is present replaces the earlier one. Cache counts add to `input_tokens`.
    fn over(&self, earlier: Usage) -> Usage {
        let latest = |count: Option<f64>, earlier| count.map_or(earlier, |count| count as u64);
        // Some gateways fill the last event's input counts with zeros.
        let of_input = |count: Option<f64>, earlier| latest(count.filter(|&n| n > 0.0), earlier);
        let earlier_plain =
            earlier.input.saturating_sub(earlier.cached).saturating_sub(earlier.cache_write);
        let cached = of_input(self.cache_read_input_tokens, earlier.cached);
        let cache_write = of_input(self.cache_creation_input_tokens, earlier.cache_write);
        let plain = of_input(self.input_tokens, earlier_plain);
        let thinking = self.output_tokens_details["thinking_tokens"].as_f64();
        let service = billing::service(&self.service_tier, &self.speed, &self.inference_geo);
        let mut usage = Usage {
            cached,
            cache_write,
            output: latest(self.output_tokens, earlier.output),
            reasoning: latest(thinking, earlier.reasoning),
            service: service.or(earlier.service),
            used_paid_tool: earlier.used_paid_tool
                || billing::counts_paid_tool(&self.server_tool_use),
            ..earlier
        };
        billing::read_cache_lifetimes(&self.cache_creation, &mut usage);
        usage.input = plain.saturating_add(cached).saturating_add(usage.cache_write);
        self.iterations.as_deref().map_or(usage, |iterations| with_iterations(usage, iterations))
    }
}

/// A message's own counts leave out steps such as compaction, which are billed too.
fn with_iterations(mut usage: Usage, iterations: &[TokenUsage]) -> Usage {
    let mut parts = Vec::new();
    for iteration in iterations {
        let part = iteration.over(Usage::default());
        match iteration.r#type.as_deref() {
            Some(billing::ADVISOR) => {
                usage.used_paid_tool = true;
                continue;
            }
            None | Some("message" | "compaction") => {}
            Some(other) => {
                usage.service.other = Some(RateName::new(other.trim_end_matches("_message")))
            }
        }
        usage.service = usage.service.or(part.service);
        parts.push(part);
    }
    let total = |count: fn(&Usage) -> u64| {
        parts.iter().map(count).fold(0, u64::saturating_add).max(count(&usage))
    };
    Usage {
        input: total(|usage| usage.input),
        cached: total(|usage| usage.cached),
        cache_write: total(|usage| usage.cache_write),
        cache_write_1h: total(|usage| usage.cache_write_1h),
        cache_write_12h: total(|usage| usage.cache_write_12h),
        output: total(|usage| usage.output),
        reasoning: total(|usage| usage.reasoning),
        ..usage
    }
}

impl Format for Anthropic {
    fn body_fields(&self) -> BodyFields {
        let limit = LimitPath::named("max_tokens");
        BodyFields { system: Some("system"), ..BodyFields::new("messages", Some(limit)) }
    }

    fn write_prompt(&self, json: &mut Json, conversation: Conversation) {
        json.messages(conversation.dialogue(), "text", |json, image| {
            json.raw(r#"{"type":"image","source":{"type":"base64","media_type":"#);
            json.string(image.media_type).raw(r#","data":"#).base64(image).raw("}}");
        });
    }
}

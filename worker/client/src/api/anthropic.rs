//! Anthropic's Messages API.

use std::borrow::Cow;

use common::Usage;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;
use serde_json::value::RawValue;
use url::Url;

use super::dialect::{BodyFields, Dialect, Format, LimitPath, RouteSettings};
use super::urls;
use crate::encode::{Conversation, Json};
use crate::transcript::{TextKind, Transcript};

pub struct Anthropic;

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
    usage: Option<TokenUsage>,
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Block<'a> {
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    thinking: Option<&'a RawValue>,
    partial_json: Option<&'a RawValue>,
    input: Option<&'a RawValue>,
    stop_reason: Option<String>,
}

#[derive(Deserialize)]
struct TokenUsage {
    input_tokens: Option<f64>,
    cache_read_input_tokens: Option<f64>,
    cache_creation_input_tokens: Option<f64>,
    cache_creation: Option<Details>,
    output_tokens: Option<f64>,
    output_tokens_details: Option<Details>,
}

#[derive(Clone, Copy, Default, Deserialize)]
struct Details {
    ephemeral_1h_input_tokens: Option<f64>,
    thinking_tokens: Option<f64>,
}

impl Dialect for Anthropic {
    fn complete_url(&self, url: &mut Url, _: RouteSettings) {
        // Anthropic's SDKs take a base URL without the version.
        let path = urls::path_of(url);
        let has_version = path.is_empty() || path.ends_with("/v1");
        urls::complete(url, if has_version { "/messages" } else { "/v1/messages" });
    }

    fn key_header(&self, key: &str) -> (HeaderName, String) {
        (HeaderName::from_static("x-api-key"), key.into())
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
            ("message_stop", _) => transcript.end(),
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
        transcript.text(0, TextKind::ToolCall, tool_input);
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
        let long_write = self.cache_creation.unwrap_or_default().ephemeral_1h_input_tokens;
        let thinking = self.output_tokens_details.unwrap_or_default().thinking_tokens;
        Usage {
            input: plain.saturating_add(cached).saturating_add(cache_write),
            cached,
            cache_write,
            long_cache_write: of_input(long_write, earlier.long_cache_write),
            output: latest(self.output_tokens, earlier.output),
            reasoning: latest(thinking, earlier.reasoning),
        }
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

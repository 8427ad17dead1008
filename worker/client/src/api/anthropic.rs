//! Anthropic's Messages API.

use std::borrow::Cow;

use common::{Image, Message, RateName, Reasoning, Role, Usage};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use url::Url;

use super::billing;
use super::dialect::{
    BodyFields, Dialect, Format, LimitPath, RouteSettings, bearer, renamed_function,
};
use super::urls;
use crate::encode::{Conversation, Json};
use crate::transcript::{CallHeader, TextKind, Transcript, string_of};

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
    r#type: Option<&'a RawValue>,
    id: Option<&'a RawValue>,
    signature: Option<&'a RawValue>,
    /// Of thinking that is redacted.
    data: Option<&'a RawValue>,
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
        event.content_block.iter().for_each(|block| block.open(transcript));
        for block in event.delta.iter().chain(&event.content_block) {
            block.read(block.partial_json, transcript);
        }
        for block in event.content.iter().flatten() {
            block.open(transcript);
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
    fn open(&self, transcript: &mut Transcript) {
        transcript.leave_call();
        match (&*string_of(self.r#type), self.data) {
            ("tool_use", _) => {
                let (id, name) = (string_of(self.id), string_of(self.name));
                transcript.turn_to_call(0, CallHeader { id, name, ..CallHeader::default() });
            }
            ("thinking", _) => transcript.open_thought("thinking"),
            ("redacted_thinking", Some(data)) => {
                transcript.sealed(&format!(r#"{{"type":"redacted_thinking","data":{data}}}"#));
            }
            _ => {}
        }
    }

    fn read(&self, tool_input: Option<&RawValue>, transcript: &mut Transcript) {
        transcript.text(0, TextKind::Reasoning, self.thinking);
        transcript.sign_thought(self.signature);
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
        json.list(conversation.dialogue_with_results_together(), |json, group| {
            let message = &*group[0];
            match message.role {
                Role::Tool => json.open_message(Role::User).list(group.iter(), |json, result| {
                    write_result(json, result);
                }),
                role if message.calls().is_empty() => {
                    json.open_message(role).content(message, "text", write_image);
                }
                role => write_calls(json.open_message(role), message),
            }
            json.raw("}");
        });
    }

    fn tools(&self, tools: &[Value]) -> Option<Vec<Value>> {
        let names =
            [("name", "name"), ("description", "description"), ("parameters", "input_schema")];
        let translate = |tool: &Value| {
            let Some(mut fields) = renamed_function(tool, &names) else { return tool.clone() };
            fields.entry("input_schema").or_insert_with(|| json!({ "type": "object" }));
            fields.into()
        };
        Some(tools.iter().map(translate).collect())
    }
}

fn write_image(json: &mut Json, image: &Image) {
    json.raw(r#"{"type":"image","source":{"type":"#);
    match image {
        Image::Inline { media_type, base64 } => {
            json.string("base64").key("media_type").text(media_type).key("data").text(base64)
        }
        Image::Link(url) => json.string("url").key("url").text(url),
    };
    json.raw("}}");
}

/// Thinking must come first, as it was signed.
fn write_calls(json: &mut Json, message: &Message) {
    json.raw("[");
    for reasoning in &message.reasoning {
        match reasoning {
            Reasoning::Text { text, signature, .. } => {
                json.item().raw(r#"{"type":"thinking","thinking":"#).text(text);
                json.key("signature").text(signature).raw("}")
            }
            Reasoning::Sealed(block) => json.item().encoded(block),
        };
    }
    if !message.text.is_empty() {
        json.item().raw(r#"{"type":"text","text":"#).text(&message.text).raw("}");
    }
    for call in message.calls() {
        json.item().raw(r#"{"type":"tool_use","id":"#).text(&call.id).key("name").text(&call.name);
        json.key("input").encoded(&call.arguments_object).raw("}");
    }
    json.raw("]");
}

fn write_result(json: &mut Json, result: &Message) {
    json.raw(r#"{"type":"tool_result""#);
    if let Some(call) = result.answered() {
        json.key("tool_use_id").text(&call.id);
    }
    json.key("content").content(result, "text", write_image).raw("}");
}

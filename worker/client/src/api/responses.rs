//! OpenAI's Responses API.

use std::borrow::Cow;

use common::Usage;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use url::Url;

use super::billing::{self, Details};
use super::dialect::{BodyFields, Dialect, Format, LimitPath, RouteSettings, count};
use super::urls;
use crate::encode::{Conversation, Json};
use crate::transcript::{TextKind, Transcript};

pub struct Responses;

/// The output items of the server's own tools that have a fee.
const PAID_CALLS: [&str; 5] = [
    "code_interpreter_call",
    "file_search_call",
    "image_generation_call",
    "web_search_call",
    "x_search_call",
];

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow, default)]
    r#type: Cow<'a, str>,
    delta: Option<&'a RawValue>,
    item: Option<&'a RawValue>,
    response: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Response<'a> {
    status: Option<String>,
    incomplete_details: Option<Incomplete>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
    output: Option<Vec<Item<'a>>>,
    usage: Option<TokenUsage>,
    #[serde(default)]
    service_tier: Value,
}

#[derive(Deserialize)]
struct Incomplete {
    reason: Option<String>,
}

#[derive(Deserialize)]
struct Item<'a> {
    #[serde(borrow, default)]
    r#type: Cow<'a, str>,
    content: Option<Vec<Part<'a>>>,
    summary: Option<Vec<Part<'a>>>,
    #[serde(alias = "input")]
    arguments: Option<&'a RawValue>,
    name: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Part<'a> {
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    refusal: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TokenUsage {
    input_tokens: Option<f64>,
    output_tokens: Option<f64>,
    input_tokens_details: Option<Details>,
    output_tokens_details: Option<Details>,
    cost: Value,
    cost_in_usd_ticks: Value,
}

impl Dialect for Responses {
    fn complete_url(&self, url: &mut Url, _: RouteSettings) {
        urls::complete(url, "/responses");
    }

    fn format(&self) -> Option<Box<dyn Format>> {
        Some(Box::new(Self))
    }

    fn read_event(&self, text: &str, transcript: &mut Transcript) -> serde_json::Result<()> {
        // Not part of this API, but gateways add it, and only a last response event is a proper end.
        if text == "[DONE]" {
            return Ok(());
        }
        let event: Event = serde_json::from_str(text)?;
        transcript.error(event.error);
        let name = event.r#type.strip_prefix("response.").unwrap_or(&event.r#type);
        let kind = match name {
            "output_text.delta" => TextKind::Answer,
            "refusal.delta" => TextKind::Refusal,
            "reasoning_text.delta" | "reasoning_summary_text.delta" => TextKind::Reasoning,
            "function_call_arguments.delta"
            | "custom_tool_call_input.delta"
            | "mcp_call_arguments.delta"
            | "shell_call_command.delta"
            | "code_interpreter_call_code.delta" => TextKind::ToolCall,
            "output_item.added" => {
                let item =
                    event.item.and_then(|item| serde_json::from_str::<Item>(item.get()).ok());
                transcript.tool_call(0, item.and_then(|item| item.name), None);
                return Ok(());
            }
            "completed" | "incomplete" | "failed" => {
                let response = event.response.map_or("{}", RawValue::get);
                serde_json::from_str::<Response>(response)?.read_end(Some(name), transcript);
                return Ok(());
            }
            "error" => {
                transcript.fail_with(text);
                return Ok(());
            }
            _ => return Ok(()),
        };
        transcript.text(0, kind, event.delta);
        Ok(())
    }

    fn read_whole(&self, body: &str, transcript: &mut Transcript) -> serde_json::Result<()> {
        let response: Response = serde_json::from_str(body)?;
        for item in response.output.iter().flatten() {
            let kind =
                if item.r#type == "reasoning" { TextKind::Reasoning } else { TextKind::Answer };
            for part in item.summary.iter().chain(&item.content).flatten() {
                transcript.text(0, kind, part.text);
                transcript.text(0, TextKind::Refusal, part.refusal);
            }
            transcript.tool_call(0, item.name, item.arguments);
        }
        response.read_end(None, transcript);
        Ok(())
    }
}

impl Response<'_> {
    fn read_end(self, event_name: Option<&str>, transcript: &mut Transcript) {
        transcript.error(self.error);
        transcript.service(billing::service(&self.service_tier, &Value::Null, &Value::Null));
        if let Some(usage) = self.usage {
            let of_input = usage.input_tokens_details.unwrap_or_default();
            let details =
                Details::usage(&of_input, &usage.output_tokens_details.unwrap_or_default());
            let mut items = self.output.iter().flatten();
            transcript.usage(Usage {
                input: count(usage.input_tokens),
                output: count(usage.output_tokens),
                used_paid_tool: details.used_paid_tool
                    || items.any(|item| PAID_CALLS.contains(&&*item.r#type)),
                stated_cost: billing::stated_cost(&usage.cost, &usage.cost_in_usd_ticks),
                ..details
            });
        }
        let status = self.status.as_deref().or(event_name);
        if matches!(status, Some("completed" | "incomplete" | "failed" | "cancelled")) {
            transcript.finish(0, status);
            let details = self.incomplete_details.as_ref();
            transcript.explain_finish(details.and_then(|details| details.reason.as_deref()));
            transcript.end();
        }
    }
}

impl Format for Responses {
    fn body_fields(&self) -> BodyFields {
        BodyFields::new("input", Some(LimitPath::named("max_output_tokens")))
    }

    fn write_prompt(&self, json: &mut Json, conversation: Conversation) {
        json.messages(conversation.turns(), "input_text", |json, image| {
            json.raw(r#"{"type":"input_image","detail":"auto","image_url":"#)
                .data_url(image)
                .raw("}");
        });
    }
}

//! OpenAI's Responses API.

use std::borrow::Cow;

use common::{Image, Message, Reasoning, Usage};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use url::Url;

use super::billing::{self, Details};
use super::dialect::{
    BodyFields, Dialect, Format, LimitPath, RouteSettings, count, renamed_function,
};
use super::urls;
use crate::encode::{Conversation, Json};
use crate::transcript::{CallHeader, TextKind, Transcript, string_of};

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
    call_id: Option<&'a RawValue>,
    encrypted_content: Option<&'a RawValue>,
}

impl Item<'_> {
    /// `None` unless it is a call for the client to answer.
    fn call(&self) -> Option<CallHeader> {
        let is_custom = self.r#type == "custom_tool_call";
        (is_custom || self.r#type == "function_call").then(|| CallHeader {
            id: string_of(self.call_id),
            name: string_of(self.name),
            is_custom,
            ..CallHeader::default()
        })
    }
}

#[derive(Deserialize)]
struct RawOutput<'a> {
    #[serde(borrow)]
    output: Vec<&'a RawValue>,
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
                match item.as_ref().and_then(Item::call) {
                    Some(header) => transcript.turn_to_call(0, header),
                    None => transcript.leave_call(),
                }
                transcript.tool_call(0, item.and_then(|item| item.name), None);
                return Ok(());
            }
            "completed" | "incomplete" | "failed" => {
                let response = event.response.map_or("{}", RawValue::get);
                let parsed: Response = serde_json::from_str(response)?;
                parsed.read_calls(response, transcript)?;
                parsed.read_end(Some(name), transcript);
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
        response.read_calls(body, transcript)?;
        response.read_end(None, transcript);
        Ok(())
    }
}

impl Response<'_> {
    /// `json` is its own text.
    fn read_calls(&self, json: &str, transcript: &mut Transcript) -> serde_json::Result<()> {
        let items = || self.output.iter().flatten();
        let calls: Vec<_> = items().filter_map(|it| Some((it.call()?, it.arguments))).collect();
        if calls.is_empty() {
            return Ok(());
        }
        transcript.replace_calls(calls);
        // Reasoning is taken back only with the very items that followed it.
        let is_whole = self.status.as_deref() == Some("completed");
        if is_whole && items().any(|item| item.encrypted_content.is_some()) {
            let RawOutput { output } = serde_json::from_str(json)?;
            output.iter().for_each(|item| transcript.sealed(item.get()));
        }
        Ok(())
    }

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
        json.raw("[");
        conversation.turns().for_each(|message| write_items(json, message));
        json.raw("]");
    }

    fn tools(&self, tools: &[Value]) -> Option<Vec<Value>> {
        let names = ["name", "description", "parameters", "strict"].map(|name| (name, name));
        let translate = |tool: &Value| {
            let Some(mut fields) = renamed_function(tool, &names) else { return tool.clone() };
            fields.insert("type".into(), "function".into());
            // This API is strict unless told otherwise, and the chat API is not.
            fields.entry("strict").or_insert(false.into());
            fields.into()
        };
        Some(tools.iter().map(translate).collect())
    }
}

fn write_items(json: &mut Json, message: &Message) {
    if let Some(call) = message.answered() {
        let kind = if call.is_custom { "custom_tool_call_output" } else { "function_call_output" };
        json.item().raw(r#"{"type":"#).string(kind).key("call_id").text(&call.id);
        json.key("output").content(message, "input_text", write_image).raw("}");
        return;
    }
    if !message.reasoning.is_empty() {
        for item in &message.reasoning {
            if let Reasoning::Sealed(item) = item {
                json.item().encoded(item);
            }
        }
        return;
    }
    if !message.text.is_empty() || message.calls().is_empty() {
        json.item().open_message(message.role).content(message, "input_text", write_image).raw("}");
    }
    for call in message.calls() {
        let (kind, arguments) = if call.is_custom {
            ("custom_tool_call", "input")
        } else {
            ("function_call", "arguments")
        };
        json.item().raw(r#"{"type":"#).string(kind).key("call_id").text(&call.id);
        json.key("name").text(&call.name).key(arguments).text(&call.arguments).raw("}");
    }
}

fn write_image(json: &mut Json, image: &Image) {
    json.raw(r#"{"type":"input_image","detail":"auto","image_url":"#).image_url(image).raw("}");
}

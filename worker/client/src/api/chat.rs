//! OpenAI's chat completions.

use common::plan::{JsonObject, LimitField};
use common::{Message, Reasoning, ToolCall};
use serde_json::Value;
use url::Url;

use super::dialect::{BodyFields, Dialect, Format, LimitPath, RouteSettings, limit_name};
use super::{openai, urls};
use crate::encode::{Conversation, Json};
use crate::transcript::Transcript;

#[derive(Clone, Copy)]
pub struct Chat {
    pub limit_field: LimitField,
}

impl Dialect for Chat {
    fn complete_url(&self, url: &mut Url, _: RouteSettings) {
        urls::complete(url, "/chat/completions");
    }

    fn format(&self) -> Option<Box<dyn Format>> {
        Some(Box::new(*self))
    }

    fn read_event(&self, event: &str, transcript: &mut Transcript) -> serde_json::Result<()> {
        openai::read_event(event, transcript)
    }

    fn read_whole(&self, body: &str, transcript: &mut Transcript) -> serde_json::Result<()> {
        openai::read_whole(body, transcript)
    }
}

impl Format for Chat {
    fn body_fields(&self) -> BodyFields {
        let limit = LimitPath::named(limit_name(self.limit_field));
        BodyFields::new("messages", Some(limit))
    }

    fn fixed_fields(&self, settings: RouteSettings) -> JsonObject {
        openai::fixed_fields(settings)
    }

    fn write_prompt(&self, json: &mut Json, conversation: Conversation) {
        write_messages(json, conversation);
    }

    fn tools(&self, tools: &[Value]) -> Option<Vec<Value>> {
        Some(tools.into())
    }
}

pub fn write_messages(json: &mut Json, conversation: Conversation) {
    json.list(conversation.turns(), |json, message| {
        json.open_message(message.role).content(message, "text", |json, image| {
            json.raw(r#"{"type":"image_url","image_url":{"url":"#).image_url(image).raw("}}");
        });
        if let Some(call) = message.answered() {
            json.key("tool_call_id").text(&call.id);
        }
        if !message.calls().is_empty() {
            write_reasoning(json, message);
            json.key("tool_calls").list(message.calls().iter(), write_call);
        }
        json.raw("}");
    });
}

/// In the field that it came in. DeepSeek and Kimi refuse tool calls that come back without it.
pub fn write_reasoning(json: &mut Json, message: &Message) {
    if let Some(Reasoning::Text { field, text, .. }) = message.reasoning.first() {
        json.key(field).text(text);
    }
}

fn write_call(json: &mut Json, call: &ToolCall) {
    let (kind, arguments) =
        if call.is_custom { ("custom", "input") } else { ("function", "arguments") };
    json.raw("{").key("id").text(&call.id).key("type").string(kind).key(kind).raw("{");
    json.key("name").text(&call.name).key(arguments).text(&call.arguments).raw("}");
    if !call.signature.is_empty() {
        json.raw(r#","extra_content":{"google":{"thought_signature":"#);
        json.text(&call.signature).raw("}}");
    }
    json.raw("}");
}

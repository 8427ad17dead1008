//! Messages as OpenAI, Anthropic, Gemini, Ollama, ShareGPT and OpenTelemetry write them.

use std::collections::VecDeque;

use common::BYTES_PER_TOKEN;
use common::plan::MAX_TOKENS;
use proto::ToolCall;
use proto::conversation::Entry;
use proto::conversation::entry::Role;
use serde_json::Value;

use crate::files::{embedded, has_content, plain_text};

/// What `lost` is told for recorded reasoning, which most servers drop from the history anyway.
pub const REASONING: &str = "reasoning";
/// What `lost` is told for a message that is left out, followed by its role.
pub const UNKNOWN_ROLE: &str = "role ";
/// What a model writes around a tool call's name and arguments.
const TOKENS_AROUND_CALL: u64 = 16;

pub fn entry(role: Role, text: String) -> Entry {
    Entry { role: role.into(), text, ..Entry::default() }
}

/// Reads a list of messages, or its JSON text. `None` if it is something else. `lost` is given the
/// name of each part or field that an entry cannot hold.
pub fn entries_of(messages: &Value, lost: &mut dyn FnMut(&str)) -> Option<Vec<Entry>> {
    let messages = match messages {
        Value::String(json) => return entries_of(&embedded(json)?, lost),
        Value::Array(messages) => &messages[..],
        message => std::slice::from_ref(message),
    };
    let mut reader =
        Reader { entries: Vec::new(), unanswered: VecDeque::new(), calls: 0, unknown: 0, lost };
    messages.iter().try_for_each(|message| reader.message(message))?;
    (messages.is_empty() || reader.unknown < messages.len()).then_some(reader.entries)
}

/// The text of a string, of a list of parts, or of an object with `parts`.
pub fn text_of(content: &Value) -> String {
    match content {
        Value::Array(parts) => {
            let texts = parts.iter().map(text_of).filter(|text| !text.is_empty());
            Vec::from_iter(texts).join("\n")
        }
        Value::Object(_) => {
            first(content, &["parts", "text", "content"]).map_or("".into(), text_of)
        }
        other => plain_text(other),
    }
}

/// About how many tokens a recorded reply took.
pub fn reply_tokens(reply: &Entry) -> u32 {
    let of_text = |text: &str| {
        let words = text.split_ascii_whitespace().count() as u64;
        words.max((text.len() as u64).div_ceil(BYTES_PER_TOKEN))
    };
    let of_call =
        |call: &ToolCall| of_text(&call.name) + of_text(&call.arguments) + TOKENS_AROUND_CALL;
    let tokens = of_text(&reply.text) + reply.tool_calls.iter().map(of_call).sum::<u64>();
    tokens.clamp(1, MAX_TOKENS) as u32
}

fn first<'v>(fields: &'v Value, names: &[&str]) -> Option<&'v Value> {
    names.iter().find_map(|name| fields.get(name).filter(|value| !value.is_null()))
}

struct Reader<'a> {
    entries: Vec<Entry>,
    /// The ids of the last reply's calls, for results that name none.
    unanswered: VecDeque<String>,
    calls: usize,
    /// Messages in a role that no API has.
    unknown: usize,
    lost: &'a mut dyn FnMut(&str),
}

impl Reader<'_> {
    fn message(&mut self, message: &Value) -> Option<()> {
        let speaker = first(message, &["role", "from", "speaker", "author"]);
        let speaker = match speaker {
            Some(speaker) => speaker.as_str()?,
            // Gemini's first message may go without a role.
            None if message["parts"].is_array() => "user",
            None => message["type"].as_str()?,
        };
        let content = first(message, &["content", "value", "text", "parts", "message"]);
        let content = content.unwrap_or(&Value::Null);
        let role = match &*speaker.trim().to_ascii_lowercase() {
            "user" | "human" | "prompter" => Role::User,
            "system" | "developer" => Role::System,
            "assistant" | "gpt" | "chatgpt" | "bing" | "bard" | "model" | "bot" | "ai" => {
                Role::Assistant
            }
            "tool" | "function" | "ipython" | "observation" | "function_response" => Role::Tool,
            "function_call" => {
                let call = content.as_str().and_then(embedded);
                let calls = call.as_ref().unwrap_or(message);
                let calls = calls.as_array().map_or(std::slice::from_ref(calls), Vec::as_slice);
                let tool_calls = calls.iter().map(|call| self.call(call)).collect::<Option<_>>()?;
                self.push(Entry { tool_calls, ..entry(Role::Assistant, String::new()) });
                return Some(());
            }
            "function_call_output" => {
                self.result(message, &message["output"]);
                return Some(());
            }
            "reasoning" => {
                (self.lost)(REASONING);
                return Some(());
            }
            unknown => {
                (self.lost)(&format!("{UNKNOWN_ROLE}{unknown}"));
                self.unknown += 1;
                return Some(());
            }
        };
        let mut own = entry(role, String::new());
        match content {
            Value::Array(parts) => parts.iter().for_each(|part| self.part(part, &mut own)),
            text => own.text = plain_text(text),
        }
        self.other_fields(message, &mut own)?;
        let has_own_results = own.text.is_empty() && content.is_array();
        match role {
            Role::Tool if !has_own_results => self.result(message, &own.text.into()),
            _ => self.push(own),
        }
        Some(())
    }

    fn other_fields(&mut self, message: &Value, own: &mut Entry) -> Option<()> {
        for (name, value) in message.as_object()?.iter().filter(|(_, value)| has_content(value)) {
            match name.as_str() {
                "tool_calls" => {
                    let saved_as_text = value.as_str().and_then(embedded);
                    for call in saved_as_text.as_ref().unwrap_or(value).as_array()? {
                        own.tool_calls.push(self.call(call)?);
                    }
                }
                "function_call" => {
                    own.tool_calls.push(self.call(value)?);
                    (self.lost)(name);
                }
                "reasoning" | "reasoning_content" | "reasoning_details" | "thinking" => {
                    (self.lost)(REASONING);
                }
                "name" if own.role() != Role::Tool => (self.lost)(name),
                "images" | "audio" | "cache_control" => (self.lost)(name),
                _ => {}
            }
        }
        Some(())
    }

    fn part(&mut self, part: &Value, own: &mut Entry) {
        if first(part, &["cache_control"]).is_some() {
            (self.lost)("cache_control");
        }
        let untyped = || part.as_object()?.keys().find(|name| !part[name].is_null());
        let kind = match part["type"].as_str() {
            _ if part["thought"] == true => "thinking",
            Some(kind) => kind,
            None if part.is_string() || part["text"].is_string() => "text",
            None => untyped().map_or("", String::as_str),
        };
        // Gemini keeps a part's fields under its kind.
        let fields = part.get(kind).filter(|fields| fields.is_object()).unwrap_or(part);
        match kind {
            "text" | "input_text" | "output_text" => {
                own.text += if own.text.is_empty() { "" } else { "\n" };
                own.text += &text_of(part);
            }
            "tool_use" | "tool_call" | "functionCall" | "function_call" => {
                match self.call(fields) {
                    Some(call) => own.tool_calls.push(call),
                    None => (self.lost)(kind),
                }
            }
            "tool_result" | "tool_call_response" | "functionResponse" | "function_response" => {
                let result = first(fields, &["content", "response", "result"]);
                self.result(fields, result.unwrap_or(&Value::Null));
            }
            "thinking" | "redacted_thinking" | "reasoning" => (self.lost)(REASONING),
            _ => match image_url(kind, fields).filter(|_| own.role() == Role::User) {
                Some(url) => {
                    own.image_urls.push(url);
                    if first(fields, &["detail"]).is_some_and(|detail| detail != "auto") {
                        (self.lost)("detail");
                    }
                }
                None => (self.lost)(kind),
            },
        }
    }

    fn call(&mut self, call: &Value) -> Option<ToolCall> {
        let function = call.get("function").filter(|it| it.is_object()).unwrap_or(call);
        let name = function["name"].as_str()?.into();
        let arguments = first(function, &["arguments", "input", "args"]).map(plain_text);
        self.calls += 1;
        // Mistral's templates want nine letters and digits.
        let made_up = || format!("call{:05}", self.calls);
        let id = first(call, &["call_id", "id"]).map_or_else(made_up, plain_text);
        Some(ToolCall { id, name, arguments: arguments.unwrap_or("{}".into()) })
    }

    fn result(&mut self, fields: &Value, result: &Value) {
        let is_parts = |parts: &&Vec<Value>| parts.iter().all(|part| part["type"].is_string());
        let mut own = entry(Role::Tool, String::new());
        match result.as_array().filter(is_parts) {
            Some(parts) => parts.iter().for_each(|part| self.part(part, &mut own)),
            None => own.text = plain_text(result),
        }
        let named =
            first(fields, &["tool_call_id", "tool_use_id", "call_id", "id"]).map(plain_text);
        own.tool_call_id = named.or(self.unanswered.pop_front()).unwrap_or_default();
        self.entries.push(own);
    }

    /// Leaves out an empty message, which servers refuse, and joins a reply's text and its calls.
    fn push(&mut self, own: Entry) {
        let ids = own.tool_calls.iter().map(|call| call.id.clone());
        match self.entries.last_mut() {
            _ if own.text.trim().is_empty() && own.image_urls.is_empty() && ids.len() == 0 => {}
            Some(last) if last.role() == Role::Assistant && own.role() == Role::Assistant => {
                self.unanswered.extend(ids);
                last.text += if last.text.is_empty() || own.text.is_empty() { "" } else { "\n\n" };
                last.text += &own.text;
                last.tool_calls.extend(own.tool_calls);
            }
            _ => {
                self.unanswered = ids.collect();
                self.entries.push(own);
            }
        }
    }
}

fn image_url(kind: &str, fields: &Value) -> Option<String> {
    let source = fields.get("source").unwrap_or(fields);
    let text = |names| first(source, names)?.as_str();
    let media_type = text(&["media_type", "mimeType", "mime_type"]);
    match (kind, text(&["url", "image_url"])) {
        ("image" | "image_url" | "input_image", Some(url)) => Some(url.into()),
        _ => {
            let media_type = media_type.filter(|media_type| media_type.starts_with("image/"))?;
            Some(format!("data:{media_type};base64,{}", text(&["data", "content"])?))
        }
    }
}

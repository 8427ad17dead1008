//! Ollama's native chat and generate APIs.

use common::{Image, ServerTimes, Usage};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use url::Url;

use super::chat::write_reasoning;
use super::dialect::{BodyFields, Dialect, Format, LimitPath, RouteSettings, count};
use super::openai::ToolCall;
use super::urls;
use crate::encode::{Conversation, Json};
use crate::transcript::{TextKind, Transcript, reported_time};

#[derive(Clone, Copy)]
pub enum Ollama {
    Chat,
    Generate,
}

impl Ollama {
    pub fn at(url: &Url) -> Self {
        if urls::path_of(url).ends_with("/generate") { Self::Generate } else { Self::Chat }
    }
}

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(borrow)]
    message: Option<Message<'a>>,
    response: Option<&'a RawValue>,
    thinking: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
    done: Option<bool>,
    done_reason: Option<String>,
    prompt_eval_count: Option<f64>,
    eval_count: Option<f64>,
    // In nanoseconds.
    prompt_eval_duration: Option<f64>,
    eval_duration: Option<f64>,
    total_duration: Option<f64>,
}

#[derive(Default, Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    thinking: Option<&'a RawValue>,
    tool_calls: Option<Vec<ToolCall<'a>>>,
}

impl Dialect for Ollama {
    fn complete_url(&self, url: &mut Url, _: RouteSettings) {
        let path = match urls::path_of(url) {
            path if path.ends_with("/chat") || path.ends_with("/generate") => path.into(),
            path => format!("{}/api/chat", path.trim_end_matches("/api").trim_end_matches("/v1")),
        };
        url.set_path(&path);
    }

    fn format(&self) -> Option<Box<dyn Format>> {
        Some(Box::new(*self))
    }

    fn streams_lines(&self) -> bool {
        true
    }

    fn read_event(&self, line: &str, transcript: &mut Transcript) -> serde_json::Result<()> {
        let line: Line = serde_json::from_str(line)?;
        transcript.error(line.error);
        let message = line.message.unwrap_or_default();
        transcript.thought(0, "thinking", message.thinking.or(line.thinking));
        transcript.text(0, TextKind::Answer, message.content.or(line.response));
        for call in message.tool_calls.iter().flatten() {
            call.read(0, transcript);
        }
        if line.done == Some(true) {
            let (input, output) = (count(line.prompt_eval_count), count(line.eval_count));
            transcript.usage(Usage { input, output, ..Usage::default() });
            // The wait for a free slot has no field of its own, but is part of the total.
            let working =
                line.prompt_eval_duration.map(|time| time + line.eval_duration.unwrap_or(0.0));
            let waiting = line.total_duration.zip(working).map(|(all, part)| (all - part).max(0.0));
            transcript.times(ServerTimes {
                queue: reported_time(waiting, 1e-9),
                prefill: reported_time(line.prompt_eval_duration, 1e-9),
                decode: reported_time(line.eval_duration, 1e-9),
                total: reported_time(line.total_duration, 1e-9),
            });
            transcript.finish(0, line.done_reason.as_deref());
            transcript.end();
        }
        Ok(())
    }
}

impl Format for Ollama {
    fn body_fields(&self) -> BodyFields {
        let limit = Some(LimitPath { parent: Some("options"), ..LimitPath::named("num_predict") });
        match self {
            Self::Chat => BodyFields::new("messages", limit),
            Self::Generate => {
                BodyFields { system: Some("system"), ..BodyFields::new("prompt", limit) }
            }
        }
    }

    fn write_prompt(&self, json: &mut Json, conversation: Conversation) {
        match self {
            Self::Chat => json.list(conversation.turns(), write_message),
            Self::Generate => {
                json.paragraphs(conversation.dialogue_texts());
                write_images(json, conversation.images());
            }
        }
    }

    fn tools(&self, tools: &[Value]) -> Option<Vec<Value>> {
        matches!(self, Self::Chat).then(|| tools.into())
    }
}

fn write_message(json: &mut Json, message: &common::Message) {
    json.open_message(message.role).text(&message.text);
    write_images(json, message.images.iter());
    if let Some(call) = message.answered() {
        json.key("tool_name").text(&call.name).key("tool_call_id").text(&call.id);
    }
    if !message.calls().is_empty() {
        write_reasoning(json, message);
        json.key("tool_calls").list(message.calls().iter(), |json, call| {
            json.raw("{").key("id").text(&call.id).key("function").raw("{");
            json.key("name").text(&call.name).key("arguments").encoded(&call.arguments_object);
            json.raw("}}");
        });
    }
    json.raw("}");
}

/// Ollama fetches no links, and says so.
fn write_images<'a>(json: &mut Json, images: impl Iterator<Item = &'a Image>) {
    let mut images = images.peekable();
    if images.peek().is_some() {
        json.key("images").list(images, |json, image| {
            let (Image::Inline { base64: text, .. } | Image::Link(text)) = image;
            json.text(text);
        });
    }
}

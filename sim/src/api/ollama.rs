//! Ollama's own API.

use serde_json::{Value, json};

use super::dialogue::{self, Said, items};
use super::events::{members, merged};
use super::{Api, EventWriter, Framing, Inference, RawRequest};
use crate::Timings;
use crate::api_error::ApiError;
use crate::reply::{Delta, Finish, Part, PhaseTimes, Reply};

pub enum Ollama {
    Chat,
    Generate,
}

impl Ollama {
    /// The members that carry these parts of the reply, whole.
    fn content(&self, reply: &Reply, parts: impl IntoIterator<Item = Part>) -> Value {
        let (mut content, answer) = match self {
            Self::Chat => (json!({"role": "assistant", "content": ""}), "content"),
            Self::Generate => (json!({"response": ""}), "response"),
        };
        for part in parts {
            match part {
                Part::Reasoning => content["thinking"] = reply.text(part).into(),
                Part::Answer => content[answer] = reply.text(part).into(),
                Part::ToolCall => {
                    let function = json!({"name": reply.tool, "arguments": reply.tool_arguments()});
                    content["tool_calls"] = json!([{"function": function}]);
                }
            }
        }
        match self {
            Self::Chat => json!({"message": content}),
            Self::Generate => content,
        }
    }
}

impl Api for Ollama {
    fn read(&self, request: &RawRequest) -> Result<Inference, ApiError> {
        dialogue::check(request, items(&request.body["messages"]).flat_map(said))?;
        let (inference, tool) = match self {
            Self::Chat => (
                request.inference(request.model()?, None, "messages")?,
                request.tool("/tools/0/function/name"),
            ),
            Self::Generate => {
                (request.inference(request.model()?, Some("system"), "prompt")?, None)
            }
        };
        let limit = request.count("/options/num_predict")?;
        Ok(Inference { limit, tool, streamed: request.body["stream"] != false, ..inference })
    }

    fn whole(&self, reply: &Reply) -> Value {
        merged(merged(envelope(reply), self.content(reply, reply.parts())), ending(reply))
    }

    fn open(&self, writer: &mut EventWriter, reply: &Reply) {
        writer.set_envelope(envelope(reply));
    }

    fn delta(&self, writer: &mut EventWriter, reply: &Reply, delta: &Delta) {
        let (before, after) = match (self, delta.part) {
            (Self::Chat, Part::Answer) => (r#""message":{"role":"assistant","content":"#, "}"),
            (Self::Chat, Part::Reasoning) => {
                (r#""message":{"role":"assistant","content":"","thinking":"#, "}")
            }
            (Self::Generate, Part::Answer) => (r#""response":"#, ""),
            (Self::Generate, Part::Reasoning) => (r#""response":"","thinking":"#, ""),
            (_, Part::ToolCall) => {
                if delta.closes_part {
                    let call = members(self.content(reply, [Part::ToolCall]));
                    writer.enveloped(format_args!(r#"{call},"done":false"#));
                }
                return;
            }
        };
        writer.enveloped(format_args!(r#"{before}{}{after},"done":false"#, delta.quoted));
    }

    fn close(&self, writer: &mut EventWriter, reply: &Reply) {
        writer.enveloped(members(merged(self.content(reply, []), ending(reply))));
    }

    fn framing(&self) -> Framing {
        Framing::Lines
    }

    fn error(&self, error: &ApiError) -> Value {
        json!({"error": error.to_string()})
    }
}

fn said(message: &Value) -> Vec<Said<'_>> {
    let calls = items(&message["tool_calls"]).map(|call| Said::Call {
        id: &call["function"]["name"],
        arguments_are_valid: call["function"]["arguments"].is_object(),
        has_its_reasoning: message["thinking"].is_string(),
    });
    match message["role"].as_str() {
        Some("tool") => vec![Said::Result { id: &message["tool_name"] }],
        _ if message["tool_calls"].is_array() => calls.collect(),
        _ => vec![Said::Text(&message["content"])],
    }
}

fn envelope(reply: &Reply) -> Value {
    let created = humantime::format_rfc3339_nanos(reply.created).to_string();
    json!({"model": reply.model, "created_at": created})
}

fn ending(reply: &Reply) -> Value {
    let reason = if reply.finish == Finish::Length { "length" } else { "stop" };
    let mut ending = json!({"done": true, "done_reason": reason});
    if reply.has_usage {
        ending["prompt_eval_count"] = reply.prompt_tokens.into();
        ending["eval_count"] = reply.tokens.into();
    }
    if reply.timings != Timings::None {
        let PhaseTimes { queue, prefill, decode } = reply.times;
        for (name, time) in [
            ("total_duration", queue + prefill + decode),
            ("load_duration", queue),
            ("prompt_eval_duration", prefill),
            ("eval_duration", decode),
        ] {
            ending[name] = (time.as_nanos() as u64).into();
        }
    }
    ending
}

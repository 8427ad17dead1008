//! Ollama's own API.

use serde_json::{Value, json};

use super::wire::{members, merged};
use super::{Api, Ask, Call, Framing, Wire};
use crate::Timings;
use crate::refusal::Refusal;
use crate::reply::{Delta, Finish, Part, Reply, Spent};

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
    fn read(&self, call: &Call) -> Result<Ask, Refusal> {
        let (ask, tool) = match self {
            Self::Chat => {
                (call.ask(call.model()?, None, "messages")?, call.tool("/tools/0/function/name"))
            }
            Self::Generate => (call.ask(call.model()?, Some("system"), "prompt")?, None),
        };
        let limit = call.count("/options/num_predict")?;
        Ok(Ask { limit, tool, streamed: call.body["stream"] != false, ..ask })
    }

    fn whole(&self, reply: &Reply) -> Value {
        merged(merged(envelope(reply), self.content(reply, reply.parts())), ending(reply))
    }

    fn open(&self, wire: &mut Wire, reply: &Reply) {
        wire.set_envelope(envelope(reply));
    }

    fn delta(&self, wire: &mut Wire, reply: &Reply, delta: &Delta) {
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
                    wire.enveloped(format_args!(r#"{call},"done":false"#));
                }
                return;
            }
        };
        wire.enveloped(format_args!(r#"{before}{}{after},"done":false"#, delta.quoted));
    }

    fn close(&self, wire: &mut Wire, reply: &Reply) {
        wire.enveloped(members(merged(self.content(reply, []), ending(reply))));
    }

    fn framing(&self) -> Framing {
        Framing::Lines
    }

    fn error(&self, refusal: &Refusal) -> Value {
        json!({"error": refusal.to_string()})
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
        let Spent { queue, prefill, decode } = reply.spent;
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

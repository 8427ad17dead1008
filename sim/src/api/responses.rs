//! OpenAI Responses.

use serde_json::{Value, json};

use super::dialogue::{self, Said, holds_an_object, items, signature};
use super::events::members;
use super::{Api, EventWriter, Inference, RawRequest};
use crate::api_error::ApiError;
use crate::reply::{Delta, Finish, Part, Reply};

const MIN_LIMIT: u64 = 16;

pub struct Responses;

impl Api for Responses {
    fn read(&self, request: &RawRequest) -> Result<Inference, ApiError> {
        let limit = request.count("/max_output_tokens")?;
        if limit.is_some_and(|limit| limit < MIN_LIMIT) {
            let problem = format!("`max_output_tokens` must be {MIN_LIMIT} or more.");
            return Err(ApiError::Invalid(problem));
        }
        dialogue::check(request, said(request.body))?;
        let inference = request.inference(request.model()?, Some("instructions"), "input")?;
        Ok(Inference { limit, tool: request.tool("/tools/0/name"), ..inference })
    }

    fn whole(&self, reply: &Reply) -> Value {
        let shortfall = shortfall(reply);
        let mut response = response(reply, shortfall.map_or("completed", |_| "incomplete"));
        response["incomplete_details"] = shortfall.map(|reason| json!({"reason": reason})).into();
        response["output"] =
            reply.parts().map(|part| item(reply, part, &reply.text(part))).collect();
        if reply.has_usage {
            response["usage"] = json!({
                "input_tokens": reply.prompt_tokens,
                "input_tokens_details": {"cached_tokens": reply.cached_tokens},
                "output_tokens": reply.tokens,
                "output_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
                "total_tokens": reply.total_tokens(),
            });
        }
        response
    }

    fn open(&self, writer: &mut EventWriter, reply: &Reply) {
        for name in ["response.created", "response.in_progress"] {
            writer.typed(name, format_args!(r#""response":{}"#, response(reply, "in_progress")));
        }
    }

    fn delta(&self, writer: &mut EventWriter, reply: &Reply, delta: &Delta) {
        let (part, text) = (delta.part, delta.quoted);
        let (number, index) = (reply.number, reply.index_of(part));
        let item =
            |text: &str| members(json!({"output_index": index, "item": item(reply, part, text)}));
        if delta.opens_part {
            writer.typed("response.output_item.added", item(""));
        }
        let name = match part {
            Part::Reasoning => "response.reasoning_text.delta",
            Part::Answer => "response.output_text.delta",
            Part::ToolCall => "response.function_call_arguments.delta",
        };
        let place = format_args!(r#""item_id":"item_{number}_{index}","output_index":{index}"#);
        writer.typed(name, format_args!(r#"{place},"content_index":0,"delta":{text}"#));
        if delta.closes_part {
            writer.typed("response.output_item.done", item(&reply.text(part)));
        }
    }

    fn close(&self, writer: &mut EventWriter, reply: &Reply) {
        let name = shortfall(reply).map_or("response.completed", |_| "response.incomplete");
        writer.typed(name, format_args!(r#""response":{}"#, self.whole(reply)));
    }

    fn fail(&self, writer: &mut EventWriter, error: &ApiError) {
        let error = json!({"code": "server_error", "message": error.to_string(), "param": null});
        writer.typed("error", members(error));
    }
}

fn said(body: &Value) -> impl Iterator<Item = Said<'_>> {
    let is_sealed = |item: &Value| {
        let text = item["content"][0]["text"].as_str();
        text.is_some_and(|text| item["encrypted_content"] == signature(text))
    };
    let earlier = [&Value::Null].into_iter().chain(items(&body["input"]));
    items(&body["input"]).zip(earlier).map(move |(item, before)| match item["type"].as_str() {
        Some("function_call") => Said::Call {
            id: &item["call_id"],
            arguments_are_valid: holds_an_object(&item["arguments"]),
            has_its_reasoning: is_sealed(before),
        },
        Some("function_call_output") => Said::Result { id: &item["call_id"] },
        _ => Said::Text(&item["content"]),
    })
}

fn shortfall(reply: &Reply) -> Option<&'static str> {
    match reply.finish {
        Finish::Stop | Finish::ToolCall => None,
        Finish::Length => Some("max_output_tokens"),
        Finish::Filtered => Some("content_filter"),
    }
}

fn response(reply: &Reply, status: &str) -> Value {
    json!({
        "id": format!("resp_{}", reply.number),
        "object": "response",
        "created_at": reply.created_seconds(),
        "status": status,
        "error": null,
        "model": reply.model,
        "output": [],
        "usage": null,
    })
}

fn item(reply: &Reply, part: Part, text: &str) -> Value {
    let id = format!("item_{}_{}", reply.number, reply.index_of(part));
    match part {
        Part::Reasoning => json!({
            "id": id, "type": "reasoning", "summary": [], "encrypted_content": signature(text),
            "content": [{"type": "reasoning_text", "text": text}],
        }),
        Part::Answer => json!({
            "id": id, "type": "message", "role": "assistant",
            "content": [{"type": "output_text", "text": text, "annotations": []}],
        }),
        Part::ToolCall => json!({
            "id": id, "type": "function_call", "call_id": format!("call_{}", reply.number),
            "name": reply.tool, "arguments": text,
        }),
    }
}

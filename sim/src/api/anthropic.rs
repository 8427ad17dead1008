//! Anthropic Messages.

use std::time::{Duration, SystemTime};

use hyper::StatusCode;
use serde_json::{Value, json};

use super::dialogue::{self, Said, items, signature};
use super::events::members;
use super::interface::retry_after;
use super::request::missing;
use super::{Api, EventWriter, Headers, Inference, RawRequest};
use crate::api_error::ApiError;
use crate::limits::LimitState;
use crate::reply::{Delta, Finish, Part, Reply};

pub struct Anthropic;

impl Api for Anthropic {
    fn read(&self, request: &RawRequest) -> Result<Inference, ApiError> {
        if !request.head.headers.contains_key("anthropic-version") {
            return Err(missing("anthropic-version"));
        }
        dialogue::check(request, items(&request.body["messages"]).flat_map(said))?;
        let limit = request.count("/max_tokens")?.ok_or_else(|| missing("max_tokens"))?;
        let inference = request.inference(request.model()?, Some("system"), "messages")?;
        Ok(Inference { limit: Some(limit), tool: request.tool("/tools/0/name"), ..inference })
    }

    fn whole(&self, reply: &Reply) -> Value {
        let mut message = message(reply, reply.tokens);
        message["content"] =
            reply.parts().map(|part| block(reply, part, &reply.text(part))).collect();
        message["stop_reason"] = stop_reason(reply).into();
        message
    }

    fn open(&self, writer: &mut EventWriter, reply: &Reply) {
        writer.typed("message_start", format_args!(r#""message":{}"#, message(reply, 1)));
        writer.raw(self.keepalive());
    }

    fn delta(&self, writer: &mut EventWriter, reply: &Reply, delta: &Delta) {
        let (index, text) = (reply.index_of(delta.part), delta.quoted);
        if delta.opens_part {
            let start = json!({"index": index, "content_block": block(reply, delta.part, "")});
            writer.typed("content_block_start", members(start));
        }
        let (kind, field) = match delta.part {
            Part::Reasoning => ("thinking_delta", "thinking"),
            Part::Answer => ("text_delta", "text"),
            Part::ToolCall => ("input_json_delta", "partial_json"),
        };
        writer.typed(
            "content_block_delta",
            format_args!(r#""index":{index},"delta":{{"type":"{kind}","{field}":{text}}}"#),
        );
        if delta.closes_part && delta.part == Part::Reasoning {
            let signature = signature(&reply.text(delta.part));
            let delta = json!({"type": "signature_delta", "signature": signature});
            writer.typed("content_block_delta", members(json!({"index": index, "delta": delta})));
        }
        if delta.closes_part {
            writer.typed("content_block_stop", format_args!(r#""index":{index}"#));
        }
    }

    fn close(&self, writer: &mut EventWriter, reply: &Reply) {
        let mut end = json!({"delta": {"stop_reason": stop_reason(reply), "stop_sequence": null}});
        if reply.has_usage {
            end["usage"] = usage(reply, reply.tokens);
        }
        writer.typed("message_delta", members(end));
        writer.raw("event: message_stop\ndata: {\"type\":\"message_stop\"}\n\n");
    }

    fn fail(&self, writer: &mut EventWriter, error: &ApiError) {
        writer.typed("error", format_args!(r#""error":{}"#, self.error(error)["error"]));
    }

    fn keepalive(&self) -> &'static str {
        "event: ping\ndata: {\"type\":\"ping\"}\n\n"
    }

    fn key_header(&self) -> Option<&'static str> {
        Some("x-api-key")
    }

    fn status(&self, error: &ApiError) -> StatusCode {
        match error {
            ApiError::Overloaded => StatusCode::from_u16(529).expect("529 is a valid status"),
            ApiError::QuotaSpent => StatusCode::PAYMENT_REQUIRED,
            _ => error.usual_status(),
        }
    }

    fn error(&self, error: &ApiError) -> Value {
        let kind = match error {
            ApiError::Invalid(_) | ApiError::ContextExceeded { .. } => "invalid_request_error",
            ApiError::Unauthorized => "authentication_error",
            ApiError::UnknownModel(_) => "not_found_error",
            ApiError::RateLimited(_) => "rate_limit_error",
            ApiError::QuotaSpent => "billing_error",
            ApiError::Internal => "api_error",
            ApiError::Overloaded => "overloaded_error",
        };
        json!({"type": "error", "error": {"type": kind, "message": error.to_string()}})
    }

    fn limit_headers(&self, state: LimitState, reset_in: Duration) -> Headers {
        let name = |figure| format!("anthropic-ratelimit-{}-{figure}", state.unit);
        let reset = humantime::format_rfc3339_seconds(SystemTime::now() + reset_in);
        vec![
            (name("limit"), state.limit.to_string()),
            (name("remaining"), state.remaining.to_string()),
            (name("reset"), reset.to_string()),
        ]
    }

    fn retry_headers(&self, wait: Duration) -> Headers {
        vec![retry_after(wait)]
    }

    fn time_header(&self, elapsed: Duration) -> (String, String) {
        ("server-timing".into(), format!("x-originResponse;dur={}", elapsed.as_millis()))
    }
}

fn said(message: &Value) -> Vec<Said<'_>> {
    let (content, first) = (&message["content"], &message["content"][0]);
    let is_signed =
        first["thinking"].as_str().is_some_and(|it| first["signature"] == signature(it));
    let blocks = items(content).filter_map(|block| match block["type"].as_str()? {
        "tool_use" => Some(Said::Call {
            id: &block["id"],
            arguments_are_valid: block["input"].is_object(),
            has_its_reasoning: is_signed,
        }),
        "tool_result" => Some(Said::Result { id: &block["tool_use_id"] }),
        "text" => Some(Said::Text(&block["text"])),
        _ => None,
    });
    blocks.chain(content.is_string().then_some(Said::Text(content))).collect()
}

fn message(reply: &Reply, output_tokens: u64) -> Value {
    let mut message = json!({
        "id": format!("msg_{}", reply.number), "type": "message", "role": "assistant",
        "model": reply.model, "content": [], "stop_reason": null, "stop_sequence": null,
    });
    if reply.has_usage {
        message["usage"] = usage(reply, output_tokens);
    }
    message
}

/// Unlike OpenAI's, this input count leaves out cached tokens.
fn usage(reply: &Reply, output_tokens: u64) -> Value {
    json!({
        "input_tokens": reply.prompt_tokens - reply.cached_tokens,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": reply.cached_tokens,
        "output_tokens": output_tokens,
        "output_tokens_details": {"thinking_tokens": reply.reasoning_tokens.min(output_tokens)},
    })
}

fn block(reply: &Reply, part: Part, text: &str) -> Value {
    match part {
        Part::Reasoning => {
            let signature = if text.is_empty() { String::new() } else { signature(text) };
            json!({"type": "thinking", "thinking": text, "signature": signature})
        }
        Part::Answer => json!({"type": "text", "text": text}),
        Part::ToolCall => json!({
            "type": "tool_use", "id": format!("toolu_{}", reply.number), "name": reply.tool,
            "input": if text.is_empty() { json!({}) } else { reply.tool_arguments() },
        }),
    }
}

fn stop_reason(reply: &Reply) -> &'static str {
    match reply.finish {
        Finish::Stop => "end_turn",
        Finish::Length => "max_tokens",
        Finish::ToolCall => "tool_use",
        Finish::Filtered => "refusal",
    }
}

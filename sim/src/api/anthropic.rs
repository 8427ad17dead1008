//! Anthropic Messages.

use std::time::{Duration, SystemTime};

use hyper::StatusCode;
use serde_json::{Value, json};

use super::call::missing;
use super::wire::members;
use super::{Api, Ask, Call, Headers, Wire, retry_after};
use crate::limits::Allowance;
use crate::refusal::Refusal;
use crate::reply::{Delta, Finish, Part, Reply};

pub struct Anthropic;

impl Api for Anthropic {
    fn read(&self, call: &Call) -> Result<Ask, Refusal> {
        if !call.head.headers.contains_key("anthropic-version") {
            return Err(missing("anthropic-version"));
        }
        let limit = call.count("/max_tokens")?.ok_or_else(|| missing("max_tokens"))?;
        let ask = call.ask(call.model()?, Some("system"), "messages")?;
        Ok(Ask { limit: Some(limit), tool: call.tool("/tools/0/name"), ..ask })
    }

    fn whole(&self, reply: &Reply) -> Value {
        let mut message = message(reply, reply.tokens);
        message["content"] =
            reply.parts().map(|part| block(reply, part, &reply.text(part))).collect();
        message["stop_reason"] = stop_reason(reply).into();
        message
    }

    fn open(&self, wire: &mut Wire, reply: &Reply) {
        wire.typed("message_start", format_args!(r#""message":{}"#, message(reply, 1)));
        wire.raw(self.keepalive());
    }

    fn delta(&self, wire: &mut Wire, reply: &Reply, delta: &Delta) {
        let (index, text) = (reply.index_of(delta.part), delta.quoted);
        if delta.opens_part {
            let start = json!({"index": index, "content_block": block(reply, delta.part, "")});
            wire.typed("content_block_start", members(start));
        }
        let (kind, field) = match delta.part {
            Part::Reasoning => ("thinking_delta", "thinking"),
            Part::Answer => ("text_delta", "text"),
            Part::ToolCall => ("input_json_delta", "partial_json"),
        };
        wire.typed(
            "content_block_delta",
            format_args!(r#""index":{index},"delta":{{"type":"{kind}","{field}":{text}}}"#),
        );
        if delta.closes_part {
            wire.typed("content_block_stop", format_args!(r#""index":{index}"#));
        }
    }

    fn close(&self, wire: &mut Wire, reply: &Reply) {
        let mut end = json!({"delta": {"stop_reason": stop_reason(reply), "stop_sequence": null}});
        if reply.has_usage {
            end["usage"] = usage(reply, reply.tokens);
        }
        wire.typed("message_delta", members(end));
        wire.raw("event: message_stop\ndata: {\"type\":\"message_stop\"}\n\n");
    }

    fn fail(&self, wire: &mut Wire, refusal: &Refusal) {
        wire.typed("error", format_args!(r#""error":{}"#, self.error(refusal)["error"]));
    }

    fn keepalive(&self) -> &'static str {
        "event: ping\ndata: {\"type\":\"ping\"}\n\n"
    }

    fn key_header(&self) -> Option<&'static str> {
        Some("x-api-key")
    }

    fn status(&self, refusal: &Refusal) -> StatusCode {
        match refusal {
            Refusal::Overloaded => StatusCode::from_u16(529).expect("529 is a valid status"),
            Refusal::QuotaSpent => StatusCode::PAYMENT_REQUIRED,
            _ => refusal.usual_status(),
        }
    }

    fn error(&self, refusal: &Refusal) -> Value {
        let kind = match refusal {
            Refusal::Invalid(_) | Refusal::ContextExceeded { .. } => "invalid_request_error",
            Refusal::Unauthorized => "authentication_error",
            Refusal::UnknownModel(_) => "not_found_error",
            Refusal::RateLimited(_) => "rate_limit_error",
            Refusal::QuotaSpent => "billing_error",
            Refusal::Internal => "api_error",
            Refusal::Overloaded => "overloaded_error",
        };
        json!({"type": "error", "error": {"type": kind, "message": refusal.to_string()}})
    }

    fn limit_headers(&self, allowance: Allowance, reset_in: Duration) -> Headers {
        let name = |figure| format!("anthropic-ratelimit-{}-{figure}", allowance.unit);
        let reset = humantime::format_rfc3339_seconds(SystemTime::now() + reset_in);
        vec![
            (name("limit"), allowance.limit.to_string()),
            (name("remaining"), allowance.remaining.to_string()),
            (name("reset"), reset.to_string()),
        ]
    }

    fn retry_headers(&self, wait: Duration) -> Headers {
        vec![retry_after(wait)]
    }

    fn time_header(&self, spent: Duration) -> (String, String) {
        ("server-timing".into(), format!("x-originResponse;dur={}", spent.as_millis()))
    }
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
        Part::Reasoning => json!({"type": "thinking", "thinking": text, "signature": ""}),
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

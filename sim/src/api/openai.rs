//! What OpenAI's APIs have in common.

use std::time::Duration;

use serde_json::{Value, json};

use super::events::{members, merged};
use super::{EventWriter, Inference, RawRequest};
use crate::Timings;
use crate::api_error::ApiError;
use crate::reply::{Finish, Reply};

pub fn error(error: &ApiError) -> Value {
    let (kind, code) = match error {
        ApiError::Invalid(_) => ("invalid_request_error", None),
        ApiError::ContextExceeded { .. } => {
            ("invalid_request_error", Some("context_length_exceeded"))
        }
        ApiError::Unauthorized => ("invalid_request_error", Some("invalid_api_key")),
        ApiError::UnknownModel(_) => ("invalid_request_error", Some("model_not_found")),
        ApiError::RateLimited(_) => ("rate_limit_error", Some("rate_limit_exceeded")),
        ApiError::QuotaSpent => ("insufficient_quota", Some("insufficient_quota")),
        ApiError::Internal | ApiError::Overloaded => ("server_error", None),
    };
    json!({"error": {"message": error.to_string(), "type": kind, "param": null, "code": code}})
}

/// Reads `n` and `stream_options`.
pub fn with_options(request: &RawRequest, inference: Inference) -> Result<Inference, ApiError> {
    let wants_usage =
        !inference.streamed || request.body["stream_options"]["include_usage"] == true;
    Ok(Inference { choices: request.count("/n")?.unwrap_or(1), wants_usage, ..inference })
}

pub fn envelope(reply: &Reply, id_prefix: &str, object: &str) -> Value {
    json!({
        "id": format!("{id_prefix}-{}", reply.number),
        "object": object,
        "created": reply.created_seconds(),
        "model": reply.model,
    })
}

fn finished_choice(reply: &Reply, index: u64, content: &Value) -> Value {
    let reason = match reply.finish {
        Finish::Stop => "stop",
        Finish::Length => "length",
        Finish::ToolCall => "tool_calls",
        Finish::Filtered => "content_filter",
    };
    merged(merged(json!({"index": index}), content.clone()), json!({"finish_reason": reason}))
}

/// A reply that is not streamed, with `content` in each choice.
pub fn whole(reply: &Reply, envelope: Value, content: Value) -> Value {
    let choices = (0..reply.choices).map(|index| finished_choice(reply, index, &content));
    merged(
        merged(envelope, json!({"choices": choices.collect::<Value>()})),
        usage_and_timings(reply),
    )
}

/// Writes a chunk for each choice, with these JSON members in it.
pub fn chunks(writer: &mut EventWriter, reply: &Reply, content: std::fmt::Arguments) {
    for index in 0..reply.choices {
        writer.enveloped(format_args!(
            r#""choices":[{{"index":{index},{content},"finish_reason":null}}]"#
        ));
    }
}

pub fn close(writer: &mut EventWriter, reply: &Reply, no_content: Value) {
    for index in 0..reply.choices {
        writer.enveloped(format_args!(
            r#""choices":[{}]"#,
            finished_choice(reply, index, &no_content)
        ));
    }
    if reply.has_usage {
        writer.enveloped(format_args!(r#""choices":[],{}"#, members(usage_and_timings(reply))));
    }
    writer.event("[DONE]");
}

pub fn fail(writer: &mut EventWriter, cause: &ApiError) {
    writer.event(error(cause));
    writer.event("[DONE]");
}

/// The usage and the server's timings.
fn usage_and_timings(reply: &Reply) -> Value {
    if !reply.has_usage {
        return json!({});
    }
    let usage = json!({"usage": {
        "prompt_tokens": reply.prompt_tokens,
        "completion_tokens": reply.output_tokens(),
        "total_tokens": reply.total_tokens(),
        "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": reply.reasoning_tokens * reply.choices},
    }});
    let ms = |time: Duration| time.as_micros() as f64 / 1000.0;
    let timings = match reply.timings {
        Timings::Vllm => json!({"metrics": {
            "queue_time_ms": ms(reply.times.queue),
            "time_to_first_token_ms": ms(reply.times.prefill),
            "generation_time_ms": ms(reply.times.decode),
        }}),
        Timings::Llamacpp => json!({"timings": {
            "cache_n": reply.cached_tokens,
            "prompt_n": reply.prompt_tokens - reply.cached_tokens,
            "prompt_ms": ms(reply.times.prefill),
            "predicted_n": reply.output_tokens(),
            "predicted_ms": ms(reply.times.decode),
        }}),
        Timings::Header | Timings::None => return usage,
    };
    merged(usage, timings)
}

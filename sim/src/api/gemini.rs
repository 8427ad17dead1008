//! Gemini's generateContent.

use std::time::Duration;

use serde_json::{Value, json};

use super::dialogue::{self, Said, items, signature};
use super::events::{members, merged};
use super::{Api, EventWriter, Framing, Headers, Inference, RawRequest};
use crate::api_error::ApiError;
use crate::limits::LimitState;
use crate::reply::{Delta, Finish, Part, Reply};

pub struct Gemini;

/// The model that a path names, and whether it asks for a stream.
pub fn target(path: &str) -> Option<(&str, bool)> {
    match path.strip_prefix("/v1beta/models/")?.rsplit_once(':')? {
        (model, "generateContent") => Some((model, false)),
        (model, "streamGenerateContent") => Some((model, true)),
        _ => None,
    }
}

impl Api for Gemini {
    fn read(&self, request: &RawRequest) -> Result<Inference, ApiError> {
        let (model, streamed) = target(request.head.uri.path()).unwrap_or_default();
        if streamed && !request.head.uri.query().is_some_and(|query| query.contains("alt=sse")) {
            return Err(ApiError::Invalid("Only SSE streams are served: add ?alt=sse.".into()));
        }
        let parts = items(&request.body["contents"]).flat_map(|content| items(&content["parts"]));
        dialogue::check(request, parts.map(said))?;
        Ok(Inference {
            streamed,
            limit: request.count("/generationConfig/maxOutputTokens")?,
            tool: request.tool("/tools/0/functionDeclarations/0/name"),
            ..request.inference(model, Some("systemInstruction"), "contents")?
        })
    }

    fn whole(&self, reply: &Reply) -> Value {
        merged(envelope(reply), ending(reply, reply.parts().map(|p| part(reply, p)).collect()))
    }

    fn open(&self, writer: &mut EventWriter, reply: &Reply) {
        writer.set_envelope(envelope(reply));
    }

    fn delta(&self, writer: &mut EventWriter, reply: &Reply, delta: &Delta) {
        let mut send = |part: std::fmt::Arguments| {
            writer.enveloped(format_args!(
                r#""candidates":[{{"content":{{"parts":[{part}],"role":"model"}},"index":0}}]"#
            ));
        };
        match delta.part {
            Part::Reasoning => send(format_args!(r#"{{"text":{},"thought":true}}"#, delta.quoted)),
            Part::Answer => send(format_args!(r#"{{"text":{}}}"#, delta.quoted)),
            Part::ToolCall if delta.closes_part => {
                send(format_args!("{}", part(reply, delta.part)))
            }
            Part::ToolCall => {}
        }
    }

    fn close(&self, writer: &mut EventWriter, reply: &Reply) {
        writer.enveloped(members(ending(reply, json!([{"text": ""}]))));
    }

    fn framing(&self) -> Framing {
        Framing::SseWithCrlf
    }

    fn key_header(&self) -> Option<&'static str> {
        Some("x-goog-api-key")
    }

    fn error(&self, error: &ApiError) -> Value {
        let quota = |id: &str| {
            let kind = "type.googleapis.com/google.rpc.QuotaFailure";
            json!({"@type": kind, "violations": [{"quotaId": id}]})
        };
        let (status, details) = match error {
            ApiError::Invalid(_) | ApiError::ContextExceeded { .. } => ("INVALID_ARGUMENT", vec![]),
            ApiError::Unauthorized => ("UNAUTHENTICATED", vec![]),
            ApiError::UnknownModel(_) => ("NOT_FOUND", vec![]),
            ApiError::RateLimited(wait) => {
                let retry = json!({
                    "@type": "type.googleapis.com/google.rpc.RetryInfo",
                    "retryDelay": format!("{}s", wait.as_secs_f64()),
                });
                ("RESOURCE_EXHAUSTED", vec![quota("GenerateRequestsPerMinutePerProject"), retry])
            }
            ApiError::QuotaSpent => {
                ("RESOURCE_EXHAUSTED", vec![quota("GenerateRequestsPerDayPerProject")])
            }
            ApiError::Internal => ("INTERNAL", vec![]),
            ApiError::Overloaded => ("UNAVAILABLE", vec![]),
        };
        let (code, message) = (self.status(error).as_u16(), error.to_string());
        json!({"error": {"code": code, "message": message, "status": status, "details": details}})
    }

    fn limit_headers(&self, _: LimitState, _: Duration) -> Headers {
        Headers::new()
    }

    fn retry_headers(&self, _: Duration) -> Headers {
        Headers::new()
    }

    fn time_header(&self, elapsed: Duration) -> (String, String) {
        ("server-timing".into(), format!("gfet4t7; dur={}", elapsed.as_millis()))
    }
}

fn said(part: &Value) -> Said<'_> {
    let signed = &part["thoughtSignature"];
    match (part.get("functionCall"), part.get("functionResponse")) {
        (Some(call), _) => Said::Call {
            id: &call["name"],
            arguments_are_valid: call["args"].is_object(),
            has_its_reasoning: *signed == signature(&call["args"].to_string()),
        },
        (_, Some(response)) => Said::Result { id: &response["name"] },
        _ => Said::Text(&part["text"]),
    }
}

fn envelope(reply: &Reply) -> Value {
    json!({"modelVersion": reply.model, "responseId": reply.number.to_string()})
}

fn part(reply: &Reply, part: Part) -> Value {
    match part {
        Part::Reasoning => json!({"text": reply.text(part), "thought": true}),
        Part::Answer => json!({"text": reply.text(part)}),
        Part::ToolCall => {
            let call = json!({"name": reply.tool, "args": reply.tool_arguments()});
            json!({"thoughtSignature": signature(&call["args"].to_string()), "functionCall": call})
        }
    }
}

fn ending(reply: &Reply, parts: Value) -> Value {
    let reason = match reply.finish {
        Finish::Stop | Finish::ToolCall => "STOP",
        Finish::Length => "MAX_TOKENS",
        Finish::Filtered => "SAFETY",
    };
    let content = json!({"parts": parts, "role": "model"});
    let mut ending =
        json!({"candidates": [{"content": content, "finishReason": reason, "index": 0}]});
    // Thoughts are counted apart from candidates, and zeros are left out.
    let counts = [
        ("promptTokenCount", reply.prompt_tokens),
        ("cachedContentTokenCount", reply.cached_tokens),
        ("candidatesTokenCount", reply.tokens - reply.reasoning_tokens),
        ("thoughtsTokenCount", reply.reasoning_tokens),
        ("totalTokenCount", reply.total_tokens()),
    ];
    if reply.has_usage {
        ending["usageMetadata"] = counts.into_iter().filter(|(_, count)| *count > 0).collect();
    }
    ending
}

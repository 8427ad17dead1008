//! OpenAI chat completions, and Azure's variant.

use serde_json::{Value, json};

use super::dialogue::{self, Said, holds_an_object, items};
use super::request::missing;
use super::{Api, EventWriter, Inference, RawRequest, openai};
use crate::LimitField;
use crate::api_error::ApiError;
use crate::reply::{Delta, Part, Reply};

const FIELDS: &str = "audio frequency_penalty function_call functions logit_bias logprobs \
    max_completion_tokens max_tokens messages metadata modalities model n parallel_tool_calls \
    prediction presence_penalty prompt_cache_key prompt_cache_retention reasoning_effort \
    response_format safety_identifier seed service_tier stop store stream stream_options \
    temperature tool_choice tools top_logprobs top_p user verbosity web_search_options";
const STREAM_OPTIONS: &str = "include_usage include_obfuscation";

pub struct Chat {
    pub azure: bool,
}

/// The deployment named in an Azure path.
pub fn deployment(path: &str) -> Option<&str> {
    path.strip_prefix("/openai/deployments/")?.strip_suffix("/chat/completions")
}

impl Api for Chat {
    fn read(&self, request: &RawRequest) -> Result<Inference, ApiError> {
        if request.settings.strict {
            check_schema(request.body)?;
        }
        dialogue::check(request, items(&request.body["messages"]).flat_map(said))?;
        let versioned =
            request.head.uri.query().is_some_and(|query| query.contains("api-version="));
        let model = match deployment(request.head.uri.path()) {
            Some(_) if !versioned => return Err(missing("api-version")),
            Some(name) => name,
            None => request.model()?,
        };
        let inference = request.inference(model, None, "messages")?;
        let (limit, tool) = (output_limit(request)?, request.tool("/tools/0/function/name"));
        openai::with_options(request, Inference { limit, tool, ..inference })
    }

    fn whole(&self, reply: &Reply) -> Value {
        let mut message = json!({"role": "assistant", "content": null});
        for part in reply.parts() {
            let text = reply.text(part);
            match part {
                Part::Reasoning => message["reasoning_content"] = text.into(),
                Part::Answer => message["content"] = text.into(),
                Part::ToolCall => message["tool_calls"] = tool_calls(reply, &text),
            }
        }
        let envelope = openai::envelope(reply, "chatcmpl", "chat.completion");
        openai::whole(reply, envelope, json!({"message": message}))
    }

    fn open(&self, writer: &mut EventWriter, reply: &Reply) {
        if self.azure {
            writer.event(json!({
                "id": "", "object": "", "created": 0, "model": "", "choices": [],
                "prompt_filter_results": [{"prompt_index": 0, "content_filter_results": {}}],
            }));
        }
        writer.set_envelope(openai::envelope(reply, "chatcmpl", "chat.completion.chunk"));
        openai::chunks(
            writer,
            reply,
            format_args!(r#""delta":{{"role":"assistant","content":""}}"#),
        );
    }

    fn delta(&self, writer: &mut EventWriter, reply: &Reply, delta: &Delta) {
        let mut send = |field: &str, value: &str| {
            openai::chunks(writer, reply, format_args!(r#""delta":{{"{field}":{value}}}"#));
        };
        match delta.part {
            Part::Reasoning => send("reasoning_content", delta.quoted),
            Part::Answer => send("content", delta.quoted),
            Part::ToolCall => {
                if delta.opens_part {
                    send("tool_calls", &tool_calls(reply, "").to_string());
                }
                let text = delta.quoted;
                send(
                    "tool_calls",
                    &format!(r#"[{{"index":0,"function":{{"arguments":{text}}}}}]"#),
                );
            }
        }
    }

    fn close(&self, writer: &mut EventWriter, reply: &Reply) {
        openai::close(writer, reply, json!({"delta": {}}));
    }

    fn fail(&self, writer: &mut EventWriter, error: &ApiError) {
        openai::fail(writer, error);
    }

    fn key_header(&self) -> Option<&'static str> {
        self.azure.then_some("api-key")
    }
}

fn said(message: &Value) -> Vec<Said<'_>> {
    let calls = items(&message["tool_calls"]).map(|call| Said::Call {
        id: &call["id"],
        arguments_are_valid: holds_an_object(&call["function"]["arguments"]),
        has_its_reasoning: message["reasoning_content"].is_string(),
    });
    match message["role"].as_str() {
        Some("tool") => vec![Said::Result { id: &message["tool_call_id"] }],
        _ if message["tool_calls"].is_array() => calls.collect(),
        _ => vec![Said::Text(&message["content"])],
    }
}

fn tool_calls(reply: &Reply, arguments: &str) -> Value {
    json!([{
        "index": 0,
        "id": format!("call_{}", reply.number),
        "type": "function",
        "function": {"name": reply.tool, "arguments": arguments},
    }])
}

fn output_limit(request: &RawRequest) -> Result<Option<u64>, ApiError> {
    let (old, new) = ("max_tokens", "max_completion_tokens");
    let limit = |field: &str| request.count(&format!("/{field}"));
    let (honoured, other) = match request.settings.limit_field {
        LimitField::Either => return Ok(limit(new)?.or(limit(old)?)),
        LimitField::MaxTokens => (old, new),
        LimitField::MaxCompletionTokens => (new, old),
    };
    if request.settings.reject_other_limit && limit(other)?.is_some() {
        return Err(ApiError::Invalid(format!(
            "Unsupported parameter: '{other}' is not supported with this model. \
             Use '{honoured}' instead."
        )));
    }
    limit(honoured)
}

fn check_schema(body: &Value) -> Result<(), ApiError> {
    for (object, known) in [(body, FIELDS), (&body["stream_options"], STREAM_OPTIONS)] {
        let mut fields = object.as_object().into_iter().flat_map(|object| object.keys());
        if let Some(field) = fields.find(|field| !known.split(' ').any(|name| name == *field)) {
            return Err(ApiError::Invalid(format!(
                "Unrecognized request argument supplied: {field}"
            )));
        }
    }
    if !body["stream_options"].is_null() && body["stream"] != true {
        return Err(ApiError::Invalid("`stream_options` is only allowed with `stream`.".into()));
    }
    Ok(())
}

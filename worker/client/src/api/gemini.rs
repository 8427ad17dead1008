//! Google's Gemini API.

use common::plan::JsonObject;
use common::{Role, Service, Usage};
use http::HeaderName;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use url::Url;

use super::dialect::{BodyFields, Dialect, Format, LimitPath, RouteSettings, count};
use super::urls;
use crate::encode::{Conversation, Json};
use crate::transcript::{TextKind, Transcript};

pub struct Gemini;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Chunk<'a> {
    #[serde(borrow)]
    candidates: Option<Vec<Candidate<'a>>>,
    prompt_feedback: Option<Feedback>,
    usage_metadata: Option<TokenUsage<'a>>,
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Candidate<'a> {
    index: Option<u32>,
    #[serde(borrow)]
    content: Option<Content<'a>>,
    finish_reason: Option<String>,
    grounding_metadata: Option<Value>,
}

#[derive(Deserialize)]
struct Content<'a> {
    #[serde(borrow)]
    parts: Option<Vec<Part<'a>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Part<'a> {
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    thought: Option<bool>,
    function_call: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Feedback {
    block_reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TokenUsage<'a> {
    prompt_token_count: Option<f64>,
    tool_use_prompt_token_count: Option<f64>,
    cached_content_token_count: Option<f64>,
    #[serde(borrow)]
    candidates_token_count: Option<&'a RawValue>,
    thoughts_token_count: Option<f64>,
    prompt_tokens_details: Option<Vec<ModalityCount>>,
    candidates_tokens_details: Option<Vec<ModalityCount>>,
    service_tier: Option<String>,
    /// Vertex AI's name for the tier.
    traffic_type: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ModalityCount {
    modality: Option<String>,
    token_count: Option<f64>,
}

fn tokens_of(modality: &str, counts: &Option<Vec<ModalityCount>>) -> u64 {
    let found = counts.iter().flatten().find(|it| it.modality.as_deref() == Some(modality));
    count(found.and_then(|it| it.token_count))
}

impl Dialect for Gemini {
    fn complete_url(&self, url: &mut Url, settings: RouteSettings) {
        let path = urls::path_of(url);
        let own_model = settings.model.trim_start_matches("models/");
        let (root, model) = match path.rsplit_once("/models/") {
            Some((root, _)) if settings.overrides_model => (root, own_model),
            Some((root, rest)) => (root, rest.rsplit_once(':').map_or(rest, |(model, _)| model)),
            None if path.is_empty() => ("/v1beta", own_model),
            None => (path.trim_end_matches("/models"), own_model),
        };
        let method = if settings.stream { "streamGenerateContent" } else { "generateContent" };
        url.set_path(&format!("{root}/models/{model}:{method}"));

        let others = url.query().into_iter().flat_map(|query| query.split('&'));
        let others = others.filter(|pair| !pair.starts_with("alt="));
        let query =
            others.chain(settings.stream.then_some("alt=sse")).collect::<Vec<_>>().join("&");
        url.set_query(Some(&*query).filter(|query| !query.is_empty()));
    }

    fn key_header(&self, key: &str) -> (HeaderName, String) {
        (HeaderName::from_static("x-goog-api-key"), key.into())
    }

    fn format(&self) -> Option<Box<dyn Format>> {
        Some(Box::new(Self))
    }

    fn read_event(&self, event: &str, transcript: &mut Transcript) -> serde_json::Result<()> {
        let chunk: Chunk = serde_json::from_str(event)?;
        transcript.error(chunk.error);
        for candidate in chunk.candidates.iter().flatten() {
            let index = candidate.index.unwrap_or(0);
            for part in candidate.content.iter().flat_map(|content| &content.parts).flatten() {
                let is_thought = part.thought == Some(true);
                let kind = if is_thought { TextKind::Reasoning } else { TextKind::Answer };
                transcript.text(index, kind, part.text);
                transcript.text(index, TextKind::ToolCall, part.function_call);
            }
            transcript.finish(index, candidate.finish_reason.as_deref());
            let grounding = candidate.grounding_metadata.as_ref();
            if grounding.is_some_and(|grounding| !grounding["webSearchQueries"][0].is_null()) {
                transcript.paid_tool();
            }
        }
        let block_reason = chunk.prompt_feedback.and_then(|feedback| feedback.block_reason);
        transcript.finish(0, block_reason.as_deref());
        if let Some(usage) = chunk.usage_metadata {
            let visible = usage.candidates_token_count;
            let visible_count =
                visible.map(|count| serde_json::from_str(count.get())).transpose()?;
            let reasoning = count(usage.thoughts_token_count);
            let of_tools = count(usage.tool_use_prompt_token_count);
            transcript.usage(Usage {
                input: count(usage.prompt_token_count).saturating_add(of_tools),
                cached: count(usage.cached_content_token_count),
                output: count(visible_count).saturating_add(reasoning),
                reasoning,
                audio_input: tokens_of("AUDIO", &usage.prompt_tokens_details),
                audio_output: tokens_of("AUDIO", &usage.candidates_tokens_details),
                image_output: tokens_of("IMAGE", &usage.candidates_tokens_details),
                ..Usage::default()
            });
            transcript.visible_tokens_are_at(visible);
            let tier = usage.traffic_type.or(usage.service_tier);
            transcript.service(Service::named(tier.as_deref(), None, None));
        }
        Ok(())
    }

    fn read_whole(&self, body: &str, transcript: &mut Transcript) -> serde_json::Result<()> {
        if !body.starts_with('[') {
            return self.read_event(body, transcript);
        }
        // A stream that lost its `alt=sse` on the way is an array of events.
        let events: Vec<&RawValue> = serde_json::from_str(body)?;
        events.iter().try_for_each(|event| self.read_event(event.get(), transcript))
    }
}

impl Format for Gemini {
    fn body_fields(&self) -> BodyFields {
        let limit =
            LimitPath { parent: Some("generationConfig"), ..LimitPath::named("maxOutputTokens") };
        BodyFields { system: Some("systemInstruction"), ..BodyFields::new("contents", Some(limit)) }
    }

    /// The URL says both, so they are removed from a user's own body.
    fn fixed_fields(&self, _: RouteSettings) -> JsonObject {
        JsonObject::from_iter([("model".into(), ().into()), ("stream".into(), ().into())])
    }

    fn write_prompt(&self, json: &mut Json, conversation: Conversation) {
        json.list(conversation.dialogue(), |json, turn| {
            let role = if turn.role == Role::Assistant { "model" } else { "user" };
            json.raw(r#"{"role":"#)
                .string(role)
                .raw(r#","parts":[{"text":"#)
                .string(turn.text)
                .raw("}");
            for image in turn.images {
                json.raw(r#",{"inlineData":{"mimeType":"#).string(image.media_type);
                json.raw(r#","data":"#).base64(image).raw("}}");
            }
            json.raw("]}");
        });
    }

    fn write_system(&self, json: &mut Json, text: &str) {
        json.raw(r#"{"parts":[{"text":"#).string(text).raw("}]}");
    }
}

//! Google's Gemini API.

use common::plan::JsonObject;
use common::{Image, Message, Role, Service, ToolCall, Usage};
use http::HeaderName;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use url::Url;

use super::dialect::{
    BodyFields, Dialect, Format, LimitPath, RouteSettings, count, renamed_function,
};
use super::urls;
use crate::encode::{Conversation, Json};
use crate::transcript::{CallHeader, TextKind, Transcript, string_of};

pub struct Gemini;

/// Google's stand-in for the signature of a call that its model did not make.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";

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
    thought_signature: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct FunctionCall<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    name: Option<&'a RawValue>,
    args: Option<&'a RawValue>,
}

impl Part<'_> {
    fn read_call(&self, choice: u32, transcript: &mut Transcript) -> serde_json::Result<()> {
        let Some(call) = self.function_call else { return Ok(()) };
        let FunctionCall { id, name, args } = serde_json::from_str(call.get())?;
        let header = CallHeader {
            id: string_of(id),
            name: string_of(name),
            signature: string_of(self.thought_signature),
            ..CallHeader::default()
        };
        transcript.turn_to_call(choice, header);
        transcript.tool_call(choice, name, args);
        Ok(())
    }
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
                part.read_call(index, transcript)?;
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
        json.list(conversation.dialogue_with_results_together(), |json, group| {
            let role = if group[0].role == Role::Assistant { "model" } else { "user" };
            json.raw(r#"{"role":"#).string(role).raw(r#","parts":["#);
            group.iter().for_each(|message| write_parts(json, message));
            json.raw("]}");
        });
    }

    fn write_system(&self, json: &mut Json, conversation: Conversation) {
        json.raw(r#"{"parts":[{"text":"#).paragraphs(conversation.system_texts()).raw("}]}");
    }

    fn tools(&self, tools: &[Value]) -> Option<Vec<Value>> {
        // `parameters` takes only a part of JSON Schema.
        let names = [
            ("name", "name"),
            ("description", "description"),
            ("parameters", "parametersJsonSchema"),
        ];
        let (mut functions, mut others) = (Vec::new(), Vec::new());
        for tool in tools {
            match renamed_function(tool, &names) {
                Some(function) => functions.push(function),
                None => others.push(tool.clone()),
            }
        }
        others
            .extend((!functions.is_empty()).then(|| json!({ "functionDeclarations": functions })));
        Some(others)
    }
}

fn write_parts(json: &mut Json, message: &Message) {
    if let Some(call) = message.answered() {
        open_function(json, "functionResponse", call).raw(r#","response":{"output":"#);
        json.text(&message.text).raw("}}}");
    } else if !message.text.is_empty() || (message.calls().is_empty() && message.images.is_empty())
    {
        json.item().raw(r#"{"text":"#).text(&message.text).raw("}");
    }
    for image in &message.images {
        match image {
            Image::Inline { media_type, base64 } => {
                json.item().raw(r#"{"inlineData":{"mimeType":"#).text(media_type);
                json.key("data").text(base64).raw("}}")
            }
            Image::Link(url) => json.item().raw(r#"{"fileData":{"fileUri":"#).text(url).raw("}}"),
        };
    }
    // Of parallel calls, only the first is signed.
    for (place, call) in message.calls().iter().enumerate() {
        open_function(json, "functionCall", call).key("args").encoded(&call.arguments_object);
        json.raw("}");
        if !call.signature.is_empty() {
            json.key("thoughtSignature").text(&call.signature);
        } else if place == 0 {
            json.key("thoughtSignature").string(NO_SIGNATURE);
        }
        json.raw("}");
    }
}

fn open_function<'a>(json: &'a mut Json, part: &str, call: &ToolCall) -> &'a mut Json {
    json.item().raw("{").key(part).raw("{").key("name").text(&call.name);
    if call.has_own_id { json.key("id").text(&call.id) } else { json }
}

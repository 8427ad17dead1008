//! What each API has to provide.

use common::plan::{JsonObject, LimitField};
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName};
use serde_json::Value;
use url::Url;

use crate::encode::{Conversation, Json};
use crate::transcript::Transcript;

/// What a request type decides about its requests' address and fixed fields.
#[derive(Clone, Copy)]
pub struct RouteSettings<'a> {
    pub model: &'a str,
    /// Whether the model is the request type's own, which also replaces one named in the URL.
    pub overrides_model: bool,
    pub stream: bool,
}

/// Where a body holds the output limit.
#[derive(Clone, Copy)]
pub struct LimitPath {
    /// The object that holds it, if that is not the body itself.
    pub parent: Option<&'static str>,
    pub name: &'static str,
}

impl LimitPath {
    pub const fn named(name: &'static str) -> Self {
        Self { parent: None, name }
    }
}

/// The fields of a body that change from one request to the next.
#[derive(Clone, Copy)]
pub struct BodyFields {
    pub prompt: &'static str,
    /// The field for system text, where it is not part of the prompt's.
    pub system: Option<&'static str>,
    pub limit: Option<LimitPath>,
}

impl BodyFields {
    pub const fn new(prompt: &'static str, limit: Option<LimitPath>) -> Self {
        Self { prompt, system: None, limit }
    }
}

/// How the bodies of an API with a known format are written.
pub trait Format: Send + Sync {
    fn body_fields(&self) -> BodyFields;

    /// The model and streaming fields.
    fn fixed_fields(&self, settings: RouteSettings) -> JsonObject {
        JsonObject::from_iter([
            ("model".into(), settings.model.into()),
            ("stream".into(), settings.stream.into()),
        ])
    }

    /// Writes the value of the field [`BodyFields::prompt`].
    fn write_prompt(&self, json: &mut Json, conversation: Conversation);

    /// Writes the value of the field [`BodyFields::system`].
    fn write_system(&self, json: &mut Json, conversation: Conversation) {
        json.paragraphs(conversation.system_texts());
    }

    /// Tools in the form of OpenAI's chat API, in this one's. `None` if it takes no tools.
    fn tools(&self, _: &[Value]) -> Option<Vec<Value>> {
        None
    }
}

pub trait Dialect {
    /// Turns a base URL into the full one, and leaves a full one alone.
    fn complete_url(&self, url: &mut Url, settings: RouteSettings);

    fn key_header(&self, key: &str) -> (HeaderName, String) {
        bearer(key)
    }

    /// One more place for the key, unless the user has that header for something else.
    fn second_key_header(&self, _key: &str, _: &Url) -> Option<(HeaderName, String)> {
        None
    }

    fn add_headers(&self, _: &mut HeaderMap) {}

    /// `None` where the user's template is the format.
    fn format(&self) -> Option<Box<dyn Format>>;

    /// Whether a stream is lines of JSON, not server-sent events.
    fn streams_lines(&self) -> bool {
        false
    }

    /// Whether a stream is complete when its body ends, with no marker.
    fn ends_with_body(&self) -> bool {
        false
    }

    /// Whether [`Self::read_event`] reads this field, which the shortcut for repeats would skip.
    fn reads_field(&self, _name: &str) -> bool {
        false
    }

    /// Reads one event of a stream. What it does may depend on whether generated text is empty,
    /// but not on what the text says: repeated events skip this call.
    fn read_event(&self, event: &str, transcript: &mut Transcript) -> serde_json::Result<()>;

    /// Reads a reply that came in one piece.
    fn read_whole(&self, body: &str, transcript: &mut Transcript) -> serde_json::Result<()> {
        self.read_event(body, transcript)
    }
}

pub fn limit_name(field: LimitField) -> &'static str {
    match field {
        LimitField::MaxTokens => "max_tokens",
        LimitField::MaxCompletionTokens => "max_completion_tokens",
    }
}

/// A function among tools in the form of OpenAI's chat API: those of its fields that are in `names`,
/// each under its new name. `None` for a tool in another form.
pub fn renamed_function(tool: &Value, names: &[(&str, &str)]) -> Option<JsonObject> {
    let function = tool.get("function")?.as_object()?;
    let renamed = |&(old, new): &(&str, &str)| {
        Some((new.to_owned(), function.get(old).filter(|value| !value.is_null())?.clone()))
    };
    Some(names.iter().filter_map(renamed).collect())
}

pub fn bearer(key: &str) -> (HeaderName, String) {
    (AUTHORIZATION, format!("Bearer {key}"))
}

/// A token count. Servers send it as an integer, a float or null, or leave it out.
pub fn count(tokens: Option<f64>) -> u64 {
    tokens.unwrap_or(0.0) as u64
}

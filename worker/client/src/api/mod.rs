//! The APIs: each says where a request goes, what it looks like and what its reply means.

mod anthropic;
mod azure;
mod chat;
mod completions;
mod custom;
mod embeddings;
mod gemini;
mod ollama;
mod openai;
mod responses;
mod urls;

use std::rc::Rc;

use common::plan::{Api, Endpoint, JsonObject, LimitField};
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName};
use url::Url;

pub use self::chat::write_messages;
use crate::body::{Conversation, Json};
use crate::decode::Transcript;

/// What a request type decides about its requests' address and fixed fields.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub model: &'a str,
    /// Whether the model is the request type's own, which also replaces one named in the URL.
    pub overrides_model: bool,
    pub stream: bool,
}

/// Where a body holds the output limit.
#[derive(Clone, Copy)]
pub struct LimitPlace {
    /// The object that holds it, if that is not the body itself.
    pub parent: Option<&'static str>,
    pub name: &'static str,
    /// The lowest limit that the API accepts.
    pub least: u32,
}

impl LimitPlace {
    const fn named(name: &'static str) -> Self {
        Self { parent: None, name, least: 1 }
    }
}

/// The fields of a body that change from one request to the next.
#[derive(Clone, Copy)]
pub struct Shape {
    pub prompt: &'static str,
    /// The field for system text, where it is not part of the prompt's.
    pub system: Option<&'static str>,
    pub limit: Option<LimitPlace>,
    /// Whether the limit may go by either [`LimitField`].
    pub has_limit_choice: bool,
    /// Whether self-hosted servers take `ignore_eos` and `min_tokens` here.
    pub can_force_length: bool,
    pub takes_images: bool,
}

impl Shape {
    const fn new(prompt: &'static str, limit: Option<LimitPlace>) -> Self {
        Self {
            prompt,
            system: None,
            limit,
            has_limit_choice: false,
            can_force_length: false,
            takes_images: true,
        }
    }
}

/// How the bodies of an API with a known format are written.
pub trait Format {
    fn shape(&self) -> Shape;

    /// The model and streaming fields.
    fn fixed_fields(&self, site: Site) -> JsonObject {
        JsonObject::from_iter([
            ("model".into(), site.model.into()),
            ("stream".into(), site.stream.into()),
        ])
    }

    /// Writes the value of the field [`Shape::prompt`].
    fn write_prompt(&self, json: &mut Json, conversation: Conversation);

    /// Writes the value of the field [`Shape::system`].
    fn write_system(&self, json: &mut Json, text: &str) {
        json.string(text);
    }
}

pub trait Dialect {
    /// Turns a base URL into the full one, and leaves a full one alone.
    fn complete_url(&self, url: &mut Url, site: Site);

    fn key_header(&self, key: &str) -> (HeaderName, String) {
        bearer(key)
    }

    fn add_headers(&self, _: &mut HeaderMap) {}

    /// `None` where the user's template is the format.
    fn format(&self) -> Option<Box<dyn Format>>;

    fn can_stream(&self) -> bool {
        true
    }

    /// Whether a stream is lines of JSON, not server-sent events.
    fn streams_lines(&self) -> bool {
        false
    }

    /// Whether a stream is complete when its body ends, with no marker.
    fn ends_with_body(&self) -> bool {
        false
    }

    /// Whether [`Self::read_event`] may look at a field that others leave to vary unread.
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

pub fn dialect(endpoint: &Endpoint, base: &Url) -> Rc<dyn Dialect> {
    match endpoint.api {
        Api::OpenaiChat => Rc::new(chat::Chat { limit_field: endpoint.usual_limit_field(base) }),
        Api::AzureOpenai => {
            Rc::new(azure::Azure(chat::Chat { limit_field: endpoint.usual_limit_field(base) }))
        }
        Api::OpenaiCompletions => Rc::new(completions::Completions),
        Api::OpenaiResponses => Rc::new(responses::Responses),
        Api::OpenaiEmbeddings => Rc::new(embeddings::Embeddings),
        Api::Anthropic => Rc::new(anthropic::Anthropic),
        Api::Gemini => Rc::new(gemini::Gemini),
        Api::Ollama => Rc::new(ollama::Ollama::at(base)),
        Api::Custom => Rc::new(custom::Custom::new(endpoint.custom.clone().unwrap_or_default())),
    }
}

pub fn limit_name(field: LimitField) -> &'static str {
    match field {
        LimitField::MaxTokens => "max_tokens",
        LimitField::MaxCompletionTokens => "max_completion_tokens",
    }
}

fn bearer(key: &str) -> (HeaderName, String) {
    (AUTHORIZATION, format!("Bearer {key}"))
}

/// A token count. Servers send it as an integer, a float or null, or leave it out.
fn count(tokens: Option<f64>) -> u64 {
    tokens.unwrap_or(0.0) as u64
}

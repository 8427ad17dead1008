//! The APIs: each says where a request goes, what it looks like and what its reply means.

mod anthropic;
mod azure;
mod billing;
mod chat;
mod completions;
mod custom;
mod dialect;
mod embeddings;
mod gemini;
mod ollama;
mod openai;
mod responses;
mod urls;

use std::rc::Rc;

use common::plan::{Api, Endpoint};
use url::Url;

pub use self::chat::write_messages;
pub use self::dialect::{BodyFields, Dialect, Format, RouteSettings, limit_name};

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

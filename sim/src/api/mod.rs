//! The APIs, each one module behind one interface.

mod anthropic;
mod app;
mod chat;
mod completions;
mod dialogue;
mod embeddings;
mod events;
mod gemini;
mod interface;
mod ollama;
mod openai;
mod request;
mod responses;

pub use events::{EventWriter, Framing, quoted};
pub use interface::{Api, Headers};
pub use request::{Inference, RawRequest};

/// The API served at `path`.
pub fn at(path: &str) -> Option<&'static dyn Api> {
    Some(match path {
        "/v1/chat/completions" => &chat::Chat { azure: false },
        "/v1/completions" => &completions::Completions,
        "/v1/responses" => &responses::Responses,
        "/v1/embeddings" => &embeddings::Embeddings,
        "/v1/messages" => &anthropic::Anthropic,
        "/api/chat" => &ollama::Ollama::Chat,
        "/api/generate" => &ollama::Ollama::Generate,
        "/app/sse" => &app::App(Some(Framing::Sse)),
        "/app/ndjson" => &app::App(Some(Framing::Lines)),
        "/app/json" => &app::App(None),
        "/openai/v1/chat/completions" => &chat::Chat { azure: true },
        _ if chat::deployment(path).is_some() => &chat::Chat { azure: true },
        _ if gemini::target(path).is_some() => &gemini::Gemini,
        _ => return None,
    })
}

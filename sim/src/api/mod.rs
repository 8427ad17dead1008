//! The APIs, each one module behind one interface.

mod anthropic;
mod app;
mod call;
mod chat;
mod completions;
mod embeddings;
mod gemini;
mod ollama;
mod openai;
mod responses;
mod wire;

use std::time::Duration;

use hyper::StatusCode;
use serde_json::Value;

pub use call::{Ask, Call};
pub use wire::{Framing, Wire, quoted};

use crate::limits::Allowance;
use crate::refusal::Refusal;
use crate::reply::{Delta, Reply};

pub type Headers = Vec<(String, String)>;

/// One API's wording. The defaults are OpenAI's.
pub trait Api: Sync {
    fn read(&self, call: &Call) -> Result<Ask, Refusal>;

    /// The reply when it is not streamed.
    fn whole(&self, reply: &Reply) -> Value;

    /// Writes what a stream has before its first token.
    fn open(&self, _wire: &mut Wire, _reply: &Reply) {}

    fn delta(&self, _wire: &mut Wire, _reply: &Reply, _delta: &Delta) {}

    /// Writes a stream's proper end.
    fn close(&self, _wire: &mut Wire, _reply: &Reply) {}

    /// Writes an error inside a stream.
    fn fail(&self, wire: &mut Wire, refusal: &Refusal) {
        wire.event(self.error(refusal));
    }

    fn framing(&self) -> Framing {
        Framing::Sse
    }

    fn keepalive(&self) -> &'static str {
        ": keep-alive\n\n"
    }

    /// The header that may carry the key in place of `Authorization`.
    fn key_header(&self) -> Option<&'static str> {
        None
    }

    fn names_a_model(&self) -> bool {
        true
    }

    fn status(&self, refusal: &Refusal) -> StatusCode {
        refusal.usual_status()
    }

    fn error(&self, refusal: &Refusal) -> Value {
        openai::error(refusal)
    }

    fn limit_headers(&self, allowance: Allowance, reset_in: Duration) -> Headers {
        let Allowance { unit, limit, remaining } = allowance;
        vec![
            (format!("x-ratelimit-limit-{unit}"), limit.to_string()),
            (format!("x-ratelimit-remaining-{unit}"), remaining.to_string()),
            (format!("x-ratelimit-reset-{unit}"), format!("{}s", reset_in.as_secs_f64())),
        ]
    }

    fn retry_headers(&self, wait: Duration) -> Headers {
        vec![retry_after(wait), ("retry-after-ms".into(), wait.as_millis().to_string())]
    }

    fn time_header(&self, spent: Duration) -> (String, String) {
        ("openai-processing-ms".into(), spent.as_millis().to_string())
    }
}

fn retry_after(wait: Duration) -> (String, String) {
    ("retry-after".into(), wait.as_millis().div_ceil(1000).to_string())
}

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

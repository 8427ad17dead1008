//! What each API must say, and how OpenAI says it.

use std::time::Duration;

use hyper::StatusCode;
use serde_json::Value;

use super::events::{EventWriter, Framing};
use super::openai;
use super::request::{Inference, RawRequest};
use crate::api_error::ApiError;
use crate::limits::LimitState;
use crate::reply::{Delta, Reply};

pub type Headers = Vec<(String, String)>;

/// One API's wording. The defaults are OpenAI's.
pub trait Api: Sync {
    fn read(&self, request: &RawRequest) -> Result<Inference, ApiError>;

    /// The reply when it is not streamed.
    fn whole(&self, reply: &Reply) -> Value;

    /// Writes what a stream has before its first token.
    fn open(&self, _wire: &mut EventWriter, _reply: &Reply) {}

    fn delta(&self, _wire: &mut EventWriter, _reply: &Reply, _delta: &Delta) {}

    /// Writes a stream's proper end.
    fn close(&self, _wire: &mut EventWriter, _reply: &Reply) {}

    /// Writes an error inside a stream.
    fn fail(&self, writer: &mut EventWriter, error: &ApiError) {
        writer.event(self.error(error));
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

    fn status(&self, error: &ApiError) -> StatusCode {
        error.usual_status()
    }

    fn error(&self, error: &ApiError) -> Value {
        openai::error(error)
    }

    fn limit_headers(&self, state: LimitState, reset_in: Duration) -> Headers {
        let LimitState { unit, limit, remaining } = state;
        vec![
            (format!("x-ratelimit-limit-{unit}"), limit.to_string()),
            (format!("x-ratelimit-remaining-{unit}"), remaining.to_string()),
            (format!("x-ratelimit-reset-{unit}"), format!("{}s", reset_in.as_secs_f64())),
        ]
    }

    fn retry_headers(&self, wait: Duration) -> Headers {
        vec![retry_after(wait), ("retry-after-ms".into(), wait.as_millis().to_string())]
    }

    fn time_header(&self, elapsed: Duration) -> (String, String) {
        ("openai-processing-ms".into(), elapsed.as_millis().to_string())
    }
}

pub fn retry_after(wait: Duration) -> (String, String) {
    ("retry-after".into(), wait.as_millis().div_ceil(1000).to_string())
}

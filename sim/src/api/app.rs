//! An application with a format of its own, for trying custom endpoints.

use serde_json::{Value, json};

use super::events::merged;
use super::{Api, EventWriter, Framing, Inference, RawRequest};
use crate::api_error::ApiError;
use crate::reply::{Delta, Part, Reply};

/// How it streams, if it does.
pub struct App(pub Option<Framing>);

impl Api for App {
    fn read(&self, request: &RawRequest) -> Result<Inference, ApiError> {
        let inference = request.inference("app", None, "question")?;
        Ok(Inference { limit: request.count("/limit")?, streamed: self.0.is_some(), ..inference })
    }

    fn whole(&self, reply: &Reply) -> Value {
        merged(json!({"answer": reply.answer()}), ending(reply))
    }

    fn open(&self, writer: &mut EventWriter, _: &Reply) {
        writer.event(json!({"status": "searching"}));
    }

    fn delta(&self, writer: &mut EventWriter, _: &Reply, delta: &Delta) {
        if delta.part == Part::Answer {
            writer.event(format_args!(r#"{{"answer":{}}}"#, delta.quoted));
        }
    }

    fn close(&self, writer: &mut EventWriter, reply: &Reply) {
        writer.event(ending(reply));
    }

    fn framing(&self) -> Framing {
        self.0.unwrap_or(Framing::Lines)
    }

    fn names_a_model(&self) -> bool {
        false
    }

    fn error(&self, error: &ApiError) -> Value {
        json!({"error": error.to_string()})
    }
}

fn ending(reply: &Reply) -> Value {
    let mut ending = json!({"done": true});
    if reply.has_usage {
        ending["usage"] = json!({"input": reply.prompt_tokens, "output": reply.tokens});
    }
    ending
}

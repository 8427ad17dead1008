//! An application with a format of its own, for trying custom endpoints.

use serde_json::{Value, json};

use super::wire::merged;
use super::{Api, Ask, Call, Framing, Wire};
use crate::refusal::Refusal;
use crate::reply::{Delta, Part, Reply};

/// How it streams, if it does.
pub struct App(pub Option<Framing>);

impl Api for App {
    fn read(&self, call: &Call) -> Result<Ask, Refusal> {
        let ask = call.ask("app", None, "question")?;
        Ok(Ask { limit: call.count("/limit")?, streamed: self.0.is_some(), ..ask })
    }

    fn whole(&self, reply: &Reply) -> Value {
        merged(json!({"answer": reply.answer()}), ending(reply))
    }

    fn open(&self, wire: &mut Wire, _: &Reply) {
        wire.event(json!({"status": "searching"}));
    }

    fn delta(&self, wire: &mut Wire, _: &Reply, delta: &Delta) {
        if delta.part == Part::Answer {
            wire.event(format_args!(r#"{{"answer":{}}}"#, delta.quoted));
        }
    }

    fn close(&self, wire: &mut Wire, reply: &Reply) {
        wire.event(ending(reply));
    }

    fn framing(&self) -> Framing {
        self.0.unwrap_or(Framing::Lines)
    }

    fn names_a_model(&self) -> bool {
        false
    }

    fn error(&self, refusal: &Refusal) -> Value {
        json!({"error": refusal.to_string()})
    }
}

fn ending(reply: &Reply) -> Value {
    let mut ending = json!({"done": true});
    if reply.has_usage {
        ending["usage"] = json!({"input": reply.prompt_tokens, "output": reply.tokens});
    }
    ending
}

//! OpenAI's legacy completions.

use serde_json::{Value, json};

use super::{Api, Ask, Call, Wire, openai};
use crate::refusal::Refusal;
use crate::reply::{Delta, Reply};

const DEFAULT_LIMIT: u64 = 16;

pub struct Completions;

impl Api for Completions {
    fn read(&self, call: &Call) -> Result<Ask, Refusal> {
        let ask = call.ask(call.model()?, None, "prompt")?;
        let limit = call.count("/max_tokens")?.or(Some(DEFAULT_LIMIT));
        openai::with_options(call, Ask { limit, templated: false, ..ask })
    }

    fn whole(&self, reply: &Reply) -> Value {
        openai::whole(reply, envelope(reply), json!({"text": reply.answer()}))
    }

    fn open(&self, wire: &mut Wire, reply: &Reply) {
        wire.set_envelope(envelope(reply));
    }

    fn delta(&self, wire: &mut Wire, reply: &Reply, delta: &Delta) {
        openai::chunks(wire, reply, format_args!(r#""text":{}"#, delta.quoted));
    }

    fn close(&self, wire: &mut Wire, reply: &Reply) {
        openai::close(wire, reply, json!({"text": ""}));
    }

    fn fail(&self, wire: &mut Wire, refusal: &Refusal) {
        openai::fail(wire, refusal);
    }
}

fn envelope(reply: &Reply) -> Value {
    openai::envelope(reply, "cmpl", "text_completion")
}

//! OpenAI embeddings, which are never streamed and have no output tokens.

use serde_json::{Value, json};

use super::{Api, Ask, Call};
use crate::refusal::Refusal;
use crate::reply::Reply;

const UNIT_VECTOR: [f64; 4] = [0.5, -0.5, 0.5, -0.5];

pub struct Embeddings;

impl Api for Embeddings {
    fn read(&self, call: &Call) -> Result<Ask, Refusal> {
        let ask = call.ask(call.model()?, None, "input")?;
        // A list of numbers is one input, given as token ids.
        let inputs = call.body["input"].as_array().filter(|_| !call.body["input"][0].is_number());
        let choices = inputs.map_or(1, |inputs| inputs.len() as u64);
        Ok(Ask { limit: Some(0), choices, streamed: false, templated: false, ..ask })
    }

    fn whole(&self, reply: &Reply) -> Value {
        let vector =
            |index| json!({"object": "embedding", "index": index, "embedding": UNIT_VECTOR});
        let data: Value = (0..reply.choices).map(vector).collect();
        let mut whole = json!({"object": "list", "data": data, "model": reply.model});
        if reply.has_usage {
            let tokens = reply.prompt_tokens;
            whole["usage"] = json!({"prompt_tokens": tokens, "total_tokens": tokens});
        }
        whole
    }
}

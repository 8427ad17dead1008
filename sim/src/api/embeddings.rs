//! OpenAI embeddings, which are never streamed and have no output tokens.

use serde_json::{Value, json};

use super::{Api, Inference, RawRequest};
use crate::api_error::ApiError;
use crate::reply::Reply;

const UNIT_VECTOR: [f64; 4] = [0.5, -0.5, 0.5, -0.5];

pub struct Embeddings;

impl Api for Embeddings {
    fn read(&self, request: &RawRequest) -> Result<Inference, ApiError> {
        let inference = request.inference(request.model()?, None, "input")?;
        // A list of numbers is one input, given as token ids.
        let inputs =
            request.body["input"].as_array().filter(|_| !request.body["input"][0].is_number());
        let choices = inputs.map_or(1, |inputs| inputs.len() as u64);
        Ok(Inference { limit: Some(0), choices, streamed: false, templated: false, ..inference })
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

//! OpenAI's legacy completions.

use serde_json::{Value, json};

use super::{Api, EventWriter, Inference, RawRequest, openai};
use crate::api_error::ApiError;
use crate::reply::{Delta, Reply};

const DEFAULT_LIMIT: u64 = 16;

pub struct Completions;

impl Api for Completions {
    fn read(&self, request: &RawRequest) -> Result<Inference, ApiError> {
        let inference = request.inference(request.model()?, None, "prompt")?;
        let limit = request.count("/max_tokens")?.or(Some(DEFAULT_LIMIT));
        openai::with_options(request, Inference { limit, templated: false, ..inference })
    }

    fn whole(&self, reply: &Reply) -> Value {
        openai::whole(reply, envelope(reply), json!({"text": reply.answer()}))
    }

    fn open(&self, writer: &mut EventWriter, reply: &Reply) {
        writer.set_envelope(envelope(reply));
    }

    fn delta(&self, writer: &mut EventWriter, reply: &Reply, delta: &Delta) {
        openai::chunks(writer, reply, format_args!(r#""text":{}"#, delta.quoted));
    }

    fn close(&self, writer: &mut EventWriter, reply: &Reply) {
        openai::close(writer, reply, json!({"text": ""}));
    }

    fn fail(&self, writer: &mut EventWriter, error: &ApiError) {
        openai::fail(writer, error);
    }
}

fn envelope(reply: &Reply) -> Value {
    openai::envelope(reply, "cmpl", "text_completion")
}

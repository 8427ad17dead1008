//! OpenAI's embeddings: no stream and no output tokens.

use common::Usage;
use common::plan::JsonObject;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use url::Url;

use super::dialect::{BodyFields, Dialect, Format, RouteSettings};
use super::openai::TokenUsage;
use super::urls;
use crate::encode::{Conversation, Json};
use crate::transcript::Transcript;

pub struct Embeddings;

#[derive(Deserialize)]
struct Body<'a> {
    data: Option<Vec<Row>>,
    usage: Option<TokenUsage>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Row {
    embedding: Option<IgnoredAny>,
}

impl Dialect for Embeddings {
    fn complete_url(&self, url: &mut Url, _: RouteSettings) {
        urls::complete(url, "/embeddings");
    }

    fn format(&self) -> Option<Box<dyn Format>> {
        Some(Box::new(Self))
    }

    fn read_event(&self, body: &str, transcript: &mut Transcript) -> serde_json::Result<()> {
        let body: Body = serde_json::from_str(body)?;
        transcript.error(body.error);
        if let Some(usage) = body.usage {
            transcript.usage(Usage { input: usage.input(), ..Usage::default() });
        }
        if let Some(rows) = body.data {
            if rows.iter().any(|row| row.embedding.is_some()) {
                transcript.vectors();
            }
            transcript.end();
        }
        Ok(())
    }
}

impl Format for Embeddings {
    fn body_fields(&self) -> BodyFields {
        BodyFields::new("input", None)
    }

    fn fixed_fields(&self, settings: RouteSettings) -> JsonObject {
        JsonObject::from_iter([("model".into(), settings.model.into())])
    }

    fn write_prompt(&self, json: &mut Json, conversation: Conversation) {
        json.paragraphs(conversation.texts());
    }
}

//! OpenAI's legacy completions.

use common::plan::JsonObject;
use url::Url;

use super::dialect::{BodyFields, Dialect, Format, LimitPath, RouteSettings};
use super::{openai, urls};
use crate::encode::{Conversation, Json};
use crate::transcript::Transcript;

pub struct Completions;

impl Dialect for Completions {
    fn complete_url(&self, url: &mut Url, _: RouteSettings) {
        urls::complete(url, "/completions");
    }

    fn format(&self) -> Option<Box<dyn Format>> {
        Some(Box::new(Self))
    }

    fn read_event(&self, event: &str, transcript: &mut Transcript) -> serde_json::Result<()> {
        openai::read_event(event, transcript)
    }

    fn read_whole(&self, body: &str, transcript: &mut Transcript) -> serde_json::Result<()> {
        openai::read_whole(body, transcript)
    }
}

impl Format for Completions {
    fn body_fields(&self) -> BodyFields {
        let limit = LimitPath::named("max_tokens");
        BodyFields::new("prompt", Some(limit))
    }

    fn fixed_fields(&self, settings: RouteSettings) -> JsonObject {
        openai::fixed_fields(settings)
    }

    fn write_prompt(&self, json: &mut Json, conversation: Conversation) {
        json.paragraphs(conversation.texts());
    }
}

//! OpenAI's chat completions.

use common::plan::{JsonObject, LimitField};
use url::Url;

use super::dialect::{BodyFields, Dialect, Format, LimitPath, RouteSettings, limit_name};
use super::{openai, urls};
use crate::encode::{Conversation, Json};
use crate::transcript::Transcript;

#[derive(Clone, Copy)]
pub struct Chat {
    pub limit_field: LimitField,
}

impl Dialect for Chat {
    fn complete_url(&self, url: &mut Url, _: RouteSettings) {
        urls::complete(url, "/chat/completions");
    }

    fn format(&self) -> Option<Box<dyn Format>> {
        Some(Box::new(*self))
    }

    fn read_event(&self, event: &str, transcript: &mut Transcript) -> serde_json::Result<()> {
        openai::read_event(event, transcript)
    }

    fn read_whole(&self, body: &str, transcript: &mut Transcript) -> serde_json::Result<()> {
        openai::read_whole(body, transcript)
    }
}

impl Format for Chat {
    fn body_fields(&self) -> BodyFields {
        let limit = LimitPath::named(limit_name(self.limit_field));
        BodyFields::new("messages", Some(limit))
    }

    fn fixed_fields(&self, settings: RouteSettings) -> JsonObject {
        openai::fixed_fields(settings)
    }

    fn write_prompt(&self, json: &mut Json, conversation: Conversation) {
        write_messages(json, conversation);
    }
}

pub fn write_messages(json: &mut Json, conversation: Conversation) {
    json.messages(conversation.turns(), "text", |json, image| {
        json.raw(r#"{"type":"image_url","image_url":{"url":"#).data_url(image).raw("}}");
    });
}

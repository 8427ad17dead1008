//! OpenAI's legacy completions.

use common::plan::JsonObject;
use url::Url;

use super::{Dialect, Format, LimitPlace, Shape, Site, openai, urls};
use crate::body::{Conversation, Json};
use crate::decode::Transcript;

pub struct Completions;

impl Dialect for Completions {
    fn complete_url(&self, url: &mut Url, _: Site) {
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
    fn shape(&self) -> Shape {
        let limit = LimitPlace::named("max_tokens");
        Shape { can_force_length: true, takes_images: false, ..Shape::new("prompt", Some(limit)) }
    }

    fn fixed_fields(&self, site: Site) -> JsonObject {
        openai::fixed_fields(site)
    }

    fn write_prompt(&self, json: &mut Json, conversation: Conversation) {
        json.string(&conversation.text());
    }
}

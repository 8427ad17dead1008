//! Request bodies, and the most that each can be billed for.

mod conversation;
mod images;
mod json;
mod layout;
mod template;

use std::rc::Rc;

use common::plan::{Endpoint, RequestType, merge, positive_number, reply_count};
use common::{Prompt, TokenBound};

pub use self::conversation::Conversation;
use self::images::ImageCost;
pub use self::json::Json;
use self::layout::Standard;
use self::template::Template;
use crate::Ask;
use crate::api::{Dialect, Site};

/// Room for what surrounds a prompt, so that most bodies are allocated once.
const SPARE_BYTES: usize = 512;

pub struct BodyBuilder {
    system: Option<String>,
    writer: Writer,
}

enum Writer {
    Standard(Box<Standard>),
    Template(Box<Template>),
}

impl BodyBuilder {
    pub fn new(
        dialect: Rc<dyn Dialect>,
        endpoint: &Endpoint,
        request: &RequestType,
        site: Site,
    ) -> Result<Self, String> {
        let extras = [endpoint.body.clone(), request.body.clone()];
        let (writer, takes_images) = match (dialect.format(), &endpoint.custom) {
            (Some(format), _) => {
                let takes_images = format.shape().takes_images;
                let standard = Standard::new(format, site, request.exact_output, extras);
                (Writer::Standard(standard.into()), takes_images)
            }
            (None, Some(custom)) => {
                let template = Template::new(&custom.template, site, extras);
                let takes_images = template.takes_messages();
                (Writer::Template(template.into()), takes_images)
            }
            (None, None) => return Err("api \"custom\" needs a body template".into()),
        };
        if request.images.is_some() && !takes_images {
            let (name, api) = (&request.name, endpoint.api);
            return Err(format!("api \"{api}\" has no place for the images of request {name:?}"));
        }
        Ok(Self { system: request.system.clone(), writer })
    }

    pub fn build(&self, ask: Ask) -> (Vec<u8>, TokenBound) {
        let (json, output) = match ask.prompt {
            Prompt::Messages(messages) => {
                let conversation = Conversation { system: self.system.as_deref(), messages };
                let bytes = conversation.bytes();
                let mut json = Json::with_capacity(bytes + bytes / 16 + SPARE_BYTES);
                let output = match &self.writer {
                    Writer::Standard(standard) => standard.write(&mut json, conversation, ask),
                    Writer::Template(template) => template.write(&mut json, conversation, ask),
                };
                (json, output)
            }
            Prompt::Body(body) => {
                let mut json = Json::with_capacity(SPARE_BYTES);
                let output = match &self.writer {
                    Writer::Standard(standard) => standard.write_own(&mut json, body, ask),
                    Writer::Template(template) => template.write_own(&mut json, body, ask),
                };
                (json, output)
            }
        };
        let input = json.most_input_tokens();
        (json.into_bytes(), TokenBound { input, output })
    }
}

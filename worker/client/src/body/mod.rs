//! Request bodies.

mod ids;
mod layout;
mod template;

use std::rc::Rc;

use common::Prompt;
use common::plan::{Endpoint, RequestType};

use self::layout::Standard;
use self::template::Template;
use crate::api::{Dialect, RouteSettings};
use crate::encode::{Conversation, Json};
use crate::error::ConfigError;
use crate::request::RequestSpec;

/// Room for what surrounds a prompt, so that most bodies are allocated once.
const SPARE_BYTES: usize = 512;

pub struct BodyBuilder {
    system: Option<String>,
    writer: Writer,
    has_ids: bool,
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
        settings: RouteSettings,
    ) -> Result<Self, ConfigError> {
        let capabilities = endpoint.api.capabilities();
        let mut extras = [endpoint.body.clone(), request.body.clone()];
        let mut has_ids = extras.each_mut().map(ids::mark_fields).contains(&true);
        let (writer, takes_images) = match (dialect.format(), &endpoint.custom) {
            (Some(format), _) => {
                let standard =
                    Standard::new(format, capabilities, settings, request.exact_output, extras);
                (Writer::Standard(standard.into()), capabilities.takes_images)
            }
            (None, Some(custom)) => {
                let mut template = custom.template.clone();
                has_ids |= ids::mark(&mut template);
                let template = Template::new(&template, settings, extras);
                let takes_images = template.takes_messages();
                (Writer::Template(template.into()), takes_images)
            }
            (None, None) => return Err(ConfigError::NoTemplate),
        };
        if request.images.is_some() && !takes_images {
            return Err(ConfigError::Images { api: endpoint.api, request: request.name.clone() });
        }
        Ok(Self { system: request.system.clone(), writer, has_ids })
    }

    /// Also gives the most output tokens that the body asks for.
    pub fn build(&self, spec: RequestSpec) -> (Vec<u8>, u64) {
        let (json, output) = match spec.prompt {
            Prompt::Messages(messages) => {
                let conversation = Conversation { system: self.system.as_deref(), messages };
                let bytes = conversation.bytes();
                let mut json = Json::with_capacity(bytes + bytes / 16 + SPARE_BYTES);
                let output = match &self.writer {
                    Writer::Standard(standard) => standard.write(&mut json, conversation, spec),
                    Writer::Template(template) => template.write(&mut json, conversation, spec),
                };
                (json, output)
            }
            Prompt::Body(body) => {
                let mut json = Json::with_capacity(SPARE_BYTES);
                let output = match &self.writer {
                    Writer::Standard(standard) => standard.write_own(&mut json, body, spec),
                    Writer::Template(template) => template.write_own(&mut json, body, spec),
                };
                (json, output)
            }
        };
        let mut body = json.into_bytes();
        if self.has_ids {
            ids::fill(&mut body, spec.ids);
        }
        (body, output)
    }
}

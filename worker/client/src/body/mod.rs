//! Request bodies.

mod ids;
mod layout;
mod template;

use std::rc::Rc;

use common::plan::{Endpoint, RequestType};
use common::{Message, Prompt, Role};

use self::layout::Standard;
use self::template::Template;
use crate::api::{Dialect, RouteSettings};
use crate::encode::{Body, Conversation, Json};
use crate::error::ConfigError;
use crate::request::RequestSpec;

pub struct BodyBuilder {
    system: Option<Message>,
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
        let system = request.system.clone().map(|text| Message::new(Role::System, text));
        Ok(Self { system, writer, has_ids })
    }

    /// Also gives the most output tokens that the body asks for.
    pub fn build(&self, spec: RequestSpec) -> (Body, u64) {
        let conversation =
            Conversation { system: self.system.as_ref(), messages: spec.prompt.messages() };
        let mut json = Json::with_room_for(conversation.texts());
        let output = match (spec.prompt, &self.writer) {
            (Prompt::Messages { extras, .. }, Writer::Standard(standard)) => {
                standard.write(&mut json, conversation, extras.as_deref(), spec)
            }
            (Prompt::Messages { extras, .. }, Writer::Template(template)) => {
                template.write(&mut json, conversation, extras.as_deref(), spec)
            }
            (Prompt::Body(body), Writer::Standard(standard)) => {
                standard.write_own(&mut json, body, spec)
            }
            (Prompt::Body(body), Writer::Template(template)) => {
                template.write_own(&mut json, body, spec)
            }
        };
        if self.has_ids {
            ids::fill(json.outline_mut(), spec.ids);
        }
        (json.into_body(), output)
    }
}

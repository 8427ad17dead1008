//! Bodies of a custom API, from the user's template.

use common::plan::{JsonObject, merge, reply_count};
use common::{Extras, JsonText};
use serde_json::Value;

use crate::api::{self, RouteSettings};
use crate::encode::{Conversation, Json};
use crate::request::RequestSpec;

const PROMPT: &str = "{{prompt}}";
const SYSTEM: &str = "{{system}}";
const MODEL: &str = "{{model}}";
const MESSAGES: &str = "{{messages}}";
const MAX_TOKENS: &str = "{{max_tokens}}";
const STREAM: &str = "{{stream}}";
const TOOLS: &str = "tools";

pub struct Template {
    body: Value,
    extras: [JsonObject; 2],
    model: String,
    stream: bool,
    takes_messages: bool,
    takes_system: bool,
    reply_count: u64,
}

impl Template {
    pub fn new(template: &Value, settings: RouteSettings, extras: [JsonObject; 2]) -> Self {
        let mut body = template.clone();
        if let Value::Object(fields) = &mut body {
            for extra in &extras {
                merge(fields, extra, |value| mentions(value, MAX_TOKENS));
            }
        }
        Self {
            takes_messages: mentions(&body, MESSAGES),
            takes_system: mentions(&body, SYSTEM),
            reply_count: body.as_object().map_or(1, reply_count),
            body,
            extras,
            model: settings.model.into(),
            stream: settings.stream,
        }
    }

    pub fn takes_messages(&self) -> bool {
        self.takes_messages
    }

    /// Returns the most output tokens that the body asks for.
    pub fn write(
        &self,
        json: &mut Json,
        conversation: Conversation,
        extras: Option<&Extras>,
        spec: RequestSpec,
    ) -> u64 {
        let (Some(extras), Value::Object(template)) = (extras, &self.body) else {
            self.render(json, &self.body, conversation, limit(spec));
            return limit(spec).saturating_mul(self.reply_count);
        };
        self.render_fields(json.raw("{"), template, conversation, limit(spec));
        let is_new = |name: &str| !template.contains_key(name);
        for (name, value) in extras.fields.iter().filter(|(name, _)| is_new(name)) {
            json.key(name).value(value);
        }
        let has_place = self.takes_messages && is_new(TOOLS) && !extras.fields.contains_key(TOOLS);
        if has_place && !extras.tools.is_empty() {
            let encode = || Value::from(extras.tools.clone()).to_string().into();
            json.key(TOOLS).encoded(extras.encoded_tools.get_or_init(encode));
        }
        json.raw("}");
        limit(spec).saturating_mul(self.reply_count.max(reply_count(&extras.fields)))
    }

    /// As [`Self::write`], for a user's own body.
    pub fn write_own(&self, json: &mut Json, body: &JsonObject, spec: RequestSpec) -> u64 {
        let mut body = body.clone();
        let fixed = self.fixed_fields(&self.body, limit(spec));
        for patch in self.extras.iter().chain(fixed.as_ref().and_then(Value::as_object)) {
            merge(&mut body, patch, |_| false);
        }
        json.value(&body);
        limit(spec).saturating_mul(reply_count(&body))
    }

    /// The parts of the template that hold the model, the streaming flag and the output limit.
    fn fixed_fields(&self, template: &Value, limit: u64) -> Option<Value> {
        match template {
            Value::String(text) if text == MODEL => Some(self.model.as_str().into()),
            Value::String(text) if text == STREAM => Some(self.stream.into()),
            Value::String(text) if text == MAX_TOKENS => Some(limit.into()),
            Value::Object(fields) => {
                let setting = |(name, value): (&String, _)| {
                    Some((name.clone(), self.fixed_fields(value, limit)?))
                };
                let fields: JsonObject = fields.iter().filter_map(setting).collect();
                (!fields.is_empty()).then_some(fields.into())
            }
            _ => None,
        }
    }

    fn render(&self, json: &mut Json, template: &Value, conversation: Conversation, limit: u64) {
        match template {
            Value::String(text) => match text.as_str() {
                MESSAGES => api::write_messages(json, conversation),
                MAX_TOKENS => _ = json.value(&limit),
                STREAM => _ = json.value(&self.stream),
                text => self.fill(json, text, conversation),
            },
            Value::Array(items) => {
                json.list(items.iter(), |json, item| self.render(json, item, conversation, limit));
            }
            Value::Object(fields) => {
                self.render_fields(json.raw("{"), fields, conversation, limit);
                json.raw("}");
            }
            other => _ = json.value(other),
        }
    }

    fn render_fields(
        &self,
        json: &mut Json,
        fields: &JsonObject,
        conversation: Conversation,
        limit: u64,
    ) {
        for (name, value) in fields {
            self.render(json.key(name), value, conversation, limit);
        }
    }

    /// One pass, so that a placeholder inside a prompt stays as it is.
    fn fill(&self, json: &mut Json, mut rest: &str, conversation: Conversation) {
        let first_in = |text: &str| {
            [PROMPT, SYSTEM, MODEL]
                .into_iter()
                .filter_map(|name| Some((text.find(name)?, name)))
                .min()
        };
        json.raw("\"");
        while let Some((at, name)) = first_in(rest) {
            json.inside(&rest[..at].into());
            match name {
                PROMPT => self.write_prompt(json, conversation),
                SYSTEM => json.inside_paragraphs(conversation.system_texts()),
                _ => json.inside(&JsonText::from(&*self.model)),
            };
            rest = &rest[at + name.len()..];
        }
        json.inside(&rest.into()).raw("\"");
    }

    /// `{{prompt}}` takes every turn that the template has no other placeholder for.
    fn write_prompt<'a>(&self, json: &'a mut Json, conversation: Conversation) -> &'a mut Json {
        if self.takes_messages {
            json.inside_paragraphs(conversation.dialogue_texts().last().into_iter())
        } else if self.takes_system {
            json.inside_paragraphs(conversation.dialogue_texts())
        } else {
            json.inside_paragraphs(conversation.texts())
        }
    }
}

/// Some servers take a limit of zero for none.
fn limit(spec: RequestSpec) -> u64 {
    spec.output_tokens.max(1).into()
}

fn mentions(value: &Value, placeholder: &str) -> bool {
    match value {
        Value::String(text) => text.contains(placeholder),
        Value::Array(items) => items.iter().any(|item| mentions(item, placeholder)),
        Value::Object(fields) => fields.values().any(|field| mentions(field, placeholder)),
        _ => false,
    }
}

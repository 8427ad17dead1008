//! Bodies of a custom API, from the user's template.

use std::borrow::Cow;

use common::plan::{JsonObject, merge, reply_count};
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
    pub fn write(&self, json: &mut Json, conversation: Conversation, spec: RequestSpec) -> u64 {
        self.render(json, &self.body, conversation, limit(spec));
        limit(spec).saturating_mul(self.reply_count)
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
                text => _ = json.string(&self.fill(text, conversation)),
            },
            Value::Array(items) => {
                json.list(items.iter(), |json, item| self.render(json, item, conversation, limit));
            }
            Value::Object(fields) => {
                json.raw("{");
                for (name, value) in fields {
                    self.render(json.key(name), value, conversation, limit);
                }
                json.raw("}");
            }
            other => _ = json.value(other),
        }
    }

    /// One pass, so that a placeholder inside a prompt stays as it is.
    fn fill(&self, mut rest: &str, conversation: Conversation) -> String {
        let mut filled = String::new();
        let first_in = |text: &str| {
            [PROMPT, SYSTEM, MODEL]
                .into_iter()
                .filter_map(|name| Some((text.find(name)?, name)))
                .min()
        };
        while let Some((at, name)) = first_in(rest) {
            filled += &rest[..at];
            filled += &match name {
                PROMPT => self.prompt_text(conversation),
                SYSTEM => conversation.system_text(),
                _ => Cow::Borrowed(self.model.as_str()),
            };
            rest = &rest[at + name.len()..];
        }
        filled + rest
    }

    /// `{{prompt}}` takes every turn that the template has no other placeholder for.
    fn prompt_text<'a>(&self, conversation: Conversation<'a>) -> Cow<'a, str> {
        if self.takes_messages {
            conversation.dialogue().last().map_or("", |turn| turn.text).into()
        } else if self.takes_system {
            conversation.dialogue_text()
        } else {
            conversation.text()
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

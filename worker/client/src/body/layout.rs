//! Bodies of the known APIs: fixed fields serialized once, then the prompt and the output limit.

use common::plan::JsonObject;
use serde_json::Value;

use super::{Conversation, ImageCost, Json, merge, positive_number, reply_count};
use crate::Ask;
use crate::api::{self, Format, Shape, Site};

/// Every name under which some server takes an output limit, and might prefer it to ours.
const LIMIT_NAMES: [&str; 7] = [
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "maxOutputTokens",
    "max_new_tokens",
    "n_predict",
    "num_predict",
];

pub struct Standard {
    format: Box<dyn Format>,
    shape: Shape,
    /// Our fields, then the endpoint's, then the request type's.
    patches: [JsonObject; 3],
    forces_length: bool,
    layout: Layout,
}

/// A body without what changes from one request to the next.
#[derive(Default)]
struct Layout {
    /// An object that is still open.
    head: Json,
    /// Likewise, the object that holds the limit, if the API nests it.
    limit_parent: Json,
    /// A system field among the extra ones, for prompts with no system text.
    system: Option<Value>,
    /// A limit among the extra fields can only lower the one asked for.
    most_tokens: Option<u64>,
    sets_min_tokens: bool,
    reply_count: u64,
}

impl Standard {
    pub fn new(
        format: Box<dyn Format>,
        site: Site,
        exact_output: bool,
        [of_endpoint, of_type]: [JsonObject; 2],
    ) -> Self {
        let shape = format.shape();
        let forces_length = exact_output && shape.can_force_length;
        let mut own = format.fixed_fields(site);
        if forces_length {
            own.insert("ignore_eos".into(), true.into());
        }
        let patches = [own, of_endpoint, of_type].map(|patch| in_camel_case(patch, shape));
        let mut standard =
            Self { format, shape, patches, forces_length, layout: Layout::default() };

        let mut fields = standard.patched(JsonObject::new());
        fields.shift_remove(shape.prompt);
        let system = shape.system.and_then(|name| fields.shift_remove(name));
        standard.layout = Layout { system, ..standard.lay_out(fields) };
        standard
    }

    /// Returns the most output tokens that the body asks for.
    pub fn write(&self, json: &mut Json, conversation: Conversation, ask: Ask) -> u64 {
        json.append(&self.layout.head);
        if let Some(name) = self.shape.system {
            let text = conversation.system_text();
            if !text.is_empty() {
                self.format.write_system(json.key(name), &text);
            } else if let Some(system) = &self.layout.system {
                json.key(name).value(system);
            }
        }
        self.format.write_prompt(json.key(self.shape.prompt), conversation);
        self.close(json, &self.layout, ask)
    }

    /// As [`Self::write`], for a user's own body.
    pub fn write_own(&self, json: &mut Json, body: &JsonObject, ask: Ask) -> u64 {
        let mut body = in_camel_case(body.clone(), self.shape);
        self.take_limits(&mut body);
        let layout = self.lay_out(self.patched(body));
        self.close(json.append(&layout.head), &layout, ask)
    }

    fn patched(&self, mut fields: JsonObject) -> JsonObject {
        for patch in &self.patches {
            merge(&mut fields, patch, |_| false);
        }
        fields
    }

    fn lay_out(&self, mut fields: JsonObject) -> Layout {
        const MIN_TOKENS: &str = "min_tokens";
        let most_tokens = self.take_limits(&mut fields);
        let reply_count = reply_count(&fields);
        let parent = self.limit_parent().and_then(|name| fields.shift_remove(name));
        let has_min_tokens =
            self.patches.iter().chain([&fields]).any(|fields| fields.contains_key(MIN_TOKENS));
        Layout {
            head: open_object(Some(&fields)),
            limit_parent: open_object(parent.as_ref().and_then(Value::as_object)),
            system: None,
            most_tokens,
            sets_min_tokens: self.forces_length && !has_min_tokens,
            reply_count,
        }
    }

    fn limit_parent(&self) -> Option<&'static str> {
        self.shape.limit?.parent
    }

    /// Removes every output limit, and returns the lowest.
    fn take_limits(&self, fields: &mut JsonObject) -> Option<u64> {
        let take = |fields: &mut JsonObject| {
            LIMIT_NAMES
                .iter()
                .filter_map(|&name| positive_number(&fields.shift_remove(name)?))
                .min()
        };
        let parent = self.limit_parent().and_then(|name| fields.get_mut(name)?.as_object_mut());
        let nested = parent.and_then(take);
        nested.into_iter().chain(take(fields)).min()
    }

    /// Writes the output limit and ends the body.
    fn close(&self, json: &mut Json, layout: &Layout, ask: Ask) -> u64 {
        let Some(place) = self.shape.limit else {
            json.raw("}");
            return 0;
        };
        let asked = u64::from(ask.output_tokens);
        let limit = asked.min(layout.most_tokens.unwrap_or(asked)).max(place.least.into());
        let chosen = ask.limit_field.filter(|_| self.shape.has_limit_choice);
        let name = chosen.map_or(place.name, api::limit_name);
        if layout.sets_min_tokens {
            json.key("min_tokens").value(&limit);
        }
        match place.parent {
            Some(parent) => {
                json.key(parent).append(&layout.limit_parent).key(name).value(&limit).raw("}}")
            }
            None => json.key(name).value(&limit).raw("}"),
        };
        limit.saturating_mul(layout.reply_count)
    }
}

/// Gemini also reads `generation_config`, which would be a second place for the limit.
fn in_camel_case(mut fields: JsonObject, shape: Shape) -> JsonObject {
    const PARENT: &str = "generationConfig";
    if shape.limit.is_some_and(|limit| limit.parent == Some(PARENT))
        && let Some(config) = fields.shift_remove("generation_config")
    {
        merge(&mut fields, &JsonObject::from_iter([(PARENT.into(), config)]), |_| false);
    }
    fields
}

fn open_object(fields: Option<&JsonObject>) -> Json {
    let mut json = Json::default();
    json.raw("{").count_images(fields.map(ImageCost::within).unwrap_or_default());
    for (name, value) in fields.into_iter().flatten() {
        json.key(name).value(value);
    }
    json
}

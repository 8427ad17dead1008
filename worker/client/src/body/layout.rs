//! Bodies of the known APIs: fixed fields serialized once, then the prompt and the output limit.

use common::Extras;
use common::plan::{Capabilities, JsonObject, merge, positive_number, reply_count};
use serde_json::Value;

use crate::api::{self, BodyFields, Format, RouteSettings};
use crate::encode::{Conversation, Json};
use crate::request::RequestSpec;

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

const TOOLS: &str = "tools";

pub struct Standard {
    format: Box<dyn Format>,
    body_fields: BodyFields,
    capabilities: Capabilities,
    /// Our fields, then the endpoint's, then the request type's.
    patches: [JsonObject; 3],
    forces_length: bool,
    layout: Layout,
}

/// A body without what changes from one request to the next.
#[derive(Default)]
struct Layout {
    /// The body so far, without its closing brace.
    head: Json,
    /// The object that holds the limit, if the API nests it, also without its closing brace.
    limit_parent: Json,
    /// A system field among the extra ones, for prompts with no system text.
    system: Option<Value>,
    /// A limit among the extra fields can only lower the one asked for.
    max_tokens: Option<u64>,
    sets_min_tokens: bool,
    has_tools: bool,
    reply_count: u64,
}

impl Standard {
    pub fn new(
        format: Box<dyn Format>,
        capabilities: Capabilities,
        settings: RouteSettings,
        exact_output: bool,
        [of_endpoint, of_type]: [JsonObject; 2],
    ) -> Self {
        let body_fields = format.body_fields();
        let forces_length = exact_output && capabilities.can_force_length;
        let mut own = format.fixed_fields(settings);
        if forces_length {
            own.insert("ignore_eos".into(), true.into());
        }
        let patches = [own, of_endpoint, of_type].map(|patch| in_camel_case(patch, body_fields));
        let mut standard = Self {
            format,
            body_fields,
            capabilities,
            patches,
            forces_length,
            layout: Layout::default(),
        };
        standard.layout = standard.around_prompt(JsonObject::new());
        standard
    }

    /// The layout for a conversation that comes with these fields of its own.
    fn around_prompt(&self, own: JsonObject) -> Layout {
        let mut fields = self.patched(own);
        fields.shift_remove(self.body_fields.prompt);
        let system = self.body_fields.system.and_then(|name| fields.shift_remove(name));
        Layout { system, ..self.lay_out(fields) }
    }

    /// Returns the most output tokens that the body asks for.
    pub fn write(
        &self,
        json: &mut Json,
        conversation: Conversation,
        extras: Option<&Extras>,
        spec: RequestSpec,
    ) -> u64 {
        let own_fields = extras.map(|extras| &extras.fields).filter(|fields| !fields.is_empty());
        let own_layout = own_fields.map(|fields| self.around_prompt(self.without_limits(fields)));
        let layout = own_layout.as_ref().unwrap_or(&self.layout);
        json.append(&layout.head);
        if let Some(extras) = extras.filter(|it| !it.tools.is_empty() && !layout.has_tools) {
            let encode = || self.format.tools(&extras.tools).map(|it| Value::from(it).to_string());
            let tools = extras.encoded_tools.get_or_init(|| encode().unwrap_or_default().into());
            if !tools.is_empty() {
                json.key(TOOLS).encoded(tools);
            }
        }
        if let Some(name) = self.body_fields.system {
            if conversation.system_texts().next().is_some() {
                self.format.write_system(json.key(name), conversation);
            } else if let Some(system) = &layout.system {
                json.key(name).value(system);
            }
        }
        self.format.write_prompt(json.key(self.body_fields.prompt), conversation);
        self.close(json, layout, spec)
    }

    /// As [`Self::write`], for a user's own body.
    pub fn write_own(&self, json: &mut Json, body: &JsonObject, spec: RequestSpec) -> u64 {
        let layout = self.lay_out(self.patched(self.without_limits(body)));
        self.close(json.append(&layout.head), &layout, spec)
    }

    fn without_limits(&self, own: &JsonObject) -> JsonObject {
        let mut own = in_camel_case(own.clone(), self.body_fields);
        self.take_limits(&mut own);
        own
    }

    fn patched(&self, mut fields: JsonObject) -> JsonObject {
        for patch in &self.patches {
            merge(&mut fields, patch, |_| false);
        }
        fields
    }

    fn lay_out(&self, mut fields: JsonObject) -> Layout {
        const MIN_TOKENS: &str = "min_tokens";
        let max_tokens = self.take_limits(&mut fields);
        let reply_count = reply_count(&fields);
        let parent = self.limit_parent().and_then(|name| fields.shift_remove(name));
        let has_min_tokens =
            self.patches.iter().chain([&fields]).any(|fields| fields.contains_key(MIN_TOKENS));
        Layout {
            head: open_object(Some(&fields)),
            limit_parent: open_object(parent.as_ref().and_then(Value::as_object)),
            system: None,
            max_tokens,
            sets_min_tokens: self.forces_length && !has_min_tokens,
            has_tools: self.patches.iter().chain([&fields]).any(|it| it.contains_key(TOOLS)),
            reply_count,
        }
    }

    fn limit_parent(&self) -> Option<&'static str> {
        self.body_fields.limit?.parent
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
    fn close(&self, json: &mut Json, layout: &Layout, spec: RequestSpec) -> u64 {
        let Some(path) = self.body_fields.limit else {
            json.raw("}");
            return 0;
        };
        let asked = u64::from(spec.output_tokens);
        let limit = asked
            .min(layout.max_tokens.unwrap_or(asked))
            .max(self.capabilities.min_output_tokens.into());
        let chosen = spec.limit_field.filter(|_| self.capabilities.has_limit_choice);
        let name = chosen.map_or(path.name, api::limit_name);
        if layout.sets_min_tokens {
            json.key("min_tokens").value(&limit);
        }
        match path.parent {
            Some(parent) => {
                json.key(parent).append(&layout.limit_parent).key(name).value(&limit).raw("}}")
            }
            None => json.key(name).value(&limit).raw("}"),
        };
        limit.saturating_mul(layout.reply_count)
    }
}

/// Gemini also reads `generation_config`, which would be a second place for the limit.
fn in_camel_case(mut fields: JsonObject, body_fields: BodyFields) -> JsonObject {
    const PARENT: &str = "generationConfig";
    if body_fields.limit.is_some_and(|limit| limit.parent == Some(PARENT))
        && let Some(config) = fields.shift_remove("generation_config")
    {
        merge(&mut fields, &JsonObject::from_iter([(PARENT.into(), config)]), |_| false);
    }
    fields
}

fn open_object(fields: Option<&JsonObject>) -> Json {
    let mut json = Json::default();
    json.raw("{");
    for (name, value) in fields.into_iter().flatten() {
        json.key(name).value(value);
    }
    json
}

//! Finds what a request asks for that changes its price, in any API's format.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::item::{LineItem, Media, TokenKind};
use crate::{RateName, Service};

type Fields = Map<String, Value>;

/// Prefixes of the tool types that have no fee; most run on the client. Any other type is paid.
const FREE_TOOL_TYPES: [&str; 12] = [
    "apply_patch",
    "bash",
    "computer",
    "custom",
    "function",
    "local_shell",
    "mcp",
    "memory",
    "namespace",
    "text_editor",
    "tool_search",
    "web_fetch",
];
/// Gemini names a tool by its field. These are in lower case, without underscores.
const FREE_TOOL_FIELDS: [&str; 4] =
    ["codeexecution", "computeruse", "functiondeclarations", "urlcontext"];
const SEARCH_SWITCHES: [&str; 4] =
    ["enable_search", "plugins", "search_parameters", "web_search_options"];
/// Lists of other models that may answer, at their own rates.
const FALLBACKS: [&str; 2] = ["fallbacks", "models"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Asked {
    pub service: Service,
    others: BTreeSet<LineItem>,
}

impl Asked {
    pub fn in_body(body: &Fields) -> Self {
        let mut asked = Self::default();
        asked.read_settings(body);
        asked.read_content(body);
        asked
    }

    pub fn add_header(&mut self, name: &str, value: &str) {
        self.service = Service::in_header(name, value).or(self.service);
    }

    pub fn add(&mut self, item: LineItem) {
        self.others.insert(item);
    }

    pub fn items(&self) -> impl Iterator<Item = LineItem> {
        self.service.names().map(LineItem::Service).chain(self.others.iter().copied())
    }

    fn read_settings(&mut self, body: &Fields) {
        let field = |name: &str| body.get(name).unwrap_or(&Value::Null);
        let tier = ["service_tier", "serviceTier"]
            .into_iter()
            .find_map(|name| field(name).as_str().or(field(name)["type"].as_str()));
        let speed = field("speed").as_str().or(field("performanceConfig")["latency"].as_str());
        self.service =
            self.service.or(Service::named(tier, speed, field("inference_geo").as_str()));
        if FALLBACKS.iter().any(|name| !list(field(name)).is_empty()) {
            self.service.other = Some(RateName::new("fallback"));
        }
        if field("prompt_cache_options").is_object() {
            self.read_cache_control(field("prompt_cache_options"));
        }
        let is_on = |value: &Value| match value {
            Value::Array(items) => !items.is_empty(),
            value => !value.is_null() && *value != false && value["mode"] != "off",
        };
        if SEARCH_SWITCHES.iter().any(|name| is_on(field(name)))
            || list(field("tools")).iter().filter_map(Value::as_object).any(is_paid_tool)
        {
            self.add(LineItem::PaidTool);
        }
        for name in ["modalities", "responseModalities", "response_modalities"] {
            for modality in list(field(name)).iter().filter_map(Value::as_str) {
                match modality.to_ascii_lowercase().as_str() {
                    "text" => {}
                    "audio" => self.add(LineItem::Tokens(TokenKind::AudioOutput)),
                    "image" => self.add(LineItem::Tokens(TokenKind::ImageOutput)),
                    other => self.service.other = Some(RateName::new(&format!("{other}_output"))),
                }
            }
        }
        for name in ["extra_body", "generationConfig", "generation_config"] {
            field(name).as_object().into_iter().for_each(|nested| self.read_settings(nested));
        }
    }

    /// Looks for cache markers and media, at any depth.
    fn read_content(&mut self, fields: &Fields) {
        if let Some(media) = media_in(fields) {
            self.add(LineItem::Media(media));
            if media == Media::Audio {
                self.add(LineItem::Tokens(TokenKind::AudioInput));
            }
        }
        for (name, value) in fields {
            match name.as_str() {
                "cache_control" if value["type"] == "ephemeral" => self.read_cache_control(value),
                "cachePoint" if value["type"] == "default" => self.read_cache_control(value),
                _ => self.read_nested(value),
            }
        }
    }

    fn read_nested(&mut self, value: &Value) {
        match value {
            Value::Object(fields) => self.read_content(fields),
            value => list(value).iter().for_each(|item| self.read_nested(item)),
        }
    }

    fn read_cache_control(&mut self, control: &Value) {
        match control["ttl"]
            .as_str()
            .map_or(Ok(TokenKind::CacheWrite), TokenKind::of_cache_lifetime)
        {
            Ok(kind) => self.add(LineItem::Tokens(kind)),
            Err(name) => self.service.other = Some(name),
        }
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn is_paid_tool(tool: &Fields) -> bool {
    match tool.get("type").and_then(Value::as_str) {
        Some(kind) => !FREE_TOOL_TYPES.iter().any(|free| kind.starts_with(free)),
        None if tool.contains_key("name") || tool.contains_key("function") => false,
        None => tool
            .keys()
            .any(|name| !FREE_TOOL_FIELDS.contains(&&*name.replace('_', "").to_ascii_lowercase())),
    }
}

fn media_in(part: &Fields) -> Option<Media> {
    let kind =
        ["mimeType", "mime_type", "type"].iter().find_map(|&name| part.get(name)?.as_str())?;
    match kind.trim_start_matches("input_").split(['/', '_']).next()? {
        "image" if !kind.starts_with("image_generation") => Some(Media::Image),
        "audio" => Some(Media::Audio),
        "video" => Some(Media::Video),
        _ => None,
    }
}

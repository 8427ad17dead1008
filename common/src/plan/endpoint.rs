//! Where requests go, and how they get there.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::JsonObject;
use crate::{Credential, Micros, Price};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Endpoint {
    pub name: String,
    pub api: Api,
    /// Present exactly when `api` is [`Api::Custom`].
    pub custom: Option<CustomApi>,
    pub default_target: Target,
    pub regional_targets: BTreeMap<String, Target>,
    pub headers: BTreeMap<String, String>,
    /// Extra body fields, such as sampling settings.
    pub body: JsonObject,
    /// `None` leaves the choice to the host's name and the probe.
    pub limit_field: Option<LimitField>,
    pub connection: Connection,
    /// The response header that names the backend.
    pub backend_header: Option<String>,
    /// Each replica's Prometheus page.
    pub metrics_urls: Vec<String>,
}

impl Endpoint {
    pub fn target(&self, region: &str) -> &Target {
        self.regional_targets.get(region).unwrap_or(&self.default_target)
    }

    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        std::iter::once(&self.default_target).chain(self.regional_targets.values())
    }
}

/// The part of an endpoint that may differ by region.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Target {
    /// A base URL or the full path, with any credential moved to `credentials`.
    pub url: String,
    pub model: String,
    pub credentials: Vec<Credential>,
    pub price: Option<Price>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Api {
    #[default]
    OpenaiChat,
    OpenaiCompletions,
    OpenaiResponses,
    OpenaiEmbeddings,
    AzureOpenai,
    Anthropic,
    Gemini,
    Ollama,
    Custom,
}

/// The two names that chat servers use for the output limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum LimitField {
    MaxTokens,
    MaxCompletionTokens,
}

/// An application's own API. The `*_pointer` fields are JSON pointers into each event or reply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CustomApi {
    /// The body. Strings in it may hold `{{prompt}}`, `{{system}}` and `{{model}}`, or be exactly
    /// `{{messages}}`, `{{max_tokens}}` or `{{stream}}`.
    pub template: serde_json::Value,
    pub framing: Framing,
    pub text_pointer: String,
    pub input_tokens_pointer: Option<String>,
    pub output_tokens_pointer: Option<String>,
    pub error_pointer: Option<String>,
    /// A value here that is neither null nor false marks the proper end.
    pub done_pointer: Option<String>,
    /// An event that is exactly this marks the proper end. With neither, the body's end does.
    pub done_marker: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Framing {
    #[default]
    Sse,
    Ndjson,
    Json,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Connection {
    pub proxy: Option<String>,
    /// Certificates to trust beside the system's. The text travels, as workers read no files.
    pub ca_pem: Option<String>,
    pub http2: bool,
    /// How long a connection is reused; zero opens one for each request.
    pub lifetime: Option<Micros>,
}

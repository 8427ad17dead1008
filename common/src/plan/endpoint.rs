//! Where requests go, and how they get there.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use url::{Host, Url};

use super::Slo;
use super::{Api, JsonObject};
use crate::id::indexed_by;
use crate::{Credential, EndpointId, Micros, Price, RequestTypeId};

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
    /// The GPUs behind its URL.
    pub gpus: Option<u32>,
    /// The page of each of their nodes' DCGM exporters.
    pub gpu_metrics_urls: Vec<String>,
}

indexed_by!(EndpointId => Endpoint);

impl Endpoint {
    pub fn target(&self, region: &str) -> &Target {
        self.regional_targets.get(region).unwrap_or(&self.default_target)
    }

    pub fn connection(&self, region: &str) -> &Connection {
        self.target(region).connection.as_ref().unwrap_or(&self.connection)
    }

    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        std::iter::once(&self.default_target).chain(self.regional_targets.values())
    }

    pub fn can_stream(&self) -> bool {
        self.api.capabilities().can_stream
            && self.custom.as_ref().is_none_or(|custom| custom.framing != Framing::Json)
    }

    /// OpenAI's reasoning models reject `max_tokens`, and some other servers ignore its successor.
    pub fn usual_limit_field(&self, url: &Url) -> LimitField {
        const DOMAINS: [&str; 5] = [
            "openai.com",
            "openai.azure.com",
            "openai.azure.us",
            "cognitiveservices.azure.com",
            "services.ai.azure.com",
        ];
        let host = url.host_str().unwrap_or_default();
        let is_under = |domain| host.strip_suffix(domain).is_some_and(|rest| rest.ends_with('.'));
        let is_openai = self.api == Api::AzureOpenai || DOMAINS.into_iter().any(is_under);
        let by_host =
            if is_openai { LimitField::MaxCompletionTokens } else { LimitField::MaxTokens };
        self.limit_field.unwrap_or(by_host)
    }

    /// The output-limit field to try when the usual one is rejected or ignored.
    pub fn other_limit_field(&self, region: &str) -> Option<LimitField> {
        if self.limit_field.is_some() || !self.api.capabilities().has_limit_choice {
            return None;
        }
        Some(match self.usual_limit_field(&self.target(region).base_url().ok()?) {
            LimitField::MaxTokens => LimitField::MaxCompletionTokens,
            LimitField::MaxCompletionTokens => LimitField::MaxTokens,
        })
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
    /// A region's own, in place of the endpoint's.
    pub connection: Option<Connection>,
    /// For each request type, if a region has objectives of its own.
    pub slos: Vec<Slo>,
    /// A region's own, on top of the endpoint's.
    pub headers: BTreeMap<String, String>,
    pub price: Option<Price>,
    /// Prices of request types at this target. Each overrides both the type's `price` and the one
    /// above.
    pub type_prices: BTreeMap<RequestTypeId, Price>,
}

#[derive(Debug, thiserror::Error)]
pub enum UrlError {
    #[error("its URL is invalid: {0}")]
    Invalid(#[from] url::ParseError),
    #[error("its URL must start with http:// or https://")]
    Scheme,
}

impl Target {
    /// A host with no scheme gets `https`, unless it looks like a machine on a private network.
    pub fn base_url(&self) -> Result<Url, UrlError> {
        let text = self.url.trim();
        let mut url = if text.contains("://") {
            Url::parse(text)?
        } else {
            let plain = Url::parse(&format!("http://{text}"))?;
            let is_public = matches!(plain.host(), Some(Host::Domain(name)) if name.contains('.'));
            let secure = Url::parse(&format!("https://{text}"))?;
            let is_secure = secure.port().is_none() && (is_public || plain.port().is_some());
            if is_secure { secure } else { plain }
        };
        if !matches!(url.scheme(), "http" | "https") {
            return Err(UrlError::Scheme);
        }
        url.set_fragment(None);
        // These fail only for a URL with no host, which an HTTP one cannot be.
        let _ = (url.set_username(""), url.set_password(None));
        Ok(url)
    }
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
    /// With none, each worker follows its own proxy variables.
    pub proxy: Option<String>,
    /// `proxy = "none"`.
    pub ignores_proxy_variables: bool,
    /// The server's certificate is not checked.
    pub insecure: bool,
    /// The certificate and its key are among the target's credentials.
    pub has_client_certificate: bool,
    /// Certificates to trust beside the system's, as CAs or as they are. The text travels, as workers read no files.
    pub ca_pem: Option<String>,
    pub http2: bool,
    /// How long a connection is reused; zero opens one for each request.
    pub lifetime: Option<Micros>,
}

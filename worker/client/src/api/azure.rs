//! Azure OpenAI: chat completions under other paths and another key header.

use http::HeaderName;
use url::Url;

use super::chat::Chat;
use super::dialect::{Dialect, Format, RouteSettings, bearer};
use super::urls;
use crate::transcript::Transcript;

const DEPLOYMENTS: &str = "/deployments/";
/// For a deployment's URL that names no version. Reasoning models refuse the last stable one.
const API_VERSION: &str = "2025-04-01-preview";

pub struct Azure(pub Chat);

impl Dialect for Azure {
    fn complete_url(&self, url: &mut Url, settings: RouteSettings) {
        let has_version = urls::has_parameter(url, "api-version");
        let path = urls::path_of(url);
        let path = match path.split_once(DEPLOYMENTS) {
            Some((root, rest)) if settings.overrides_model => {
                let operation = rest.find('/').map_or("", |slash| &rest[slash..]);
                format!("{root}{DEPLOYMENTS}{}{operation}", settings.model)
            }
            None if matches!(path, "" | "/openai") && has_version => {
                format!("/openai{DEPLOYMENTS}{}", settings.model)
            }
            None if matches!(path, "" | "/openai") => "/openai/v1".into(),
            _ => path.into(),
        };
        url.set_path(&path);
        if path.contains(DEPLOYMENTS) && !has_version {
            url.query_pairs_mut().append_pair("api-version", API_VERSION);
        }
        self.0.complete_url(url, settings);
    }

    fn key_header(&self, key: &str) -> (HeaderName, String) {
        let is_entra_token = key.starts_with("eyJ") && key.contains('.');
        if is_entra_token { bearer(key) } else { (HeaderName::from_static("api-key"), key.into()) }
    }

    fn format(&self) -> Option<Box<dyn Format>> {
        self.0.format()
    }

    fn read_event(&self, event: &str, transcript: &mut Transcript) -> serde_json::Result<()> {
        self.0.read_event(event, transcript)
    }

    fn read_whole(&self, body: &str, transcript: &mut Transcript) -> serde_json::Result<()> {
        self.0.read_whole(body, transcript)
    }
}

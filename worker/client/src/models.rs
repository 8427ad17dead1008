//! The models that a server lists.

use std::time::Duration;

use common::plan::Api;
use futures_util::StreamExt;
use serde_json::Value;
use url::Url;

use crate::net::{Connector, ResponseHead, TransportError, status_failure};
use crate::route::RequestHead;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BYTES: usize = 16 << 20;
/// As vLLM and SGLang, llama.cpp, OpenRouter, Groq, Mistral, Anthropic and Gemini name it.
const CONTEXT_FIELDS: [&str; 7] = [
    "/max_model_len",
    "/meta/n_ctx",
    "/context_length",
    "/context_window",
    "/max_context_length",
    "/max_input_tokens",
    "/inputTokenLimit",
];

#[derive(Debug, thiserror::Error)]
pub enum ListError {
    #[error("api \"{0}\" has no list of models")]
    NoList(Api),
    #[error("{0}")]
    Failed(String),
}

/// Beside the path that requests go to.
fn list_url(api: Api, mut url: Url) -> Option<Url> {
    let path = url.path().to_owned();
    let (base, list) = match api {
        Api::Custom | Api::AzureOpenai => return None,
        Api::Ollama => (path.rsplit_once('/')?.0, "tags"),
        Api::Gemini => (path.rsplit_once("/models/")?.0, "models"),
        _ => (path.strip_suffix("/chat/completions").or(Some(path.rsplit_once('/')?.0))?, "models"),
    };
    url.set_path(&format!("{base}/{list}"));
    let query: Vec<_> = url.query_pairs().into_owned().filter(|(name, _)| name != "alt").collect();
    url.set_query(None);
    if !query.is_empty() {
        url.query_pairs_mut().extend_pairs(query);
    }
    Some(url)
}

/// The names and messages are the server's own, and have yet to be cleaned.
pub async fn list(
    api: Api,
    connector: &Connector,
    head: RequestHead,
) -> Result<Vec<String>, ListError> {
    let models = entries(api, connector, head).await?;
    // A gateway lists a model once for each of its deployments.
    Ok(std::collections::BTreeSet::from_iter(models.iter().filter_map(name)).into_iter().collect())
}

/// The context that the list states for `model`. A server with one model may take any name for it.
pub async fn context_tokens(
    api: Api,
    connector: &Connector,
    head: RequestHead,
    model: &str,
) -> Option<u32> {
    let models = entries(api, connector, head).await.ok()?;
    let own = models.iter().filter(|it| models.len() == 1 || name(it).as_deref() == Some(model));
    let context = |model: &Value| CONTEXT_FIELDS.iter().find_map(|it| model.pointer(it)?.as_u64());
    own.filter_map(context).filter(|&tokens| tokens > 0).min()?.try_into().ok()
}

fn name(model: &Value) -> Option<String> {
    match model["id"].as_str() {
        Some(id) => Some(id.to_owned()),
        None => Some(model["name"].as_str()?.trim_start_matches("models/").to_owned()),
    }
}

async fn entries(
    api: Api,
    connector: &Connector,
    head: RequestHead,
) -> Result<Vec<Value>, ListError> {
    let url = list_url(api, head.url).ok_or(ListError::NoList(api))?;
    let shown = url[..url::Position::AfterPath].to_owned();
    let unreachable = |error: reqwest::Error| {
        ListError::Failed(TransportError::from(error).before_reply(&shown).message)
    };
    let request = connector.get(url).map_err(unreachable)?.headers(head.headers).timeout(TIMEOUT);
    let response = request.send().await.map_err(unreachable)?;
    let head = ResponseHead::new(&response, None);
    let (mut chunks, mut body) = (response.bytes_stream(), Vec::new());
    while let Some(chunk) = chunks.next().await.filter(|_| body.len() < MAX_BYTES) {
        body.extend(chunk.map_err(unreachable)?);
    }
    if !head.status.is_success() {
        return Err(ListError::Failed(status_failure(&head, &body, &shown).message));
    }
    let json: Value = serde_json::from_slice(&body).unwrap_or_default();
    let models = [&json["data"], &json["models"], &json].into_iter().find_map(Value::as_array);
    models.cloned().ok_or_else(|| ListError::Failed(format!("{shown} is not a list of models")))
}

/// The first few, for a message.
pub fn some_of(models: &[String]) -> String {
    const MAX_SHOWN: usize = 20;
    let shown = models[..models.len().min(MAX_SHOWN)].join(", ");
    match models.len().saturating_sub(MAX_SHOWN) {
        _ if models.is_empty() => "no models".into(),
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

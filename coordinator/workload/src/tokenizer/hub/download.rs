//! One file from the hub.

use std::time::Duration;

use reqwest::header::LOCATION;
use reqwest::{ClientBuilder, Method, Response, StatusCode, Url, redirect};

use crate::tokenizer::error::{LoadError, MAX_BUNDLE_BYTES};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 10;

pub struct Download {
    pub json: Vec<u8>,
    /// What the hub says that the revision stands for.
    pub commit: Option<String>,
}

/// Redirects are followed here, since the commit is a header of the hub's own reply.
pub async fn download(
    client: ClientBuilder,
    first_url: Url,
    token: Option<&str>,
) -> Result<Download, LoadError> {
    // Fails only if a provider is installed already.
    #[expect(deprecated, reason = "ring builds with only a C compiler")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = client.connect_timeout(TIMEOUT).read_timeout(TIMEOUT);
    let client = client.redirect(redirect::Policy::none()).build().map_err(failed)?;
    let ask = |method, url: &Url| {
        let request = client.request(method, url.clone());
        match token.filter(|_| url.origin() == first_url.origin()) {
            Some(token) => request.bearer_auth(token).send(),
            None => request.send(),
        }
    };
    let (mut url, mut commit) = (first_url.clone(), None);
    for _ in 0..=MAX_REDIRECTS {
        let response = ask(Method::GET, &url).await.map_err(failed)?;
        let header = |name| response.headers().get(name)?.to_str().ok();
        commit = commit.or(commit_in(&response));
        let location = header(LOCATION.as_str()).filter(|_| response.status().is_redirection());
        match location.and_then(|location| url.join(location).ok()) {
            Some(next) => url = next,
            None if response.status() == StatusCode::OK => {
                let json = body(response).await?;
                // Some mirrors name the commit only in reply to a HEAD.
                if commit.is_none() {
                    commit = ask(Method::HEAD, &first_url).await.ok().as_ref().and_then(commit_in);
                }
                return Ok(Download { json, commit });
            }
            None => {
                let status = response.status();
                let advice = advice(status, header("x-error-code"), token.is_some());
                return Err(LoadError::Status { status, advice });
            }
        }
    }
    Err(LoadError::Download("too many redirects".into()))
}

fn commit_in(response: &Response) -> Option<String> {
    Some(response.headers().get("x-repo-commit")?.to_str().ok()?.into())
}

fn advice(status: StatusCode, code: Option<&str>, has_token: bool) -> &'static str {
    match (status.as_u16(), code) {
        (_, Some("RevisionNotFound")) => "the model has no such revision",
        (401 | 403, _) if has_token => "check the name, and that your token may read this model",
        (401 | 403, _) => {
            "check the name; if the model is gated or private, run `hf auth login` or set HF_TOKEN"
        }
        (404, _) => "check the name, and that the model has a tokenizer.json",
        _ => "try again, or name a tokenizer.json on disk",
    }
}

async fn body(mut response: Response) -> Result<Vec<u8>, LoadError> {
    let mut json = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        json.extend_from_slice(&chunk);
        if json.len() >= MAX_BUNDLE_BYTES {
            return Err(LoadError::TooLarge);
        }
    }
    Ok(json)
}

fn failed(error: reqwest::Error) -> LoadError {
    let error = error.without_url();
    let mut cause: &dyn std::error::Error = &error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    LoadError::Download(cause.to_string())
}

//! One file from the hub.

use std::io::Write;
use std::time::Duration;

use reqwest::header::LOCATION;
use reqwest::{ClientBuilder, Method, Response, StatusCode, Url, redirect};

use super::error::HubError;
use super::repo::{Kind, Repo};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 10;

pub struct Download<'a> {
    pub repo: Repo<'a>,
    pub url: Url,
    /// It goes only to the origin of `url`.
    pub token: Option<String>,
    /// The advice after a 404.
    pub if_missing: String,
    pub max_bytes: u64,
}

impl Download<'_> {
    /// Returns the commit that the hub says the revision stands for. Redirects are followed here,
    /// since that is a header of the hub's own reply.
    pub async fn to(
        &self,
        sink: &mut (dyn Write + Send),
        client: ClientBuilder,
    ) -> Result<Option<String>, HubError> {
        // Fails only if a provider is installed already.
        #[expect(deprecated, reason = "ring builds with only a C compiler")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = client.connect_timeout(TIMEOUT).read_timeout(TIMEOUT);
        let client = client.redirect(redirect::Policy::none()).build().map_err(failed)?;
        let ask = |method, url: &Url| {
            let request = client.request(method, url.clone());
            match self.token.as_ref().filter(|_| url.origin() == self.url.origin()) {
                Some(token) => request.bearer_auth(token).send(),
                None => request.send(),
            }
        };
        let (mut url, mut commit) = (self.url.clone(), None);
        for _ in 0..=MAX_REDIRECTS {
            let response = ask(Method::GET, &url).await.map_err(failed)?;
            let header = |name| response.headers().get(name)?.to_str().ok();
            commit = commit.or(commit_in(&response));
            let location = header(LOCATION.as_str()).filter(|_| response.status().is_redirection());
            match location.and_then(|location| url.join(location).ok()) {
                Some(next) => url = next,
                None if response.status() == StatusCode::OK => {
                    self.save(response, sink).await?;
                    // Some mirrors name the commit only in reply to a HEAD.
                    if commit.is_none() && self.repo.kind == Kind::Model {
                        let head = ask(Method::HEAD, &self.url).await;
                        commit = head.ok().as_ref().and_then(commit_in);
                    }
                    return Ok(commit);
                }
                None => {
                    let status = response.status();
                    let advice = self.advice(status, header("x-error-code"));
                    return Err(HubError::Status { status, advice });
                }
            }
        }
        Err(HubError::Download("too many redirects".into()))
    }

    fn advice(&self, status: StatusCode, code: Option<&str>) -> String {
        let noun = self.repo.noun();
        match (status.as_u16(), code) {
            (_, Some("RevisionNotFound")) => format!("the {noun} has no such revision"),
            (401 | 403, _) if self.token.is_some() => {
                format!("check the name, and that your token may read this {noun}")
            }
            (401 | 403, _) => format!(
                "check the name; if the {noun} is gated or private, run `hf auth login` or set \
                 HF_TOKEN"
            ),
            (404, _) => self.if_missing.clone(),
            _ => "try again, or name a file on disk".into(),
        }
    }

    async fn save(
        &self,
        mut response: Response,
        sink: &mut (dyn Write + Send),
    ) -> Result<(), HubError> {
        let mut room = self.max_bytes;
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            let left = room.checked_sub(chunk.len() as u64);
            room = left.ok_or(HubError::TooLarge(self.max_bytes))?;
            sink.write_all(&chunk)?;
        }
        Ok(())
    }
}

fn commit_in(response: &Response) -> Option<String> {
    Some(response.headers().get("x-repo-commit")?.to_str().ok()?.into())
}

fn failed(error: reqwest::Error) -> HubError {
    let error = error.without_url();
    let mut cause: &dyn std::error::Error = &error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    HubError::Download(cause.to_string())
}

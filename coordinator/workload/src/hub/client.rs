//! Where the hub is, who we are to it, and where its files are kept.

use std::io::Write;
use std::path::PathBuf;
use std::{env, fs, thread};

use reqwest::{ClientBuilder, Url};

use super::download::Download;
use super::error::HubError;
use super::repo::Repo;

pub struct Hub<'a> {
    pub(super) environment: &'a (dyn Fn(&str) -> Option<String> + Sync),
    pub(super) home: Option<PathBuf>,
    pub(super) client: fn() -> ClientBuilder,
}

impl Hub<'_> {
    pub fn from_environment() -> Self {
        // The default client follows the proxy variables.
        Self {
            environment: &|name| env::var(name).ok(),
            home: env::home_dir(),
            client: ClientBuilder::new,
        }
    }

    /// The cache that Hugging Face's tools share.
    pub fn shared_cache(&self) -> Option<PathBuf> {
        let named = self.path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]);
        named.or_else(|| Some(self.hf_home()?.join("hub")))
    }

    /// For what cannot go into the shared cache.
    pub fn own_cache(&self) -> Option<PathBuf> {
        Some(self.cache_home()?.join("tokenstorm"))
    }

    /// Writes one of a repository's files to `sink`, and returns its commit if the hub names it.
    pub fn download_file(
        &self,
        repo: Repo,
        file: &str,
        max_bytes: u64,
        sink: &mut (dyn Write + Send),
    ) -> Result<Option<String>, HubError> {
        let missing = format!("check the name, and that the {} has a {file}", repo.noun());
        self.download(repo, self.url(&repo.file_url(file))?, missing, max_bytes, sink)
    }

    /// A dataset's commit, files and card, as JSON.
    pub(super) fn describe(&self, repo: Repo, max_bytes: u64) -> Result<Vec<u8>, HubError> {
        let path = ["api", "datasets"].into_iter().chain(repo.name.split('/'));
        let mut url = self.url(&Vec::from_iter(path.chain(["revision", repo.revision])))?;
        url.set_query(Some("blobs=true"));
        let mut json = Vec::new();
        self.download(repo, url, "check the name".into(), max_bytes, &mut json)?;
        Ok(json)
    }

    fn url(&self, segments: &[&str]) -> Result<Url, HubError> {
        if self.is_on(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]) {
            return Err(HubError::Offline);
        }
        let hub = self.variable(&["HF_ENDPOINT"]).unwrap_or("https://huggingface.co".into());
        let url = Url::parse(&hub).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or(HubError::MalformedEndpoint)?;
        let path = url.path_segments_mut().map_err(|()| HubError::MalformedEndpoint);
        path?.pop_if_empty().extend(segments);
        Ok(url)
    }

    fn download(
        &self,
        repo: Repo,
        url: Url,
        if_missing: String,
        max_bytes: u64,
        sink: &mut (dyn Write + Send),
    ) -> Result<Option<String>, HubError> {
        let download = Download { repo, url, token: self.token(), if_missing, max_bytes };
        // On a thread of its own, as the caller may be inside a runtime already.
        let run = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(download.to(sink, (self.client)()))
        };
        thread::scope(|scope| scope.spawn(run).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn token(&self) -> Option<String> {
        if self.is_on(&["HF_HUB_DISABLE_IMPLICIT_TOKEN"]) {
            return None;
        }
        self.variable(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]).or_else(|| {
            let path =
                self.path(&["HF_TOKEN_PATH"]).or_else(|| Some(self.hf_home()?.join("token")));
            not_blank(fs::read_to_string(path?).ok()?)
        })
    }

    fn hf_home(&self) -> Option<PathBuf> {
        self.path(&["HF_HOME"]).or_else(|| Some(self.cache_home()?.join("huggingface")))
    }

    fn cache_home(&self) -> Option<PathBuf> {
        self.path(&["XDG_CACHE_HOME"]).or_else(|| Some(self.home.as_ref()?.join(".cache")))
    }

    /// The first of these that is set.
    fn variable(&self, names: &[&str]) -> Option<String> {
        names.iter().find_map(|name| not_blank((self.environment)(name)?))
    }

    fn path(&self, names: &[&str]) -> Option<PathBuf> {
        let path = self.variable(names)?;
        let in_home = path.strip_prefix("~/").and_then(|rest| Some(self.home.as_ref()?.join(rest)));
        in_home.or(Some(path.into()))
    }

    fn is_on(&self, names: &[&str]) -> bool {
        let value = self.variable(names).unwrap_or_default();
        ["1", "on", "yes", "true"].iter().any(|word| value.eq_ignore_ascii_case(word))
    }
}

fn not_blank(text: String) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

//! Gets a model's `tokenizer.json` from Hugging Face, with the login, cache and variables that its
//! own tools use.

mod cache;
mod download;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::{env, fs, thread};

use common::HubModel;
use reqwest::{ClientBuilder, Url};
use text::Tokenizer;

use self::cache::Cache;
use self::download::{Download, download};
use super::error::LoadError;

pub fn tokenizer_json(model: &str) -> Result<Vec<u8>, LoadError> {
    // The default client follows the proxy variables.
    Hub {
        environment: &|name| env::var(name).ok(),
        home: env::home_dir(),
        client: ClientBuilder::new,
    }
    .tokenizer_json(model)
}

struct Hub<'a> {
    environment: &'a (dyn Fn(&str) -> Option<String> + Sync),
    home: Option<PathBuf>,
    client: fn() -> ClientBuilder,
}

impl Hub<'_> {
    /// A cached file wins without a look at the hub, so that a resumed run counts as it did.
    fn tokenizer_json(&self, model: &str) -> Result<Vec<u8>, LoadError> {
        let model = HubModel::parse(model).ok_or(LoadError::MalformedName)?;
        let shared = self.path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]);
        let shared = shared.or_else(|| Some(self.hf_home()?.join("hub")));
        let own = self.cache_home().map(|home| home.join("tokenstorm/tokenizers"));
        let cache = Cache::new(model, shared, own);
        if let Some(json) = cache.read() {
            return Ok(json);
        }
        if self.is_on(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]) {
            return Err(LoadError::Offline);
        }
        let Download { json, commit } = self.download(model)?;
        // A proxy's error page must not be cached.
        Tokenizer::load(&json)?;
        cache.write(&json, commit.as_deref());
        Ok(json)
    }

    fn download(&self, HubModel { name, revision }: HubModel) -> Result<Download, LoadError> {
        let hub = self.variable(&["HF_ENDPOINT"]).unwrap_or("https://huggingface.co".into());
        let (hub, revision) = (hub.trim_end_matches('/'), revision.replace('/', "%2F"));
        let url = Url::parse(&format!("{hub}/{name}/resolve/{revision}/tokenizer.json"));
        let url = url.ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or(LoadError::MalformedEndpoint)?;
        // On a thread of its own, as the caller may be inside a runtime already.
        let run = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(download((self.client)(), url, self.token().as_deref()))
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

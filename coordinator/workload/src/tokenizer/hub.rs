//! Downloads a model's `tokenizer.json` from Hugging Face, once.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io, thread};

use reqwest::{ClientBuilder, StatusCode};
use text::Tokenizer;

use super::error::{LoadError, MAX_BUNDLE_BYTES};

const TIMEOUT: Duration = Duration::from_secs(30);

pub fn tokenizer_json(model: &str) -> Result<Vec<u8>, LoadError> {
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let cache_home = variable("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")));
    let hub = Hub {
        url: variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()),
        client: ClientBuilder::new,
        token: variable("HF_TOKEN"),
        cache: cache_home.map(|home| home.join("tokenstorm/tokenizers")),
    };
    hub.tokenizer_json(model)
}

struct Hub {
    url: String,
    client: fn() -> ClientBuilder,
    token: Option<String>,
    cache: Option<PathBuf>,
}

impl Hub {
    fn tokenizer_json(&self, model: &str) -> Result<Vec<u8>, LoadError> {
        let is_name = |part: &str| {
            part.starts_with(|letter: char| letter.is_ascii_alphanumeric())
                && part
                    .chars()
                    .all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
        };
        if !model.splitn(2, '/').all(is_name) {
            return Err(LoadError::MalformedName);
        }
        let cached = self.cache.as_ref().map(|cache| cache.join(model).join("tokenizer.json"));
        if let Some(json) = cached.as_ref().and_then(|path| fs::read(path).ok()) {
            return Ok(json);
        }
        // On a thread of its own, as the caller may be inside a runtime already.
        let download = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime?.block_on(self.download(model))
        };
        let json = thread::scope(|scope| scope.spawn(download).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        // A proxy's error page must not be cached.
        Tokenizer::load(&json)?;
        if let Some(path) = cached {
            // A cache that cannot be written only costs another download.
            let _ = store(&path, &json);
        }
        Ok(json)
    }

    async fn download(&self, model: &str) -> Result<Vec<u8>, LoadError> {
        // Fails only if a provider is installed already.
        #[expect(deprecated, reason = "ring builds with only a C compiler")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = (self.client)().connect_timeout(TIMEOUT).read_timeout(TIMEOUT);
        let url = format!("{}/{model}/resolve/main/tokenizer.json", self.url.trim_end_matches('/'));
        let mut request = client.build().map_err(failed)?.get(url);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.trim());
        }
        let mut response = request.send().await.map_err(failed)?;
        let advice = match response.status() {
            StatusCode::OK => None,
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                Some("check the name, and set HF_TOKEN if the model is gated or private")
            }
            StatusCode::NOT_FOUND => {
                Some("check the name, and that the model has a tokenizer.json")
            }
            _ => Some("try again, or name a tokenizer.json on disk"),
        };
        if let Some(advice) = advice {
            return Err(LoadError::Status { status: response.status(), advice });
        }
        let mut json = Vec::new();
        while json.len() < MAX_BUNDLE_BYTES
            && let Some(chunk) = response.chunk().await.map_err(failed)?
        {
            json.extend_from_slice(&chunk);
        }
        Ok(json)
    }
}

fn failed(error: reqwest::Error) -> LoadError {
    let error = error.without_url();
    let mut cause: &dyn std::error::Error = &error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    LoadError::Download(cause.to_string())
}

fn store(path: &Path, json: &[u8]) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    fs::create_dir_all(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(json)?;
    file.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::net::TcpListener;

    use super::*;

    const JSON: &str = r#"{"version": "1.0", "added_tokens": [],
        "model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}}"#;

    #[test]
    fn only_a_real_tokenizer_is_cached_and_then_the_hub_is_not_needed() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let cache = tempfile::tempdir().unwrap();
        let hub = Hub {
            url: format!("http://{}/", listener.local_addr().unwrap()),
            client: || ClientBuilder::new().no_proxy(),
            token: Some("secret".into()),
            cache: Some(cache.path().into()),
        };
        let server = thread::spawn(move || {
            [(401, ""), (200, "<html>"), (200, JSON)].map(|(status, body)| {
                let (mut stream, _) = listener.accept().unwrap();
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                write!(stream, "HTTP/1.1 {status} \r\nconnection: close\r\n\r\n{body}").unwrap();
                head
            })
        });
        assert!(hub.tokenizer_json("a/b").unwrap_err().to_string().contains("set HF_TOKEN"));
        assert!(hub.tokenizer_json("a/b").unwrap_err().to_string().contains("not a usable"));
        assert_eq!(hub.tokenizer_json("a/b").unwrap(), JSON.as_bytes());
        let [.., head] = server.join().unwrap();
        assert_eq!(head[0], "GET /a/b/resolve/main/tokenizer.json HTTP/1.1");
        assert!(head.contains(&"authorization: Bearer secret".into()));
        assert_eq!(hub.tokenizer_json("a/b").unwrap(), JSON.as_bytes());
    }
}

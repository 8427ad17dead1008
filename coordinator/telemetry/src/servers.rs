//! Polls the pages that inference servers publish for Prometheus.

use std::sync::Arc;
use std::time::Duration;

use common::plan::{Endpoint, Plan};
use common::{EndpointId, Micros, ServerSample};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;

use crate::connect::{http_builder, root_cause};
use crate::gauges::Gauges;

const SCRAPE_EVERY: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_PAGE_BYTES: usize = 8 << 20;

/// Polls every endpoint's `metrics_urls` until it is dropped. The caller stamps each sample's `at`.
pub async fn scrape_servers(plan: Arc<Plan>, on_sample: impl Fn(ServerSample) + Send + 'static) {
    let (sender, mut samples) = mpsc::channel(64);
    let mut pollers = JoinSet::new();
    for (endpoint, settings) in EndpointId::zip(&plan.endpoints) {
        if settings.metrics_urls.is_empty() {
            continue;
        }
        let client = match client_for(settings) {
            Ok(client) => client,
            Err(error) => {
                tracing::warn!(
                    "cannot read the metrics of {}: {}",
                    settings.name,
                    root_cause(&error)
                );
                continue;
            }
        };
        for (replica, url) in (0..).zip(&settings.metrics_urls) {
            let title = format!("metrics page {} of {}", replica + 1, settings.name);
            let page = Page { client: client.clone(), url: url.clone(), title, endpoint, replica };
            pollers.spawn(page.poll(sender.clone()));
        }
    }
    // `sender` is still held, so this never ends.
    while let Some(sample) = samples.recv().await {
        on_sample(sample);
    }
}

fn client_for(endpoint: &Endpoint) -> reqwest::Result<reqwest::Client> {
    let uses_tls = endpoint.metrics_urls.iter().any(|url| url.to_lowercase().starts_with("https:"));
    let ca_pem = endpoint.connection.ca_pem.as_deref().map(str::as_bytes);
    http_builder(uses_tls, ca_pem)?.timeout(TIMEOUT).build()
}

#[derive(Debug, thiserror::Error)]
enum ScrapeError {
    /// Holds only the root cause, since the others may repeat a URL with a credential in it.
    #[error("{0}")]
    Transport(String),
    #[error("HTTP status {0}")]
    Status(http::StatusCode),
    #[error("it is over {} MiB", MAX_PAGE_BYTES >> 20)]
    TooLarge,
    #[error("it is JSON; TensorRT-LLM has its gauges at /prometheus/metrics")]
    Json,
    #[error("it has no gauge of vLLM, SGLang, TensorRT-LLM, NIM, Dynamo, llama.cpp or TGI")]
    NoKnownGauge,
}

struct Page {
    client: reqwest::Client,
    url: String,
    /// For messages, since the URL may hold a credential.
    title: String,
    endpoint: EndpointId,
    replica: u32,
}

impl Page {
    async fn poll(self, samples: mpsc::Sender<ServerSample>) {
        let mut ticks = tokio::time::interval(SCRAPE_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut has_warned = false;
        while !samples.is_closed() {
            ticks.tick().await;
            match self.read().await {
                Ok(sample) => drop(samples.send(sample).await),
                Err(cause) if !std::mem::replace(&mut has_warned, true) => {
                    tracing::warn!("cannot read {}: {cause}; the run goes on", self.title);
                }
                Err(_) => {}
            }
        }
    }

    async fn read(&self) -> Result<ServerSample, ScrapeError> {
        let cause =
            |error: reqwest::Error| ScrapeError::Transport(root_cause(&error.without_url()));
        let mut reply = self.client.get(&self.url).send().await.map_err(cause)?;
        if !reply.status().is_success() {
            return Err(ScrapeError::Status(reply.status()));
        }
        let mut bytes = Vec::new();
        while let Some(chunk) = reply.chunk().await.map_err(cause)? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > MAX_PAGE_BYTES {
                return Err(ScrapeError::TooLarge);
            }
        }
        if bytes.starts_with(b"[") {
            return Err(ScrapeError::Json);
        }
        let Gauges { queued, running, kv_cache_use } =
            Gauges::read(&String::from_utf8_lossy(&bytes)).ok_or(ScrapeError::NoKnownGauge)?;
        let (endpoint, replica) = (self.endpoint, self.replica);
        Ok(ServerSample { at: Micros::ZERO, endpoint, replica, queued, running, kv_cache_use })
    }
}

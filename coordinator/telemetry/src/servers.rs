//! Reads the queue and cache gauges that inference servers publish for Prometheus.

use std::sync::Arc;
use std::time::Duration;

use common::plan::{Endpoint, Plan};
use common::{EndpointId, Micros, ServerSample};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;

use crate::connect::{http_builder, root_cause};

const SCRAPE_EVERY: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_PAGE_BYTES: usize = 8 << 20;

// Some exporters write `_` for `:`. If a server has several names of a list, the first is used.
const QUEUED: &[&str] = &[
    "vllm_num_requests_waiting",
    "sglang_num_queue_reqs",
    "llamacpp_requests_deferred",
    "tgi_queue_size",
];
const RUNNING: &[&str] = &[
    "vllm_num_requests_running",
    "sglang_num_running_reqs",
    "llamacpp_requests_processing",
    "tgi_batch_current_size",
];
const KV_CACHE_USE: &[&str] =
    &["vllm_kv_cache_usage_perc", "vllm_gpu_cache_usage_perc", "sglang_token_usage"];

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
    #[error("it has no gauge of vLLM, SGLang, llama.cpp or TGI")]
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
        sample_of(&String::from_utf8_lossy(&bytes), self.endpoint, self.replica)
            .ok_or(ScrapeError::NoKnownGauge)
    }
}

/// A server with several engines has a series for each: counts add up, and cache use is their mean.
pub(crate) fn sample_of(page: &str, endpoint: EndpointId, replica: u32) -> Option<ServerSample> {
    // SGLang repeats its total, which has an empty priority, in a series for each priority.
    let is_part = |line: &&str| line.contains("priority=\"") && !line.contains("priority=\"\"");
    let readings: Vec<_> = page.lines().filter(|line| !is_part(line)).filter_map(reading).collect();
    let sum_and_count = |names: &[&str]| {
        names.iter().find_map(|wanted| {
            let values = readings.iter().filter(|(name, _)| name == wanted);
            values.map(|&(_, value)| (value, 1.0)).reduce(|a, b| (a.0 + b.0, a.1 + b.1))
        })
    };
    let queued = sum_and_count(QUEUED).map(|(sum, _)| sum);
    let running = sum_and_count(RUNNING).map(|(sum, _)| sum);
    let kv_cache_use = sum_and_count(KV_CACHE_USE).map(|(sum, count)| sum / count);
    queued.or(running).or(kv_cache_use)?;
    Some(ServerSample { at: Micros::ZERO, endpoint, replica, queued, running, kv_cache_use })
}

/// Reads `name{labels} value [timestamp]`.
fn reading(line: &str) -> Option<(String, f64)> {
    let (name, rest) = line.split_at(line.find(['{', ' ', '\t'])?);
    let after_labels = rest.rsplit('}').next()?;
    let value: f64 = after_labels.split_whitespace().next()?.parse().ok()?;
    value.is_finite().then(|| (name.replace(':', "_"), value))
}

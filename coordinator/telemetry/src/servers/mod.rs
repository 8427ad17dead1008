//! Polls the pages that inference servers and GPU exporters publish for Prometheus.

mod client;
mod counters;
mod dcgm;
mod gauges;
mod page;
mod reader;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use common::plan::Plan;
use common::{EndpointId, SCRAPE_EVERY, Secrets, ServerSample};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;
use url::Url;

use self::client::Clients;
use self::page::{Filter, Page};
use self::reader::{MAX_PAGE_BYTES, Reader, ScrapeError};
use crate::connect::root_cause;

/// Polls every endpoint's metrics pages until it is dropped. The caller stamps each sample's `at`.
///
/// `steps` is how many steps the run has had. Each page is also read when that changes, since the
/// moment between two steps is the only one at which counters divide cleanly between them.
pub async fn scrape_servers(
    plan: Arc<Plan>,
    secrets: Secrets,
    steps: watch::Receiver<usize>,
    on_sample: impl Fn(ServerSample) + Send + 'static,
) {
    let (sender, mut samples) = mpsc::channel(64);
    let mut pollers = JoinSet::new();
    for (endpoint, settings) in EndpointId::zip(&plan.endpoints) {
        let mut clients = Clients::new(settings, &secrets);
        let engines = (1..).zip(&settings.metrics_urls).map(|it| ("metrics", it, Reader::engine()));
        let gpus =
            (1..).zip(&settings.gpu_metrics_urls).map(|it| ("GPU metrics", it, Reader::gpus()));
        for (replica, (kind, (number, url), reader)) in (0..).zip(engines.chain(gpus)) {
            let title = format!("{kind} page {number} of {}", settings.name);
            match clients.open(url) {
                Ok((client, url)) => {
                    let filter = Filter::of(&url);
                    let poller = Poller { client, url, filter, title, endpoint, replica, reader };
                    pollers.spawn(poller.poll(steps.clone(), sender.clone()));
                }
                Err(cause) => tracing::warn!("cannot read {title}: {cause}; the run goes on"),
            }
        }
    }
    // `sender` is still held, so this never ends.
    while let Some(sample) = samples.recv().await {
        on_sample(sample);
    }
}

struct Poller {
    client: reqwest::Client,
    url: Url,
    filter: Filter,
    /// For messages, since the URL may hold a credential.
    title: String,
    endpoint: EndpointId,
    replica: u32,
    reader: Reader,
}

impl Poller {
    async fn poll(
        mut self,
        mut steps: watch::Receiver<usize>,
        samples: mpsc::Sender<ServerSample>,
    ) {
        let mut ticks = tokio::time::interval(SCRAPE_EVERY.into());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut has_warned = false;
        while !samples.is_closed() {
            tokio::select! {
                _ = ticks.tick() => {}
                Ok(()) = steps.changed() => {}
            }
            let text = self.fetch().await;
            let read = text.and_then(|text| self.reader.read(&Page::parse(&text, &self.filter)));
            match read {
                Ok(None) => {}
                Ok(Some(sample)) => {
                    let (endpoint, replica) = (self.endpoint, self.replica);
                    drop(samples.send(ServerSample { endpoint, replica, ..sample }).await);
                }
                Err(cause) => {
                    self.reader.miss();
                    if !std::mem::replace(&mut has_warned, true) {
                        let is_filtered = cause.found_nothing() && !self.filter.is_empty();
                        let part = if is_filtered { " with the labels after its #" } else { "" };
                        tracing::warn!(
                            "cannot read {}: {cause}{part}; the run goes on",
                            self.title
                        );
                    }
                }
            }
        }
    }

    async fn fetch(&self) -> Result<String, ScrapeError> {
        let cause =
            |error: reqwest::Error| ScrapeError::Transport(root_cause(&error.without_url()));
        let mut reply = self.client.get(self.url.clone()).send().await.map_err(cause)?;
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
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

//! Turns each reading of one page into a sample.

use common::ServerSample;

use super::counters::{Counters, has_known_counter};
use super::dcgm::{Node, Refreshes};
use super::gauges::Gauges;
use super::page::Page;

pub const MAX_PAGE_BYTES: usize = 8 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ScrapeError {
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
    #[error("it is a DCGM exporter's, and belongs in `gpu_metrics_urls`")]
    OfGpus,
    #[error("it has no power, energy or utilization of a DCGM exporter")]
    NoGpu,
}

impl ScrapeError {
    pub fn found_nothing(&self) -> bool {
        matches!(self, Self::NoKnownGauge | Self::NoGpu)
    }
}

pub enum Reader {
    Engine(Counters),
    Gpus(Refreshes),
}

impl Reader {
    pub fn engine() -> Self {
        Self::Engine(Counters::default())
    }

    pub fn gpus() -> Self {
        Self::Gpus(Refreshes::default())
    }

    /// `None` if the page has nothing new.
    pub fn read(&mut self, page: &Page) -> Result<Option<ServerSample>, ScrapeError> {
        match self {
            Self::Engine(counters) => {
                let gauges = Gauges::read(page).or(has_known_counter(page).then(Gauges::default));
                let Gauges { queued, running, kv_cache_use } = gauges.ok_or_else(|| {
                    Node::read(page).map_or(ScrapeError::NoKnownGauge, |_| ScrapeError::OfGpus)
                })?;
                let totals = counters.read(page).clone();
                Ok(Some(ServerSample {
                    queued,
                    running,
                    kv_cache_use,
                    totals,
                    ..Default::default()
                }))
            }
            Self::Gpus(refreshes) => {
                let refreshed = refreshes.read(Node::read(page).ok_or(ScrapeError::NoGpu)?);
                Ok(refreshed.map(|(gpus, totals)| ServerSample {
                    gpus: Some(gpus),
                    totals: totals.clone(),
                    ..Default::default()
                }))
            }
        }
    }

    /// Notes a reading that failed.
    pub fn miss(&mut self) {
        if let Self::Gpus(refreshes) = self {
            refreshes.miss();
        }
    }
}

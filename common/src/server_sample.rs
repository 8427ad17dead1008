//! What a server's or a GPU exporter's own metrics page said.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{EndpointId, Micros};

/// How often each page is read.
pub const SCRAPE_EVERY: Micros = Micros::SECOND;

/// One reading of one page. A GPU exporter gives one only when its values have been refreshed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServerSample {
    pub at: Micros,
    pub endpoint: EndpointId,
    /// Its position in the endpoint's `metrics_urls`, followed by its `gpu_metrics_urls`.
    pub replica: u32,
    pub queued: Option<f64>,
    pub running: Option<f64>,
    pub kv_cache_use: Option<f64>,
    #[serde(skip_serializing_if = "ServerTotals::is_empty")]
    pub totals: ServerTotals,
    /// Only of a GPU exporter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus: Option<Gpus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpus {
    /// Of physical GPUs.
    pub count: u32,
    /// Some are split into MIG instances.
    pub has_mig: bool,
}

/// Journals store these by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ServerTotal {
    /// The samples before this one. It starts again when a coordinator does.
    Samples,
    /// The times that the page's counters went back. What was counted across one is left out.
    Resets,
    OutputTokens,
    Preemptions,

    // Prompt tokens looked up and found, in the engine's prefix cache and in one outside it.
    CacheQueries,
    CacheHits,
    ExternalCacheQueries,
    ExternalCacheHits,

    // Speculative decoding.
    Drafts,
    DraftTokens,
    AcceptedTokens,
    /// Accepted tokens, and the one that follows each draft.
    DecodedTokens,
    // Where the engine has only gauges: the sums of their readings, and how many there were.
    AcceptanceRates,
    AcceptanceLengths,
    AcceptanceReadings,

    // The sum and the count of each of the engine's own latencies.
    TtftSeconds,
    Ttfts,
    ItlSeconds,
    Itls,

    // Of all a page's GPUs. The last two are sums of readings, one for each sample.
    Joules,
    Watts,
    Utilization,
}

/// What has been counted since a coordinator first read the page. No total ever falls, so any two
/// samples give what happened between them, however many the journal has dropped since.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ServerTotals(BTreeMap<ServerTotal, f64>);

impl ServerTotals {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `None` if the page has never had it.
    pub fn get(&self, total: ServerTotal) -> Option<f64> {
        self.0.get(&total).copied()
    }

    /// An infinite total could not be stored, so an amount that would make one is dropped.
    pub fn add(&mut self, total: ServerTotal, amount: f64) {
        let sum = self.0.entry(total).or_default();
        *sum = Some(*sum + amount).filter(|sum| sum.is_finite()).unwrap_or(*sum);
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(&total, &amount)| self.add(total, amount));
    }

    /// `None` unless the same coordinator read both.
    pub fn since(&self, earlier: &Self) -> Option<Self> {
        let rise = |(&total, now): (_, &f64)| (total, now - earlier.get(total).unwrap_or(0.0));
        (self.get(ServerTotal::Samples)? > earlier.get(ServerTotal::Samples)?)
            .then(|| Self(self.0.iter().map(rise).collect()))
    }
}

impl FromIterator<(ServerTotal, f64)> for ServerTotals {
    fn from_iter<I: IntoIterator<Item = (ServerTotal, f64)>>(totals: I) -> Self {
        Self(totals.into_iter().collect())
    }
}

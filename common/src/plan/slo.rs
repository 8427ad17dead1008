//! Service level objectives.

use serde::{Deserialize, Serialize};

use crate::{Metric, Micros, Money, Share};

/// What one type of request must meet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Slo {
    pub latencies: Vec<LatencyLimit>,
    pub max_error_rate: Option<Share>,
    /// The profile gave that limit. Any other objective implies one.
    pub states_error_rate: bool,
    pub min_goodput: Option<Share>,
    pub min_per_user_tokens_per_s: Option<f64>,
    /// Limits on this type's part of the load.
    pub totals: TotalsSlo,
}

impl Slo {
    /// What a single request is held to: for each metric, the limit at the highest percentile.
    pub fn per_request(&self) -> impl Iterator<Item = &LatencyLimit> {
        self.latencies.iter().filter(|limit| {
            limit.metric != Metric::Session
                && !self.latencies.iter().any(|other| {
                    other.metric == limit.metric && other.percentile > limit.percentile
                })
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LatencyLimit {
    /// TTFT, first answer, ITL, TPOT, E2E or the time of a session.
    pub metric: Metric,
    pub percentile: Share,
    pub limit: Micros,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TotalsSlo {
    pub min_output_tokens_per_s: Option<f64>,
    pub max_cost_per_request: Option<Money>,
    pub max_cost_per_million_output_tokens: Option<Money>,
}

//! The rate limits that an endpoint's headers state.

use serde::{Deserialize, Serialize};

use crate::{Lane, RequestTypeId, VariantId};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum QuotaUnit {
    Requests,
    Tokens,
    InputTokens,
    OutputTokens,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RateLimit {
    pub unit: QuotaUnit,
    /// Most headers leave this out, and mean a minute.
    pub window_s: Option<u32>,
    pub limit: u64,
}

/// What one reply says of its rate limits.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QuotaReading {
    /// In order, with the lowest for each unit and window.
    pub limits: Vec<RateLimit>,
    /// The limit with the least of it left, and that share, from 0 to 1.
    pub tightest: Option<(QuotaUnit, f64)>,
    /// For a reply that was rate limited: by which, if its words or headers tell.
    pub exceeded: Option<QuotaUnit>,
}

/// The latest limits that were stated for one type of request on one lane.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StatedQuota {
    #[serde(default)]
    pub variant: VariantId,
    pub lane: Lane,
    pub request_type: RequestTypeId,
    pub limits: Vec<RateLimit>,
}

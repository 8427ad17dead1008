//! The server's own count of what it served.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

const MAX_MODEL_NAMES: usize = 256;

/// Counts of inference requests: `started = completed + failed + aborted + in_flight`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Truth {
    pub started: u64,
    /// Brought to their API's proper end.
    pub completed: u64,
    /// Refused, or broken by a fault.
    pub failed: u64,
    /// Left by the client before the end.
    pub aborted: u64,
    pub in_flight: u64,
    pub peak_in_flight: u64,
    pub connections: u64,
    /// Billed when a request enters the batch. Includes `cached_tokens`.
    pub prompt_tokens: u64,
    pub cached_tokens: u64,
    pub cache_misses: CacheMisses,
    /// Billed as they are made, however the request ends. Includes reasoning.
    pub completion_tokens: u64,
    /// Prompts equal to a recent one.
    pub duplicate_prompts: u64,
    pub traceparents: u64,
    pub redirects_followed: u64,
    pub by_model: BTreeMap<String, u64>,
    /// Requests with each accepted key, in the order of `Settings::api_keys`.
    pub by_key: Vec<u64>,
    /// Requests routed to each replica.
    pub by_replica: Vec<u64>,
}

/// Prompt tokens that some replica had processed before, by why they were processed again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CacheMisses {
    /// This replica had never had them.
    pub routing: u64,
    pub eviction: u64,
    pub expiry: u64,
}

impl AddAssign for CacheMisses {
    fn add_assign(&mut self, other: Self) {
        self.routing += other.routing;
        self.eviction += other.eviction;
        self.expiry += other.expiry;
    }
}

impl Truth {
    pub(crate) fn count_model(&mut self, model: &str) {
        let has_room = self.by_model.len() < MAX_MODEL_NAMES || self.by_model.contains_key(model);
        *self.by_model.entry(if has_room { model } else { "(other)" }.into()).or_default() += 1;
    }
}

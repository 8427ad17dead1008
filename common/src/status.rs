//! A running test at a glance: what the progress line, the dashboard and `status` show.

use serde::{Deserialize, Serialize};

use crate::assessment::Outcome;
use crate::{Presence, StopReason};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub run: String,
    /// In words, such as `baseline` or `waiting for workers: 1 of 3`.
    pub phase: String,
    pub elapsed_s: f64,
    /// How much of the current step is done, from 0 to 1, if it has a known end.
    pub progress: Option<f64>,
    pub spend_usd: Option<f64>,
    pub max_spend_usd: Option<f64>,
    pub endpoints: Vec<EndpointStatus>,
    pub workers: Vec<WorkerStatus>,
    /// The latest few of a study, with one for each endpoint.
    pub finished_steps: Vec<FinishedStep>,
    /// The latest few.
    pub events: Vec<String>,
    pub stop_reason: Option<StopReason>,
    pub ended: bool,
}

/// Counts are of all load so far. Rates and percentiles are of the last few seconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EndpointStatus {
    pub name: String,
    pub succeeded: u64,
    pub failed: u64,
    pub skipped: u64,
    pub commonest_error: Option<String>,
    pub requests_per_s: f64,
    pub output_tokens_per_s: f64,
    pub ttft_ms: Option<Percentiles>,
    pub itl_ms: Option<Percentiles>,
    pub e2e_ms: Option<Percentiles>,
    /// Events carry several tokens each, so `itl_ms` is the gap between events.
    pub tokens_in_lumps: bool,
    /// How the current step stands against the SLO so far, and why if it is not met.
    pub slo: Option<Outcome>,
    pub slo_reason: Option<String>,
}

/// How one endpoint did in a step that has ended. Rates are steady ones.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FinishedStep {
    /// Its place among all the run's steps.
    pub step: u32,
    pub name: String,
    pub slo: Option<Outcome>,
    pub requests_per_s: Option<f64>,
    pub output_tokens_per_s: Option<f64>,
    pub ttft_p95_ms: Option<f64>,
    pub e2e_p95_ms: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Percentiles {
    pub p50: f64,
    pub p95: f64,
    pub p99: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkerStatus {
    pub name: String,
    pub region: String,
    pub presence: Presence,
    pub in_flight: u32,
    /// The share of its cores in use, from 0 to 1.
    pub cpu: f64,
}

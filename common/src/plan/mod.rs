//! A profile after checking: every default filled in, every unit a type, and no secret inside.
//!
//! Journals store a plan as JSON, so a new field needs a serde default.

mod api;
mod endpoint;
mod load;
mod request;
mod session_shape;
mod sessions;
mod slo;
mod variant;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::{
    api::*, endpoint::*, load::*, request::*, session_shape::*, sessions::*, slo::*, variant::*,
};
use crate::{
    Credential, EndpointId, Lane, Micros, Money, Price, RegionId, RequestTypeId, Share, TokenPrice,
};

/// The longest prompt or output limit that a profile or a file may ask for.
pub const MAX_TOKENS: u64 = 10_000_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Plan {
    pub seed: u64,
    pub labels: BTreeMap<String, String>,
    pub endpoints: Vec<Endpoint>,
    pub load: Load,
    pub requests: Vec<RequestType>,
    /// The limits on each endpoint's whole load. Each request type holds its own.
    pub totals_slo: TotalsSlo,
    /// A whole baseline is sent.
    pub baseline: bool,
    /// A short one is sent instead, for reference.
    pub reference_baseline: bool,
    pub max_spend: Option<Money>,
    /// The profile said `max_spend = "unlimited"`, which is not the same as saying nothing.
    pub uncapped: bool,
    pub stop_rules: StopRules,
    pub cache: Cache,
    /// Measure the very first requests: no probe and no baseline.
    pub cold_start: bool,
    pub tokenizer: Option<TokenizerSource>,
    /// Keep every text event's time in the request records.
    pub event_times: bool,
    pub telemetry: Telemetry,
    pub variant: Variant,
    /// In order of their ids. Only a run's own plan has any.
    pub other_variants: Vec<Arc<Plan>>,
}

impl Plan {
    pub fn has_slo(&self) -> bool {
        self.totals_slo != TotalsSlo::default()
            || self.requests.iter().any(|request| request.slo != Slo::default())
            || self.targets().any(|target| !target.slos.is_empty())
    }

    fn targets(&self) -> impl Iterator<Item = &Target> {
        self.endpoints.iter().flat_map(Endpoint::targets)
    }

    /// Whether a region is held to other objectives than the rest, and so is judged alone.
    pub fn has_own_slo(&self, endpoint: EndpointId, region: &str) -> bool {
        !self.endpoints[endpoint].target(region).slos.is_empty()
    }

    /// What one type of request must meet in a region, or with `None`, in those that have no SLO of their own.
    pub fn slo(
        &self,
        endpoint: EndpointId,
        region: Option<&str>,
        request_type: RequestTypeId,
    ) -> &Slo {
        let own = region.and_then(|region| {
            self.endpoints[endpoint].target(region).slos.get(request_type.index())
        });
        own.unwrap_or(&self.requests[request_type].slo)
    }

    /// Whether the run has a verdict.
    pub fn has_objectives(&self) -> bool {
        self.has_slo() || self.requests.iter().any(|request| request.implies_checks(&request.slo))
    }

    /// The requests with which every percentile and stated error rate has the samples it needs.
    pub fn requests_needed(&self) -> u64 {
        let weights: f64 = self.requests.iter().map(|request| request.weight).sum();
        let of_type = |(request, slo): (&RequestType, &Slo)| {
            let successes = slo
                .max_error_rate
                .filter(|_| slo.states_error_rate)
                .map(|it| Share(Share::WHOLE.0 - it.0));
            let shares = slo.latencies.iter().map(|limit| limit.percentile).chain(successes);
            (shares.map(Share::samples_needed).max().unwrap_or(1) as f64 * weights / request.weight)
                .ceil() as u64
        };
        let general = self.requests.iter().map(|request| (request, &request.slo));
        let regional = self.targets().flat_map(|target| self.requests.iter().zip(&target.slos));
        general.chain(regional).map(of_type).max().unwrap_or(1)
    }

    /// The mean turns in a session, as far as the profile or its recordings state them.
    pub fn mean_turns(&self) -> f64 {
        self.session_shape().calls
    }

    /// What an open loop's rate counts.
    pub fn arrivals_name(&self) -> &'static str {
        if self.mean_turns() > 1.0 { "sessions" } else { "requests" }
    }

    /// The price of one type of request, sent from `region`.
    pub fn price(
        &self,
        endpoint: EndpointId,
        region: &str,
        request_type: RequestTypeId,
    ) -> Option<&Price> {
        self.price_at(self.endpoints[endpoint].target(region), request_type)
    }

    pub fn price_at<'a>(&'a self, target: &'a Target, id: RequestTypeId) -> Option<&'a Price> {
        target.type_prices.get(&id).or(self.requests[id].price.as_ref()).or(target.price.as_ref())
    }

    /// The token prices of one type of request, at every endpoint and in every region.
    fn token_prices(&self, id: RequestTypeId) -> impl Iterator<Item = &TokenPrice> {
        let targets = self.endpoints.iter().flat_map(Endpoint::targets);
        targets.filter_map(move |target| self.price_at(target, id)?.of_tokens())
    }

    /// When the first of its prices stops holding, since the Unix epoch.
    pub fn price_changes_at(&self) -> Option<Micros> {
        let prices = RequestTypeId::of(&self.requests).flat_map(|id| self.token_prices(id));
        prices.filter_map(|price| price.changes_at).min()
    }

    /// The deployments that are paid for by the hour. Regions that share a URL and a price share one.
    pub fn rentals(&self, regions: &[String]) -> Vec<Rental> {
        let mut servers = BTreeMap::<_, Vec<_>>::new();
        for (endpoint, of_endpoint) in EndpointId::zip(&self.endpoints) {
            for (region, name) in RegionId::zip(regions) {
                let target = of_endpoint.target(name);
                if let Some(Price::PerHour(per_hour)) = target.price {
                    servers
                        .entry((endpoint, &target.url, per_hour))
                        .or_default()
                        .push(Lane { endpoint, region });
                }
            }
        }
        servers.into_iter().map(|((.., per_hour), lanes)| Rental { per_hour, lanes }).collect()
    }

    /// What all of them cost for `time`.
    pub fn cost_of_time(&self, regions: &[String], time: Micros) -> Money {
        let cost = |rental: &Rental| rental.per_hour.scaled(time.0, Micros::HOUR.0);
        self.rentals(regions).iter().map(cost).sum()
    }

    /// The regions that have a target or a weight of their own.
    pub fn named_regions(&self) -> BTreeSet<&String> {
        let with_targets =
            self.endpoints.iter().flat_map(|endpoint| endpoint.regional_targets.keys());
        with_targets.chain(self.load.region_weights.keys()).collect()
    }

    /// Those of every variant.
    pub fn credentials(&self) -> impl Iterator<Item = &Credential> {
        let targets = self.variants().flat_map(Self::targets);
        let requests = self.variants().flat_map(|plan| &plan.requests);
        let of_requests = requests.flat_map(|request| &request.credentials);
        targets
            .flat_map(|target| &target.credentials)
            .chain(of_requests)
            .chain(&self.telemetry.credentials)
    }
}

/// One deployment that is paid for by the hour.
pub struct Rental {
    pub per_hour: Money,
    /// The lanes that share its cost.
    pub lanes: Vec<Lane>,
}

impl Rental {
    pub fn usd_per_s(&self) -> f64 {
        self.per_hour.as_usd() / Micros::HOUR.as_secs_f64()
    }
}

/// What a server's prefix cache gets to reuse.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cache {
    /// Every prompt is unique, across requests, regions, steps and runs.
    #[default]
    Cold,
    /// The first `tokens` of each prompt are one of `groups` prefixes.
    SharedPrefix { tokens: u32, groups: u32 },
    /// The same seed sends the same prompts, and the user's own go out unchanged.
    Repeat,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TokenizerSource {
    HuggingFace(String),
    File(PathBuf),
    /// A vocabulary such as `o200k_base`.
    OpenAi(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StopRules {
    /// Stop when an endpoint's error rate over `error_window` is above this.
    pub error_rate: Option<Share>,
    pub error_window: Micros,
    /// Stop when an SLO is missed throughout a period this long.
    pub slo_missed_for: Option<Micros>,
    pub on_spent_quota: bool,
    /// Stop when a key is rejected for this long.
    pub rejected_key_grace: Option<Micros>,
    /// Stop when no worker has been alive for this long.
    pub no_workers_grace: Micros,
}

impl Default for StopRules {
    fn default() -> Self {
        Self {
            error_rate: None,
            error_window: Micros::from_secs(30),
            slo_missed_for: None,
            on_spent_quota: true,
            rejected_key_grace: Some(Micros::from_secs(60)),
            no_workers_grace: Micros::from_secs(300),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Telemetry {
    /// Whether requests are traced. The command line sets it once it has found a collector.
    pub tracing: bool,
    pub otlp_endpoint: Option<String>,
    /// `grpc` or `http/protobuf`.
    pub otlp_protocol: Option<String>,
    /// Headers for the collector.
    pub credentials: Vec<Credential>,
    /// The most request spans a second, over the whole cluster.
    pub spans_per_s: u32,
    /// Whether the profile gave `spans_per_s`, which then limits a `sample_ratio` too.
    pub states_spans_per_s: bool,
    /// The share of requests that get a span. The command line sets it from `OTEL_TRACES_SAMPLER`.
    pub sample_ratio: Option<f64>,
    /// Put prompts and replies in spans.
    pub content: bool,
    /// Where to serve Prometheus metrics.
    pub prometheus_listen: Option<String>,
}

impl Telemetry {
    pub fn max_spans_per_s(&self) -> u32 {
        if self.sample_ratio.is_some() && !self.states_spans_per_s {
            u32::MAX
        } else {
            self.spans_per_s
        }
    }

    /// Whether the ratio lets this trace in. It goes by the id's low half, as OpenTelemetry's SDKs
    /// do, so that a server with the same sampler keeps the same traces.
    pub fn samples(&self, trace_id: u128) -> bool {
        let limit = |ratio: f64| (ratio * 2_f64.powi(64)) as u128;
        self.sample_ratio.is_none_or(|ratio| u128::from(trace_id as u64) < limit(ratio))
    }
}

impl Default for Telemetry {
    fn default() -> Self {
        Self {
            tracing: false,
            otlp_endpoint: None,
            otlp_protocol: None,
            credentials: Vec::new(),
            spans_per_s: 20,
            states_spans_per_s: false,
            sample_ratio: None,
            content: false,
            prometheus_listen: None,
        }
    }
}

//! One user alone, and how much slower each type of request is under load.

use common::{Count, EndpointId, Metric, Share, Tally, VariantId};
use serde::Serialize;

use super::per;
use crate::run::{Phase, Run, Scope};

#[derive(Serialize)]
pub struct Baseline {
    #[serde(skip)]
    pub label: String,
    pub endpoint: String,
    pub region: String,
    pub request: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variant: Option<VariantId>,
    pub succeeded: u64,
    pub failed: u64,
    pub ttft: Slowdown,
    pub tpot: Slowdown,
    pub e2e: Slowdown,
}

/// One median latency, for one user alone and under load.
#[derive(Serialize)]
pub struct Slowdown {
    pub alone_ms: Option<f64>,
    pub under_load_ms: Option<f64>,
    pub slowdown: Option<f64>,
}

pub fn percentile_ms(tally: &Tally, metric: Metric, share: Share) -> Option<f64> {
    tally.latencies[metric].percentile(share).map(|time| time.as_millis_f64())
}

pub fn median_ms(tally: &Tally, metric: Metric) -> Option<f64> {
    percentile_ms(tally, metric, Share::P50)
}

/// Whether the prompts were about as long alone as under load. A longer one is slower by itself.
pub fn prompts_are_alike(loaded: &Tally, alone: &Tally) -> bool {
    const TOLERANCE: f64 = 0.25;
    let mean = |tally: &Tally| {
        common::ratio(tally.counts[Count::InputTokens], tally.counts[Count::Succeeded])
    };
    let means = mean(loaded).zip(mean(alone));
    means.is_some_and(|(loaded, alone)| (alone - loaded).abs() <= loaded * TOLERANCE)
}

/// `loaded` gives the load to compare, for each endpoint.
pub fn baselines(run: &Run, loaded: impl Fn(EndpointId) -> Scope<'static>) -> Vec<Baseline> {
    let mut baselines = Vec::new();
    for lane in run.lanes() {
        for (request_type, request) in run.request_types() {
            let scope =
                Scope { request_type: Some(request_type), ..loaded(lane.endpoint).in_lane(lane) };
            let alone = run.tally(Phase::Baseline, Scope { step: None, ..scope });
            if alone.sent() == 0 {
                continue;
            }
            let under_load = run.tally(Phase::Measured, scope);
            let [ttft, tpot, e2e] = [Metric::Ttft, Metric::Tpot, Metric::E2e].map(|metric| {
                let [alone_ms, under_load_ms] =
                    [&alone, &under_load].map(|tally| median_ms(tally, metric));
                let slowdown = under_load_ms.zip(alone_ms).and_then(|(now, alone)| per(now, alone));
                let slowdown = slowdown.filter(|_| prompts_are_alike(&under_load, &alone));
                Slowdown { alone_ms, under_load_ms, slowdown }
            });
            baselines.push(Baseline {
                label: run.label(scope),
                endpoint: run.endpoint_name(lane.endpoint).into(),
                region: run.region_name(lane.region).into(),
                request: request.into(),
                variant: scope.variant,
                succeeded: alone.counts[Count::Succeeded],
                failed: alone.counts[Count::Failed],
                ttft,
                tpot,
                e2e,
            });
        }
    }
    baselines
}

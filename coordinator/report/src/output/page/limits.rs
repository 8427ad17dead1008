//! The SLO's limits that can be drawn as a line.

use common::plan::{LatencyLimit, Plan, Slo};
use common::{Metric, Share};

use super::chart::Chart;
use crate::text::millis;

/// Every SLO of a plan: each request type's, and those of regions that have their own.
pub fn slos(plan: &Plan) -> impl Iterator<Item = &Slo> {
    let targets = plan.endpoints.iter().flat_map(|endpoint| endpoint.targets());
    plan.requests.iter().map(|it| &it.slo).chain(targets.flat_map(|it| &it.slos))
}

/// A chart's lines pool the regions and the request types, so only a limit that they all share
/// belongs on it.
pub fn shared(plan: &Plan, metric: Metric) -> Vec<LatencyLimit> {
    let first = slos(plan).take(1).flat_map(|slo| &slo.latencies);
    let is_shared = |limit: &&LatencyLimit| slos(plan).all(|slo| slo.latencies.contains(limit));
    first.filter(|limit| limit.metric == metric).filter(is_shared).copied().collect()
}

/// The percentile that a chart leads with: the SLO's, where it has one.
pub fn main_percentile(plan: &Plan, metric: Metric) -> Share {
    let limits = slos(plan).flat_map(|slo| &slo.latencies).filter(|it| it.metric == metric);
    limits.map(|limit| limit.percentile).max().unwrap_or(Share::P95)
}

pub fn draw(chart: &mut Chart, limits: impl IntoIterator<Item = LatencyLimit>) {
    for LatencyLimit { percentile, limit, .. } in limits {
        let ms = limit.as_millis_f64();
        chart.limit(ms, &format!("SLO: p{} within {}", percentile.as_percent(), millis(ms)));
    }
}

/// The floor on a user's tokens a second, if every SLO has the same one.
pub fn speed_floor(plan: &Plan) -> Option<f64> {
    let floor = slos(plan).next()?.min_per_user_tokens_per_s?;
    slos(plan).all(|slo| slo.min_per_user_tokens_per_s == Some(floor)).then_some(floor)
}

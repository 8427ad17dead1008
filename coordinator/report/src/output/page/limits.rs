//! The SLO's limits that can be drawn as a line.
//!
//! A chart's lines pool regions and request types, and it may hold several runs, so only a limit
//! that they all share belongs on it.

use common::plan::{LatencyLimit, Plan, Slo, TotalsSlo};
use common::{Metric, Share};

use super::chart::Chart;
use crate::LoadCurve;
use crate::text::millis;

pub struct Limits<'a> {
    slos: Vec<&'a Slo>,
    totals: Vec<TotalsSlo>,
}

fn shared<T: PartialEq>(mut limits: impl Iterator<Item = Option<T>>) -> Option<T> {
    let first = limits.next()?;
    limits.all(|limit| limit == first).then_some(first)?
}

impl<'a> Limits<'a> {
    pub fn of_plans(plans: impl Iterator<Item = &'a Plan> + Clone) -> Self {
        let of_variant = |plan: &'a Plan| {
            let targets = plan.endpoints.iter().flat_map(|endpoint| endpoint.targets());
            plan.requests.iter().map(|it| &it.slo).chain(targets.flat_map(|it| &it.slos))
        };
        let totals = plans.clone().map(|it| it.totals_slo).collect();
        Self { slos: plans.flat_map(of_variant).collect(), totals }
    }

    pub fn of_curves(curves: &[&'a LoadCurve]) -> Self {
        let slos = curves.iter().flat_map(|curve| curve.objectives.slos()).collect();
        Self { slos, totals: curves.iter().map(|curve| curve.objectives.totals()).collect() }
    }

    fn on(&self, metric: Metric) -> impl Iterator<Item = &LatencyLimit> {
        self.slos.iter().flat_map(|slo| &slo.latencies).filter(move |it| it.metric == metric)
    }

    pub fn has_one_on(&self, metric: Metric) -> bool {
        self.on(metric).next().is_some()
    }

    /// The percentile that a chart leads with: the SLO's, where it has one.
    pub fn main_percentile(&self, metric: Metric) -> Share {
        self.on(metric).map(|limit| limit.percentile).max().unwrap_or(Share::P95)
    }

    /// Draws those on `metric`: at one percentile, or with `None`, at any.
    pub fn draw(&self, chart: &mut Chart, metric: Metric, only: Option<Share>) {
        let first = self.slos.iter().take(1).flat_map(|slo| &slo.latencies);
        for it in first.filter(|it| it.metric == metric && only.is_none_or(|p| p == it.percentile))
        {
            if self.slos.iter().all(|slo| slo.latencies.contains(it)) {
                let ms = it.limit.as_millis_f64();
                let percentile = it.percentile.as_percent();
                chart.limit(ms, &format!("SLO: p{percentile} within {}", millis(ms)));
            }
        }
    }

    /// The floor on a user's tokens a second.
    pub fn speed(&self) -> Option<f64> {
        shared(self.slos.iter().map(|slo| slo.min_per_user_tokens_per_s))
    }

    pub fn throughput(&self) -> Option<f64> {
        shared(self.totals.iter().map(|it| it.min_output_tokens_per_s))
    }

    /// The most dollars for a million output tokens.
    pub fn cost(&self) -> Option<f64> {
        let limits = self.totals.iter().map(|it| it.max_cost_per_million_output_tokens);
        shared(limits).map(|cost| cost.as_usd())
    }
}

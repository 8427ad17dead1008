//! What the run spent, and each part's share of an hourly price.

use std::collections::BTreeMap;

use common::{Cell, Count, Lane, Money, Presence, RequestTypeId, Span, Totals};
use serde::Serialize;

use super::per;
use crate::run::{Part, Run, Scope};

#[derive(Serialize)]
pub struct Spend {
    pub spend_usd: Option<f64>,
    /// The part of it that is by counted tokens, as replies had no usage.
    pub spend_estimated_usd: Option<f64>,
    /// What may have been billed besides: for requests without usage, and by lost workers.
    pub spend_unconfirmed_usd: Option<f64>,
    pub spend_at_most_usd: Option<f64>,
    pub spend_partly_priced: bool,
    pub max_spend_usd: Option<f64>,
}

impl Spend {
    pub fn new(run: &Run) -> Self {
        let plan = run.plan();
        let prices: Vec<_> = if run.log().regions.is_empty() {
            let endpoints = plan.variants().flat_map(|plan| &plan.endpoints);
            let targets = endpoints.flat_map(|endpoint| endpoint.targets());
            targets.map(|target| target.price.is_some()).collect()
        } else {
            run.lanes().flat_map(|lane| priced_types(run, Scope::default(), lane)).collect()
        };
        let usd = |amount: Money| prices.contains(&true).then(|| amount.as_usd());
        let spend = Money(run.total(Count::CostPicodollars)) + run.log().time_cost;
        let unreported: Money = (run.contents.state.members.iter())
            .filter(|member| member.presence == Presence::Lost || !run.log().ended)
            .map(|member| member.account.unreported())
            .sum();
        let unconfirmed = unreported + Money(run.total(Count::UnconfirmedPicodollars));
        let cap = run.log().cap.or(plan.max_spend).filter(|&cap| cap != Money::UNLIMITED);
        Self {
            spend_usd: usd(spend),
            spend_estimated_usd: usd(Money(run.total(Count::EstimatedPicodollars))),
            spend_unconfirmed_usd: usd(unconfirmed),
            spend_at_most_usd: usd(spend + unconfirmed),
            spend_partly_priced: prices.contains(&true) && prices.contains(&false),
            max_spend_usd: cap.map(Money::as_usd),
        }
    }
}

/// For each request type and variant in `scope`, whether it has a price in this lane.
pub fn priced_types(run: &Run, scope: Scope, lane: Lane) -> impl Iterator<Item = bool> {
    let (wanted, region) = (scope.request_type, run.region_name(lane.region));
    run.plans(scope).flat_map(move |plan| {
        let types =
            RequestTypeId::of(&plan.requests).filter(move |&id| wanted.is_none_or(|it| it == id));
        types.map(move |id| plan.price(lane.endpoint, region, id).is_some())
    })
}

/// Hourly prices, shared among a step's stages by their length, and within a stage by the time
/// that requests were in flight.
pub struct HourlyCosts {
    /// Each cell's cost in dollars, and its weight.
    cells: BTreeMap<Cell, (f64, f64)>,
}

fn weight(totals: &Totals) -> f64 {
    totals.tally.counts[Count::BusyMicros] as f64 + totals.tally.sent() as f64
}

/// From the first send to the last reply.
pub fn active_span<'a>(parts: impl IntoIterator<Item = &'a Part<'a>>) -> Span {
    Span::covering(parts.into_iter().filter_map(|part| part.totals.active))
}

impl HourlyCosts {
    pub fn new(run: &Run) -> Self {
        let mut cells = BTreeMap::<Cell, (f64, f64)>::new();
        for rental in run.rentals() {
            for log in &run.log().steps {
                let scope = Scope { step: Some(log.step.id), ..Scope::default() };
                let mut parts = run.parts(scope);
                parts.retain(|part| rental.lanes.contains(&part.lane));
                let stage_of = |part: &Part| part.cell.map(|cell| cell.stage);
                let seconds = |parts| log.clock.unpaused(active_span(parts)).as_secs_f64();
                let stages = || parts.chunk_by(|one, next| stage_of(one) == stage_of(next));
                // Stages overlap while one drains, so their lengths add up to more than the step's.
                let scale = per(seconds(&parts[..]), stages().map(seconds).sum()).unwrap_or(0.0);
                for stage in stages() {
                    let hourly = rental.usd_per_s() * seconds(stage) * scale;
                    let total = stage.iter().map(|part| weight(part.totals)).sum();
                    for (cell, part) in stage.iter().filter_map(|part| Some((part.cell?, part))) {
                        let own = weight(part.totals);
                        let (sum, _) = cells.entry(cell).or_insert((0.0, own));
                        *sum += hourly * per(own, total).unwrap_or(0.0);
                    }
                }
            }
        }
        Self { cells }
    }

    pub fn usd_of(&self, part: &Part) -> f64 {
        if let Some(cell) = part.cell {
            return self.cells.get(&cell).map(|(hourly, _)| *hourly).unwrap_or_default();
        }
        let of_lane = || {
            let cells = self.cells.iter();
            cells.filter(|(cell, _)| (cell.step, cell.lane) == (part.step, part.lane))
        };
        let share = per(weight(part.totals), of_lane().map(|(_, (_, weight))| weight).sum());
        of_lane().map(|(_, (hourly, _))| hourly).sum::<f64>() * share.unwrap_or(0.0)
    }
}

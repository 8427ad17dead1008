//! Each account's rate limits: what its headers stated, what it served, and which was the bound.

use common::{Cell, Count, QuotaUnit, RateLimit, Totals, cells_of};
use serde::Serialize;

use crate::run::Run;

/// A step counts as long if it lasted this share of the longest one's time.
const LONG_STEP: f64 = 0.5;

#[derive(Serialize)]
pub struct Quota {
    pub endpoint: String,
    pub model: String,
    /// Those that share its URL and key.
    pub regions: Vec<String>,
    pub requests: Vec<String>,
    pub limits: Vec<RateLimit>,
    /// Of successes, in the long step that had the most.
    pub requests_per_min: f64,
    pub input_tokens_per_min: f64,
    pub output_tokens_per_min: f64,
    pub measured_s: f64,
    /// Measured attempts, in any step.
    pub rate_limited: u64,
    /// `requests` or `tokens`, if most of those attempts could be put down to one.
    pub bound: Option<QuotaUnit>,
}

/// One for each endpoint, URL, model and key that stated a limit or met one.
pub fn quotas(run: &Run) -> Vec<Quota> {
    let (plan, cells) = (run.plan(), &run.contents.state.cells);
    let account = |cell: &Cell| {
        let plan = run.step(cell.step).map_or(plan, |logged| plan.of(&logged.step));
        let target = plan.endpoints[cell.lane.endpoint].target(run.region_name(cell.lane.region));
        let request = &plan.requests[cell.request_type];
        let model = request.model.as_ref().unwrap_or(&target.model);
        (cell.lane.endpoint, &target.url, model, &target.credentials, &request.credentials)
    };
    let stated = || {
        run.log().quotas.iter().map(|it| {
            let step = run.log().steps_of(it.variant).next().map(|logged| logged.step.id);
            let (step, lane, request_type) = (step.unwrap_or_default(), it.lane, it.request_type);
            (Cell { step, lane, request_type, ..Cell::default() }, &it.limits)
        })
    };
    let limited =
        cells.iter().filter(|(_, totals)| totals.tally.counts[Count::RateLimitedAttempts] > 0);
    let mut accounts = Vec::new();
    for cell in stated().map(|(cell, _)| cell).chain(limited.map(|(&cell, _)| cell)) {
        if !accounts.contains(&account(&cell)) {
            accounts.push(account(&cell));
        }
    }
    let quota = |wanted| {
        let own = |step| {
            cells_of(cells, step)
                .filter(move |(cell, _)| run.is_measured(cell) && account(cell) == wanted)
        };
        let steps = run.load_steps().map(|logged| {
            let totals: Totals = own(logged.step.id).map(|(_, totals)| totals).sum();
            (
                logged.clock.unpaused(totals.active.unwrap_or_default()).as_secs_f64(),
                totals.tally.counts,
            )
        });
        let steps: Vec<_> = steps.filter(|&(seconds, _)| seconds > 0.0).collect();
        let per_min = |step: &(f64, _), count| {
            let (seconds, counts): &(f64, common::Counts) = step;
            counts[count] as f64 * 60.0 / seconds
        };
        // A shorter step can be served from an allowance that was whole when it began.
        let longest = steps.iter().map(|&(seconds, _)| seconds).fold(0.0, f64::max);
        let long_steps = steps.iter().filter(|&&(seconds, _)| seconds >= longest * LONG_STEP);
        let best = long_steps.max_by(|one, other| {
            per_min(one, Count::Succeeded).total_cmp(&per_min(other, Count::Succeeded))
        })?;
        let total = |count| steps.iter().map(|(_, counts)| counts[count]).sum::<u64>();
        let rate_limited = total(Count::RateLimitedAttempts);
        let bounds = [
            (QuotaUnit::Requests, Count::LimitedByRequests),
            (QuotaUnit::Tokens, Count::LimitedByTokens),
        ];
        let mut limits: Vec<_> = stated()
            .filter(|(cell, _)| account(cell) == wanted)
            .flat_map(|(_, limits)| limits.clone())
            .collect();
        limits.sort_unstable();
        limits.dedup_by_key(|limit| (limit.unit, limit.window_s));
        let names = |name: &dyn Fn(&Cell) -> String| {
            let all =
                run.load_steps().flat_map(|logged| own(logged.step.id)).map(|(cell, _)| name(cell));
            std::collections::BTreeSet::from_iter(all).into_iter().collect()
        };
        Some(Quota {
            endpoint: run.endpoint_name(wanted.0).into(),
            model: wanted.2.clone(),
            regions: names(&|cell| run.region_name(cell.lane.region).into()),
            requests: names(&|cell| run.request_name(cell.request_type).into()),
            limits,
            requests_per_min: per_min(best, Count::Succeeded),
            input_tokens_per_min: per_min(best, Count::InputTokens),
            output_tokens_per_min: per_min(best, Count::OutputTokens),
            measured_s: best.0,
            rate_limited,
            bound: bounds
                .into_iter()
                .find(|&(_, count)| total(count) * 2 > rate_limited)
                .map(|(unit, _)| unit),
        })
    };
    accounts.into_iter().filter_map(quota).collect()
}

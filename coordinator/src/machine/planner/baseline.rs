//! The baseline: a few requests of each type from one user, before any load.

use common::judge::{Standing, judge_baseline};
use common::plan::Plan;
use common::{
    BASELINE_REQUESTS, Cells, Count, Lane, Purpose, RequestTypeId, RunLog, Step, Stop, StopReason,
    tally_of,
};

use super::next::{describe_lane, one_at_a_time};

/// Lanes may share a server, so each has its baseline alone.
pub fn next(plan: &Plan, log: &RunLog, lanes: &[Lane]) -> Option<Step> {
    let done = log.steps.iter().filter(|logged| logged.step.purpose == Purpose::Baseline).count();
    let &lane = lanes.get(done).filter(|_| plan.baseline)?;
    let requests = BASELINE_REQUESTS * plan.requests.len() as u64;
    Some(one_at_a_time(log, Purpose::Baseline, vec![lane], requests))
}

/// Load cannot make anything faster, so there is none if one user already misses an SLO.
pub fn gate(plan: &Plan, log: &RunLog, cells: &Cells, step: &Step) -> Option<Stop> {
    let place = describe_lane(plan, log, step.lanes[0]);
    RequestTypeId::zip(&plan.requests).find_map(|(request_type, request)| {
        let tally = tally_of(cells, step.id, |cell| cell.request_type == request_type);
        let always_fails = tally.counts[Count::Failed] == BASELINE_REQUESTS
            && tally.errors.keys().all(|kind| kind.is_permanent());
        let problem = if always_fails && request.slo.max_error_rate.is_some() {
            format!("every request failed ({})", tally.describe_errors()?)
        } else {
            let checks = judge_baseline(&request.slo, request.stream, &tally);
            checks.iter().find(|check| check.standing == Standing::Missed)?.to_string()
        };
        let detail =
            format!("with one user, {place} already misses the SLO of {}: {problem}", request.name);
        Some(Stop { reason: StopReason::Baseline, detail })
    })
}

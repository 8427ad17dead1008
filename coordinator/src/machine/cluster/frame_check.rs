//! Whether a frame makes sense, before any of it is believed.

use common::plan::Plan;
use common::{Cell, Lane, Micros, Results, RunLog, VariantId};
use proto::Frame;

use super::member::Member;

/// No working worker's estimate of run time is this far ahead.
const MAX_CLOCK_ERROR: Micros = Micros::from_secs(600);

#[derive(Debug, thiserror::Error)]
pub enum BadFrame {
    #[error("has {0}")]
    Malformed(#[from] proto::Malformed),
    #[error("is out of sequence")]
    OutOfSequence,
    #[error("names a step, endpoint, region or request type that is not its own")]
    ForeignCell,
    #[error("has results from the future")]
    FromTheFuture,
    #[error("reports more requests than it was given")]
    TooManyRequests,
    #[error("has accounts that do not add up")]
    Accounts,
}

/// Gives the frame's results, decoded.
pub fn check(
    now: Micros,
    plan: &Plan,
    log: &RunLog,
    member: &Member,
    frame: &Frame,
) -> Result<Results, BadFrame> {
    let results = frame.results.as_ref().map(Results::try_from).transpose()?.unwrap_or_default();
    if frame.sequence != member.log.acked_frame + 1 || frame.acked_lease > member.log.last_lease {
        return Err(BadFrame::OutOfSequence);
    }

    let is_its_lane = |lane: Lane| {
        Some(lane.region) == member.region && lane.endpoint.index() < plan.endpoints.len()
    };
    let is_its_cell = |cell: Cell| {
        let stages =
            log.steps.get(cell.step.index()).map_or(0, |logged| logged.step.shape.stages.len());
        is_its_lane(cell.lane)
            && cell.stage.index() < stages
            && cell.request_type.index() < plan.requests.len()
    };
    let records = frame.slowest.iter().chain(frame.traced.iter().flat_map(|traced| &traced.record));
    let mut cells =
        frame.pending.iter().map(|held| held.cell).chain(records.map(|record| record.cell));
    if !cells.all(|cell| cell.map(Cell::from).is_some_and(is_its_cell))
        || !results.pieces.keys().all(|key| is_its_cell(key.cell))
        || !frame.added.iter().all(|added| {
            plan.get(VariantId(added.variant)).is_some()
                && (added.endpoint as usize) < plan.endpoints.len()
                && (added.request_type as usize) < plan.requests.len()
        })
        || !results.flows.keys().all(|&(_, lane)| is_its_lane(lane))
    {
        return Err(BadFrame::ForeignCell);
    }

    let of_flows = results.flows.keys().map(|&(second, _)| second);
    let latest_second = results.pieces.keys().map(|key| key.second).chain(of_flows).max();
    if latest_second > Some((now + MAX_CLOCK_ERROR).whole_secs()) {
        return Err(BadFrame::FromTheFuture);
    }

    let outcomes = results.pieces.values().map(|totals| totals.tally.scheduled());
    let reported =
        outcomes.chain(frame.pending.iter().map(|held| held.requests)).fold(0, u64::saturating_add);
    if reported > member.log.open_requests().map(|(_, count)| count).sum() {
        return Err(BadFrame::TooManyRequests);
    }

    let (budget, account) = (frame.budget.unwrap_or_default(), member.log.account);
    if budget.spent < account.spent.0
        || !(account.returned.0..=account.granted.0).contains(&budget.returned)
    {
        return Err(BadFrame::Accounts);
    }
    Ok(results)
}

//! What the synthetic probes show of how a server counts a prompt.

use common::plan::Plan;
use common::{
    Calibration, Cells, Count, Lane, Probe, RequestTypeId, RunLog, SHORT_PROBE_TOKENS, Step,
    StepLog, cells_of, tally_of,
};

/// The steps so far that sent this probe on this lane.
pub fn attempts<'a>(
    plan: &Plan,
    log: &'a RunLog,
    lane: Lane,
    probe: Probe,
) -> impl DoubleEndedIterator<Item = &'a StepLog> + use<'a> {
    let is_one = move |step: &Step| step.probe() == Some(probe) && step.lanes.contains(&lane);
    log.steps_of(plan.variant.id).filter(move |logged| is_one(&logged.step))
}

pub fn calibration_of<'a>(plan: &Plan, log: &'a mut RunLog, lane: Lane) -> &'a mut Calibration {
    let variant = plan.variant.id;
    let known = log.calibrations.iter().position(|it| (it.variant, it.lane) == (variant, lane));
    let place = known.unwrap_or_else(|| {
        log.calibrations.push(Calibration::assumed(variant, lane));
        log.calibrations.len() - 1
    });
    &mut log.calibrations[place]
}

/// What the server counted for the first type's prompt, the last time that it answered this probe.
pub fn counted_input(
    plan: &Plan,
    log: &RunLog,
    cells: &Cells,
    lane: Lane,
    probe: Probe,
) -> Option<u64> {
    attempts(plan, log, lane, probe).rev().find_map(|logged| {
        let wanted = (lane, RequestTypeId(0));
        let tally =
            tally_of(cells, logged.step.id, |cell| (cell.lane, cell.request_type) == wanted);
        let mean =
            tally.counts[Count::InputTokens].checked_div(tally.counts[Count::CountedByUsage]);
        mean.filter(|&tokens| tokens > 0)
    })
}

pub fn learn(plan: &Plan, log: &mut RunLog, cells: &Cells, step: &Step, lane: Lane) {
    if step.probe() == Some(Probe::Short) {
        let tallies = cells_of(cells, step.id).filter(|(cell, _)| cell.lane == lane);
        let counted = tallies
            .map(|(_, totals)| &totals.tally.counts)
            .filter(|counts| counts[Count::CountedByUsage] > 0);
        let most = counted.map(|counts| counts[Count::InputTokens]).max();
        let calibration = calibration_of(plan, log, lane);
        if let Some(most) = most {
            let overhead = most.saturating_sub(SHORT_PROBE_TOKENS.into());
            calibration.overhead_tokens = overhead.try_into().unwrap_or(u32::MAX);
        }
    }
    let counts = tally_of(cells, step.id, |cell| cell.lane == lane).counts;
    let per_token = common::ratio(counts[Count::TextEvents], counts[Count::StreamedTokens]);
    if let Some(per_token) = per_token.filter(|&per_token| per_token > 1.0) {
        let known = &mut calibration_of(plan, log, lane).events_per_token;
        *known = Some((per_token * 1.5).ceil() as u32).max(*known);
    }
    if let Some(per_word) = tokens_per_word(plan, log, cells, lane) {
        calibration_of(plan, log, lane).tokens_per_word = Some(per_word);
    }
}

fn tokens_per_word(plan: &Plan, log: &RunLog, cells: &Cells, lane: Lane) -> Option<f64> {
    let [short, long] =
        [Probe::Short, Probe::Long].map(|probe| counted_input(plan, log, cells, lane, probe));
    let words = attempts(plan, log, lane, Probe::Long).next_back()?.step.input_tokens?;
    let slope = long?.checked_sub(short?)? as f64 / f64::from(words - SHORT_PROBE_TOKENS);
    // Outside this range the server is not counting the prompt at all.
    (0.25..=8.0).contains(&slope).then_some(slope)
}

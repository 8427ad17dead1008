//! The first requests of a run. They find a wrong URL, model or key, check that the output limit
//! holds, and measure how the server counts a prompt.

use common::plan::{Input, Pacing, Plan};
use common::{
    Calibration, Cells, Count, ErrorKind, Lane, PROBE_TOKENS, Purpose, RequestTypeId, RunLog, Step,
    Stop, StopReason, Tally, tally_of,
};

use super::next::{Next, describe_lane, one_at_a_time};

const SHORT_PROMPT: u32 = common::PROBE_PROMPT_TOKENS[0];
const LONG_PROMPT: u32 = common::PROBE_PROMPT_TOKENS[1];
const ATTEMPTS: usize = 3;

fn probe(
    log: &RunLog,
    request_types: Vec<RequestTypeId>,
    lanes: Vec<Lane>,
    input_tokens: u32,
) -> Next {
    let requests = request_types.len() as u64;
    let step = one_at_a_time(log, Purpose::Probe { request_types }, lanes, requests);
    Next::Step(Step { input_tokens: Some(input_tokens), ..step })
}

pub fn first(plan: &Plan, log: &RunLog, lanes: Vec<Lane>) -> Next {
    probe(log, plan.probed_types().collect(), lanes, SHORT_PROMPT)
}

/// What the server counted for the prompt in the lane's latest probe of this length.
fn counted_input(log: &RunLog, cells: &Cells, lane: Lane, length: u32) -> Option<u64> {
    probes_of(log, lane, length).rev().find_map(|step| {
        let tally = tally_of(cells, step.id, |cell| {
            cell.lane == lane && cell.request_type == RequestTypeId(0)
        });
        tally.counts[Count::InputTokens]
            .checked_div(tally.counts[Count::CountedByUsage])
            .filter(|&tokens| tokens > 0)
    })
}

fn probes_of(log: &RunLog, lane: Lane, length: u32) -> impl DoubleEndedIterator<Item = &Step> {
    let steps = log.steps.iter().map(|logged| &logged.step);
    steps.filter(move |step| {
        matches!(step.purpose, Purpose::Probe { .. })
            && step.input_tokens == Some(length)
            && step.lanes.contains(&lane)
    })
}

fn calibration_of(log: &mut RunLog, lane: Lane) -> &mut Calibration {
    let known = log.calibrations.iter().position(|calibration| calibration.lane == lane);
    let place = known.unwrap_or_else(|| {
        log.calibrations.push(Calibration::assumed(lane));
        log.calibrations.len() - 1
    });
    &mut log.calibrations[place]
}

/// Learns from a probe that has ended. `None` means that probing is over.
pub fn conclude(
    plan: &Plan,
    log: &mut RunLog,
    cells: &Cells,
    step: &Step,
    request_types: &[RequestTypeId],
) -> Option<Next> {
    if step.input_tokens == Some(LONG_PROMPT) {
        step.lanes.iter().for_each(|&lane| _ = calibrate_length(log, cells, lane));
        return None;
    }
    let mut again = Vec::new();
    for &lane in &step.lanes {
        let tally = tally_of(cells, step.id, |cell| cell.lane == lane);
        match examine(plan, log, lane, &tally) {
            Err(stop) => return Some(Next::Stop(stop)),
            Ok(answered) if answered >= request_types.len() as u64 => {}
            // A passing fault is the load's to measure, so the run goes on after a few.
            Ok(_) => again
                .extend((probes_of(log, lane, SHORT_PROMPT).count() < ATTEMPTS).then_some(lane)),
        }
        let of_lane = cells.iter().filter(|(cell, _)| (cell.step, cell.lane) == (step.id, lane));
        let counted = of_lane.filter(|(_, totals)| totals.tally.counts[Count::CountedByUsage] > 0);
        if let Some(most) = counted.map(|(_, totals)| totals.tally.counts[Count::InputTokens]).max()
        {
            calibration_of(log, lane).overhead_tokens =
                most.saturating_sub(SHORT_PROMPT.into()).try_into().unwrap_or(u32::MAX);
        }
    }
    if !again.is_empty() {
        return Some(probe(log, request_types.to_vec(), again, SHORT_PROMPT));
    }
    let is_synthetic = |input: &Input| matches!(input, Input::Synthetic(_));
    let has_lengths = plan.requests.iter().any(|request| is_synthetic(&request.input))
        || matches!(plan.load.shape.pacing, Pacing::Trace { .. });
    let lanes = log.calibrations.iter().map(|calibration| calibration.lane);
    let counted: Vec<_> =
        lanes.filter(|&lane| counted_input(log, cells, lane, SHORT_PROMPT).is_some()).collect();
    (has_lengths && plan.tokenizer.is_none() && !counted.is_empty())
        .then(|| probe(log, vec![RequestTypeId(0)], counted, LONG_PROMPT))
}

/// Gives how many probes were answered as they should be, or why the run must not start.
fn examine(plan: &Plan, log: &mut RunLog, lane: Lane, tally: &Tally) -> Result<u64, Stop> {
    let endpoint = &plan.endpoints[lane.endpoint];
    let place = describe_lane(plan, log, lane);
    let other_field = endpoint.other_limit_field(&log.regions[lane.region]);
    let refuse = |detail| Err(Stop { reason: StopReason::Probe, detail });
    let capped = log.cap.is_some() && tally.token_cost().0 > 0;
    // An unstreamed reply cannot be cut, so a second try must be affordable even if it overruns too.
    let affordable = log.cap.is_none_or(|cap| tally.token_cost().times(4) <= cap);
    let calibration = calibration_of(log, lane);
    let overran = tally.counts[Count::OverrunTokens] > 0;
    // After any other 400, a second try would bury the real cause under one about this field.
    let refusals = tally
        .errors
        .get(&ErrorKind::BadRequest)
        .into_iter()
        .flat_map(|errors| errors.messages.keys());
    let mut messages = refusals.map(|message| message.to_ascii_lowercase());
    let rejected = messages.any(|message| {
        ["max_tokens", "max_completion_tokens"].iter().any(|field| message.contains(field))
    });
    if ((overran && affordable) || rejected)
        && calibration.limit_field.is_none()
        && other_field.is_some()
    {
        calibration.limit_field = other_field;
        if probes_of(log, lane, SHORT_PROMPT).count() < ATTEMPTS {
            return Ok(0);
        }
    }
    if tally.errors.keys().any(|kind| kind.is_permanent()) {
        return refuse(format!(
            "{place} failed the probe ({})",
            tally.describe_errors().unwrap_or_default()
        ));
    }
    if overran && capped {
        let cause = format!("was asked for {PROBE_TOKENS} tokens and generated more");
        return refuse(format!("{place} {cause}, so no spend cap can hold there"));
    }
    // Neither of these would go better a second time, and a timeout is long.
    let final_failures = tally.errors_of(ErrorKind::Overrun) + tally.errors_of(ErrorKind::Timeout);
    Ok(tally.counts[Count::Succeeded] + final_failures)
}

fn calibrate_length(log: &mut RunLog, cells: &Cells, lane: Lane) -> Option<()> {
    let [short, long] =
        [SHORT_PROMPT, LONG_PROMPT].map(|length| counted_input(log, cells, lane, length));
    let slope = long?.checked_sub(short?)? as f64 / f64::from(LONG_PROMPT - SHORT_PROMPT);
    // Outside this range the server is not counting the prompt at all.
    (0.25..=8.0).contains(&slope).then(|| calibration_of(log, lane).tokens_per_word = Some(slope))
}

//! Which probe comes next, and whether the load may start.
//!
//! Under a cap no load starts until every probe has succeeded, as the cap rests on what they show.
//! Without a cap, a probe's temporary failure does not block the load, which will measure it.

use std::collections::BTreeSet;
use std::ops::Add;

use common::plan::Plan;
use common::{
    Cells, Count, ErrorKind, Lane, Micros, Money, Probe, Purpose, RequestTypeId, RunLog, Skip,
    SkipCause, Step, StepLog, Stop, StopReason, Tally, tally_of,
};

use super::calibration::{self, attempts, calibration_of};
use super::next::{Next, describe_lane, one_at_a_time};

const QUICK_ATTEMPTS: usize = 3;
const MAX_ROWS_TRIED: usize = 5;
/// A timeout that took longer is our own, and another would take as long.
const QUICK_TIMEOUT: Micros = Micros::from_secs(5);
/// Under a cap, the wait doubles from the first of these to the second.
const WAITS: [Micros; 2] = [Micros::from_millis(250), Micros::from_secs(8)];
const MAX_RETRY_TIME: Micros = Micros::from_secs(60);
/// Shorter than `MAX_RETRY_TIME`: a failed connect is more often a wrong address than a slow start.
const MAX_CONNECT_RETRY_TIME: Micros = Micros::from_secs(5);

/// What one lane's answers to a probe lead to.
enum Outcome {
    GoOn,
    TryAgain(Micros),
    TryRealLimit,
    Refuse(String),
}

fn step_of(
    plan: &Plan,
    log: &RunLog,
    probe: Probe,
    has_real_limit: bool,
    request_types: Vec<RequestTypeId>,
    lanes: Vec<Lane>,
) -> Step {
    let requests = request_types.len() as u64;
    let purpose =
        Purpose::Probe { request_types, streamed: probe == Probe::Streamed, has_real_limit };
    Step {
        input_tokens: probe.input_tokens(plan),

        ..one_at_a_time(plan, log, purpose, lanes, requests)
    }
}

fn has_real_limit(step: &Step) -> bool {
    matches!(step.purpose, Purpose::Probe { has_real_limit: true, .. })
}

/// Whether a probe has been answered only once it had the real limit.
fn needs_real_limit(plan: &Plan, log: &RunLog, cells: &Cells) -> bool {
    let mut tried = log
        .steps_of(plan.variant.id)
        .map(|logged| &logged.step)
        .filter(|step| has_real_limit(step));
    tried.any(|step| tally_of(cells, step.id, |_| true).counts[Count::Succeeded] > 0)
}

pub fn first(plan: &Plan, log: &RunLog, cells: &Cells, lanes: &[Lane]) -> Option<Next> {
    following(None, plan, log, cells, lanes)
}

fn following(
    last: Option<Probe>,
    plan: &Plan,
    log: &RunLog,
    cells: &Cells,
    lanes: &[Lane],
) -> Option<Next> {
    Probe::ALL.into_iter().filter(|&probe| Some(probe) > last).find_map(|probe| {
        let has_use = |&lane: &Lane| match probe {
            Probe::Streamed => plan.endpoints[lane.endpoint].can_stream(),
            Probe::Long => {
                calibration::counted_input(plan, log, cells, lane, Probe::Short).is_some()
            }
            Probe::Short | Probe::Own => true,
        };
        let lanes: Vec<_> = lanes.iter().copied().filter(has_use).collect();
        let request_types = probe.request_types(plan);
        (!lanes.is_empty() && !request_types.is_empty()).then(|| {
            Next::Step(step_of(
                plan,
                log,
                probe,
                needs_real_limit(plan, log, cells),
                request_types,
                lanes,
            ))
        })
    })
}

/// Learns from a probe that has ended. `None` means that probing is over.
pub fn conclude(
    plan: &Plan,
    log: &mut RunLog,
    cells: &Cells,
    step: &Step,
    all_lanes: &[Lane],
) -> Option<Next> {
    let (probe, Purpose::Probe { request_types, .. }) = (step.probe()?, &step.purpose) else {
        return None;
    };
    let (mut lanes, mut types, mut wait, mut cause) =
        (Vec::new(), BTreeSet::new(), Micros::ZERO, None);
    let mut real_limit = has_real_limit(step);
    for &lane in &step.lanes {
        calibration::learn(plan, log, cells, step, lane);
        let is_unanswered = |&&request_type: &&RequestTypeId| {
            let tally = tally_of(cells, step.id, |cell| {
                (cell.lane, cell.request_type) == (lane, request_type)
            });
            tally.counts[Count::Succeeded] == 0 || tally.counts[Count::OverrunTokens] > 0
        };
        let unanswered: Vec<_> = request_types.iter().filter(is_unanswered).collect();
        if unanswered.is_empty() {
            continue;
        }
        let tally = tally_of(cells, step.id, |cell| cell.lane == lane);
        let place = describe_lane(plan, log, lane);
        match after_failure(plan, log, cells, probe, lane, &tally) {
            Outcome::GoOn => {}
            // A prompt that is too long for the server says nothing against a grid's other variants.
            Outcome::Refuse(why) if plan.is_in_a_grid() && refuses_own_prompt(probe, &tally) => {
                let (variant, endpoint, reason) =
                    (step.variant, lane.endpoint, format!("its prompt {why}"));
                log.skips.push(Skip {
                    variant,
                    endpoint,
                    from: None,
                    cause: SkipCause::Probe,
                    reason,
                });
            }
            Outcome::Refuse(why) => {
                return Some(Next::Stop(Stop {
                    reason: StopReason::Probe,
                    detail: format!("{place} {why}"),
                }));
            }
            Outcome::TryRealLimit => {
                real_limit = true;
                lanes.push(lane);
                types.extend(unanswered);
            }
            Outcome::TryAgain(after) => {
                lanes.push(lane);
                types.extend(unanswered);
                if after > wait {
                    (wait, cause) = (after, Some(format!("{place} {}", failed(&tally))));
                }
            }
        }
    }
    if lanes.is_empty() {
        return following(Some(probe), plan, log, cells, all_lanes);
    }
    let step = step_of(plan, log, probe, real_limit, types.into_iter().collect(), lanes);
    Some(match cause {
        Some(cause) => Next::Retry { step, wait, cause },
        None => Next::Step(step),
    })
}

fn refuses_own_prompt(probe: Probe, tally: &Tally) -> bool {
    let is_refusal = tally.errors.keys().eq([&ErrorKind::BadRequest]);
    probe == Probe::Own && is_refusal && tally.counts[Count::OverrunTokens] == 0
}

fn failed(tally: &Tally) -> String {
    format!(
        "failed the probe ({})",
        tally.describe_errors().unwrap_or("its result was lost".into())
    )
}

fn after_failure(
    plan: &Plan,
    log: &mut RunLog,
    cells: &Cells,
    probe: Probe,
    lane: Lane,
    tally: &Tally,
) -> Outcome {
    use ErrorKind::*;
    let has = |kinds: &[ErrorKind]| kinds.iter().any(|&kind| tally.errors_of(kind) > 0);
    let overran = tally.counts[Count::OverrunTokens] > 0;
    let may_have_cost = tally.cost().possible() > Money::ZERO;
    let attempts_made = attempts(plan, log, lane, probe).count();
    let has_quick_attempts = attempts_made < QUICK_ATTEMPTS;

    if switch_limit_field(plan, log, lane, tally) {
        return Outcome::TryAgain(Micros::ZERO);
    }
    if overran && may_have_cost && log.cap.is_some() {
        return Outcome::Refuse(
            "generated more than the probe's output limit, so no spend cap can hold there".into(),
        );
    }
    // A gateway may derive a thinking budget that a short limit leaves no room for.
    let has_tried_real_limit =
        attempts(plan, log, lane, probe).any(|logged| has_real_limit(&logged.step));
    if is_about_the_limit(tally, &["token", "limit", "budget"])
        && !has_tried_real_limit
        && probe != Probe::Long
    {
        if log.steps_of(plan.variant.id).all(|logged| logged.step.probe() == Some(probe)) {
            calibration_of(plan, log, lane).limit_field = None;
        }
        return Outcome::TryRealLimit;
    }
    let is_refused = has(&[BadRequest, NotFound, Malformed]);
    match probe {
        // The endpoint may not support streaming. Its load is unstreamed, so it can still run.
        Probe::Streamed if is_refused || (may_have_cost && !has_quick_attempts) => {
            return Outcome::GoOn;
        }
        // This probe is optional. Without it, prompt lengths are less exact and reservations
        // larger.
        Probe::Long if is_refused || log.cap.is_none() => return Outcome::GoOn,
        // The next attempt takes another row.
        Probe::Own if has(&[BadRequest]) && attempts_made < MAX_ROWS_TRIED => {
            return Outcome::TryAgain(Micros::ZERO);
        }
        _ => {}
    }
    let may_pass =
        |kind: &ErrorKind| !kind.is_permanent() || (*kind == Connect && log.cap.is_some());
    if !tally.errors.keys().all(may_pass) {
        return Outcome::Refuse(failed(tally));
    }
    if log.cap.is_none() || (overran && !may_have_cost) {
        let was_slow = has(&[Timeout])
            && Micros(tally.counts[Count::BusyMicros])
                >= QUICK_TIMEOUT.min(plan.load.timeouts.total);
        let is_worth_repeating = has_quick_attempts && !overran && !was_slow;
        return if is_worth_repeating { Outcome::TryAgain(Micros::ZERO) } else { Outcome::GoOn };
    }
    let wait_after = |attempt: usize| WAITS[0].times(1 << attempt.min(16)).min(WAITS[1]);
    let time_of = |logged: &StepLog| {
        Micros(tally_of(cells, logged.step.id, |cell| cell.lane == lane).counts[Count::BusyMicros])
    };
    // The time counts from the first failure. A wait may have been longer than ours, by `Retry-After`.
    let wait_before = |logged: &StepLog| {
        let earlier = &log.steps[logged.step.id.index() - 1];
        logged.clock.start - earlier.ended.unwrap_or(logged.clock.start)
    };
    let retries = attempts(plan, log, lane, probe)
        .skip(1)
        .map(|logged| wait_before(logged) + time_of(logged));
    let tried = retries.fold(wait_after(attempts_made - 1), Add::add);
    let limit = if has(&[Connect]) { MAX_CONNECT_RETRY_TIME } else { MAX_RETRY_TIME };
    if tried <= limit {
        return Outcome::TryAgain(wait_after(attempts_made - 1));
    }
    Outcome::Refuse(format!(
        "{} {attempts_made} times, and under a cap no load starts without it",
        failed(tally)
    ))
}

/// Moves to the output limit's other name, if the usual one was rejected or ignored.
fn switch_limit_field(plan: &Plan, log: &mut RunLog, lane: Lane, tally: &Tally) -> bool {
    let other = plan.endpoints[lane.endpoint].other_limit_field(&log.regions[lane.region]);
    // A second try must be affordable even if it overruns too.
    let affordable = log.cap.is_none_or(|cap| tally.cost().possible().times(4) <= cap);
    let ignored = tally.counts[Count::OverrunTokens] > 0 && affordable;
    // After any other 400, a second try would bury the real cause under one about this field.
    let rejected = is_about_the_limit(tally, &["max_tokens", "max_completion_tokens"]);
    if !(ignored || rejected) || other.is_none() {
        return false;
    }
    let field = &mut calibration_of(plan, log, lane).limit_field;
    let is_new = field.is_none();
    *field = other;
    is_new
}

/// Whether a request was refused as bad, in words that hold one of `signs`.
fn is_about_the_limit(tally: &Tally, signs: &[&str]) -> bool {
    let refusals = tally.errors.get(&ErrorKind::BadRequest).into_iter();
    let mut messages =
        refusals.flat_map(|errors| errors.messages.keys()).map(|it| it.to_ascii_lowercase());
    messages.any(|message| signs.iter().any(|sign| message.contains(sign)))
}

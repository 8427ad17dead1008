//! Ending a search's step once it cannot pass, to save time and money.

use common::judge::{Standing, worst};
use common::plan::Input;
use common::{
    Cells, Count, Metric, Micros, Purpose, RequestTypeId, RunLog, RunSpec, StepLog, Study,
};

use super::queue::dispersion;
use super::trial::Judged;

/// Fewer requests than this say little about the pace of the rest.
const MIN_REQUESTS_FOR_A_PACE: u64 = 20;
/// How many standard deviations are far beyond chance.
const MARGIN: f64 = 4.0;

/// Whether the current step of a search has already failed beyond repair.
pub fn is_hopeless(
    spec: &RunSpec,
    log: &RunLog,
    cells: &Cells,
    in_flight: u64,
    now: Micros,
) -> bool {
    let (Some(Study::Search { .. }), Some(logged)) = (&spec.study, log.steps.last()) else {
        return false;
    };
    let StepLog { step, clock, ended, .. } = logged;
    let is_offering = step.is_load()
        && ended.or(clock.stopped_at).is_none()
        && clock.steady_until.is_none_or(|until| now < until)
        && clock.offset(now) < step.shape.duration()
        && !clock.pauses.iter().any(|pause| pause.contains(now));
    // The log's time moves on at least once a second, so this looks about that often.
    if !is_offering || now.whole_secs() == log.now.whole_secs() {
        return false;
    }
    let warmup = step.shape.stages.iter().filter(|stage| stage.warmup).find_map(|it| it.duration);
    let warmup = warmup.unwrap_or_default();
    let progress =
        Progress { elapsed: clock.offset(now) - warmup, length: step.shape.duration() - warmup };
    let loads = Judged::all(&spec.plan, log, cells, logged);
    loads.iter().any(|load| misses_whatever_follows(load, progress))
        || is_piling_up(&loads[0], now, in_flight as f64 / loads.len() as f64)
}

/// Of the measured time.
#[derive(Clone, Copy)]
struct Progress {
    elapsed: Micros,
    length: Micros,
}

/// Whether the SLO is missed even if all the requests still to end are perfect.
fn misses_whatever_follows(load: &Judged, progress: Progress) -> bool {
    let shape = &load.logged.step.shape;
    let all_weights: f64 = load.plan.requests.iter().map(|request| request.weight).sum();
    RequestTypeId::zip(&load.plan.requests).any(|(request_type, request)| {
        let mut tally = load.tally(Some(request_type));
        let so_far = tally.scheduled();
        let is_one_turn = request.turns.is_none() && !matches!(request.input, Input::Dataset(_));
        let by_time = if is_one_turn && !shape.is_closed_loop() {
            let share = request.weight / all_weights;
            let expected = shape.level() * progress.length.as_secs_f64() * share;
            expected + MARGIN * (expected * (dispersion(shape) + 1.0 - share)).sqrt()
        } else if so_far >= MIN_REQUESTS_FOR_A_PACE {
            2.0 * so_far as f64 * progress.length.as_secs_f64() / progress.elapsed.as_secs_f64()
        } else {
            f64::INFINITY
        };
        let most = by_time.min(shape.requests.map_or(f64::INFINITY, |count| count as f64));
        most.is_finite() && {
            // An objective is missed only if it is so when every unknown request is good.
            tally.add(Count::Unknown, (most.ceil() as u64).saturating_sub(so_far));
            worst(&load.check_requests(request, &tally)) == Standing::Missed
        }
    })
}

/// Whether, by the third quarter, far more is in flight than the rate and the latency explain.
fn is_piling_up(load: &Judged, now: Micros, in_flight: f64) -> bool {
    let StepLog { step, clock, .. } = load.logged;
    let mut quarters = step.shape.steady_offsets();
    let (Some((first_quarter, _)), Some((_, third))) = (quarters.next(), quarters.nth(1)) else {
        return false;
    };
    let (mut longest_healthy, mut slowest_early_ms) = (None, 0.0_f64);
    for (cell, totals) in load.cells {
        let (logged, e2e) = (&load.log.steps[cell.step], &totals.tally.latencies[Metric::E2e]);
        let passed = logged.trial.as_ref().is_some_and(|trial| trial.passed);
        if passed || logged.step.purpose == Purpose::Baseline {
            longest_healthy = longest_healthy.max(e2e.exact().map(|exact| exact.max));
        } else if (cell.step, cell.stage) == (step.id, first_quarter) {
            slowest_early_ms = slowest_early_ms.max(e2e.mean_ms().unwrap_or(0.0));
        }
    }
    // Without a healthy step to go by, long requests would look like a queue.
    let Some(longest_healthy) = longest_healthy else { return false };
    let latency_s = (2.0 * longest_healthy.as_secs_f64()).max(slowest_early_ms / 1e3);
    let turns = load.plan.requests.iter().filter_map(|request| request.turns);
    let rate = step.shape.level() * turns.map(|turns| turns.mean()).fold(1.0, f64::max);
    let arrivals = rate * clock.offset(now).as_secs_f64();
    let by_chance = MARGIN * (arrivals * dispersion(&step.shape)).sqrt();
    clock.offset(now) >= third.from && in_flight > rate * latency_s + arrivals / 10.0 + by_chance
}

//! What a run does next: probes, then a baseline on each lane in turn, then its load.

use common::judge::{Standing, judge_baseline};
use common::plan::{Plan, Shape, Stage};
use common::{
    BASELINE_REQUESTS, Cell, Cells, Count, Lane, Purpose, RunLog, RunSpec, Step, Stop, StopReason,
    Tally,
};

use super::stop_rules::describe_errors;
use super::{probe, study};

#[expect(clippy::large_enum_variant, reason = "there is one for each step, and it is never stored")]
pub enum Next {
    Step(Step),
    Stop(Stop),
}

pub fn tally_of(cells: &Cells, step: u32, wanted: impl Fn(&Cell) -> bool) -> Tally {
    let of_step =
        cells.range(Cell { step, ..Cell::default() }..Cell { step: step + 1, ..Cell::default() });
    of_step.filter(|(cell, _)| wanted(cell)).map(|(_, totals)| &totals.tally).sum()
}

/// A lane in words.
pub fn place_of(plan: &Plan, log: &RunLog, lane: Lane) -> String {
    let endpoint = &plan.endpoints[lane.endpoint as usize].name;
    match &log.regions[..] {
        [_] => format!("endpoint {endpoint}"),
        regions => format!("endpoint {endpoint}, from {},", regions[lane.region as usize]),
    }
}

pub fn one_at_a_time(log: &RunLog, purpose: Purpose, lanes: Vec<Lane>, requests: u64) -> Step {
    let name = if purpose == Purpose::Baseline { "baseline" } else { "probe" };
    let shape = Shape {
        stages: vec![Stage::level(name, 1.0, None)],
        requests: Some(requests),
        ..Shape::default()
    };
    Step { id: log.steps.len() as u32, purpose, shape, lanes, input_tokens: None }
}

/// Draws the conclusions from the last step, which has ended, and chooses the next.
pub fn next(spec: &RunSpec, log: &mut RunLog, cells: &Cells) -> Next {
    let plan = &spec.plan;
    let regions = 0..log.regions.len() as u32;
    let lanes: Vec<_> = (0..plan.endpoints.len() as u32)
        .flat_map(|endpoint| regions.clone().map(move |region| Lane { endpoint, region }))
        .collect();
    let concluded = match log.steps.last().map(|logged| logged.step.clone()) {
        None => (!plan.cold_start).then(|| probe::first(plan, log, lanes.clone())),
        Some(step) => match &step.purpose {
            Purpose::Probe { request_types } => {
                probe::conclude(plan, log, cells, &step, request_types)
            }
            Purpose::Baseline => gate(plan, log, cells, &step).map(Next::Stop),
            Purpose::Load { .. } => None,
        },
    };
    if let Some(next) = concluded {
        return next;
    }
    // Lanes may share a server, so each has its baseline alone.
    let baselines =
        log.steps.iter().filter(|logged| logged.step.purpose == Purpose::Baseline).count();
    if let Some(&lane) = lanes.get(baselines).filter(|_| plan.baseline) {
        let requests = BASELINE_REQUESTS * plan.requests.len() as u64;
        return Next::Step(one_at_a_time(log, Purpose::Baseline, vec![lane], requests));
    }
    match study::next_load(spec, log, cells, lanes) {
        Some(step) => Next::Step(step),
        None => Next::Stop(Stop { reason: StopReason::Completed, detail: String::new() }),
    }
}

/// Load cannot make anything faster, so there is none if one user already misses an SLO.
fn gate(plan: &Plan, log: &RunLog, cells: &Cells, step: &Step) -> Option<Stop> {
    let place = place_of(plan, log, step.lanes[0]);
    (0..).zip(&plan.requests).find_map(|(request_type, request)| {
        let tally = tally_of(cells, step.id, |cell| cell.request_type == request_type);
        let always_fails = tally.counts[Count::Failed] == BASELINE_REQUESTS
            && tally.errors.keys().all(|kind| kind.is_permanent());
        let problem = if always_fails && request.slo.max_error_rate.is_some() {
            format!("every request failed ({})", describe_errors(&tally))
        } else {
            let checks = judge_baseline(&request.slo, request.stream, &tally);
            checks.iter().find(|check| check.standing == Standing::Missed)?.to_string()
        };
        let detail =
            format!("with one user, {place} already misses the SLO of {}: {problem}", request.name);
        Some(Stop { reason: StopReason::Baseline, detail })
    })
}

//! What a run does next: probes, then a baseline on each lane in turn, then its load. In a grid every
//! variant is probed first, and then each in turn has its baseline and its loads.
//!
//! Every choice follows from what the journal holds, so a resumed run carries on where it was.

mod baseline;
mod calibration;
mod next;
mod probe;
mod study;

use common::plan::Plan;
use common::{
    Cells, EndpointId, Lane, Purpose, RegionId, RunLog, RunSpec, RunView, SkipCause, Step, Stop,
    StopReason,
};
use workload::Workload;

pub use self::next::Next;

/// Draws the conclusions from the last step, which has ended, and chooses the next.
pub fn next(spec: &RunSpec, workload: &Workload, log: &mut RunLog, cells: &Cells) -> Next {
    let regions = RegionId::of(&log.regions);
    let lanes: Vec<_> = EndpointId::of(&spec.plan.endpoints)
        .flat_map(|endpoint| regions.clone().map(move |region| Lane { endpoint, region }))
        .collect();
    let last = log.steps.last().map(|logged| logged.step.clone());
    if let Some(next) = conclude(spec, log, cells, last.as_ref(), &lanes) {
        return next;
    }
    let current = last.filter(|step| step.probe().is_none()).map_or(0, |step| step.variant.index());
    let of_variant = |plan: &Plan| {
        let run = RunView { plan, log, cells };
        let mut lanes = lanes.clone();
        lanes.retain(|lane| log.skip_of(plan.variant.id, lane.endpoint, None).is_none());
        let load = study::next_load(spec, run, lanes.clone())?;
        Some(baseline::next(spec, run, workload, &lanes).unwrap_or(load))
    };
    let step = spec.plan.variants().skip(current).find_map(of_variant);
    step.map_or_else(|| Next::Stop(end(spec, log)), Next::Step)
}

/// `None` once the probes are over, unless the run is to stop.
fn conclude(
    spec: &RunSpec,
    log: &mut RunLog,
    cells: &Cells,
    last: Option<&Step>,
    lanes: &[Lane],
) -> Option<Next> {
    let first_probe = |log: &RunLog, done| {
        spec.plan.variants().skip(done).find_map(|plan| probe::first(plan, log, cells, lanes))
    };
    let Some(step) = last else { return first_probe(log, 0) };
    let plan = spec.plan.of(step);
    let run = RunView { plan, log, cells };
    match step.purpose {
        Purpose::Probe { .. } => probe::conclude(plan, log, cells, step, lanes)
            .or_else(|| first_probe(log, step.variant.index() + 1)),
        Purpose::Baseline if plan.is_in_a_grid() => {
            let skip = baseline::skip(spec, run, step);
            log.skips.extend(skip);
            None
        }
        Purpose::Baseline => baseline::gate(spec, run, step).map(Next::Stop),
        Purpose::Load { .. } => {
            let skips = study::skip::after(spec, run, step);
            log.skips.extend(skips);
            None
        }
    }
}

/// A grid in which no variant could be loaded ends as any other run would for that cause.
fn end(spec: &RunSpec, log: &RunLog) -> Stop {
    let has_loads = log.steps.iter().any(|logged| logged.step.is_load());
    let Some(skip) = log.skips.last().filter(|_| !has_loads) else {
        return Stop { reason: StopReason::Completed, detail: String::new() };
    };
    let reason = match skip.cause {
        SkipCause::Probe => StopReason::Probe,
        _ => StopReason::Baseline,
    };
    let variant = spec.plan.get(skip.variant).map(|plan| plan.variant.to_string());
    let (variant, why) = (variant.unwrap_or_default(), &skip.reason);
    Stop { reason, detail: format!("every variant was skipped; with {variant}, {why}") }
}

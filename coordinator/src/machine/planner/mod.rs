//! What a run does next: probes, then a baseline on each lane in turn, then its load.
//!
//! Every choice follows from what the journal holds, so a resumed run carries on where it was.

mod baseline;
mod calibration;
mod next;
mod probe;
mod study;

use common::{
    Cells, EndpointId, Lane, Purpose, RegionId, RunLog, RunSpec, RunView, Stop, StopReason,
};
use workload::Workload;

pub use self::next::Next;

/// Draws the conclusions from the last step, which has ended, and chooses the next.
pub fn next(spec: &RunSpec, workload: &Workload, log: &mut RunLog, cells: &Cells) -> Next {
    let plan = &spec.plan;
    let regions = RegionId::of(&log.regions);
    let lanes: Vec<_> = EndpointId::of(&plan.endpoints)
        .flat_map(|endpoint| regions.clone().map(move |region| Lane { endpoint, region }))
        .collect();
    let concluded = match log.steps.last().map(|logged| logged.step.clone()) {
        None => probe::first(plan, log, cells, &lanes),
        Some(step) => match &step.purpose {
            Purpose::Probe { .. } => probe::conclude(plan, log, cells, &step, &lanes),
            Purpose::Baseline => {
                baseline::gate(spec, RunView { plan, log, cells }, &step).map(Next::Stop)
            }
            Purpose::Load { .. } => None,
        },
    };
    let run = RunView { plan, log, cells };
    concluded
        .or_else(|| {
            baseline::next(run, workload, &lanes)
                .or_else(|| study::next_load(spec, run, lanes))
                .map(Next::Step)
        })
        .unwrap_or(Next::Stop(Stop { reason: StopReason::Completed, detail: String::new() }))
}

//! The load steps of a run.

use common::{Cells, Lane, Purpose, RunLog, RunSpec, Step};

pub fn next_load(
    spec: &RunSpec,
    log: &mut RunLog,
    _cells: &Cells,
    lanes: Vec<Lane>,
) -> Option<Step> {
    let is_first = !log.steps.iter().any(|logged| logged.step.is_load());
    let (id, shape) = (log.steps.len() as u32, spec.plan.load.shape.clone());
    is_first.then_some(Step {
        id,
        purpose: Purpose::Load { level: None },
        shape,
        lanes,
        input_tokens: None,
    })
}

/// Whether the current step of a search has already failed beyond repair.
pub fn is_hopeless(
    _spec: &RunSpec,
    _log: &RunLog,
    _cells: &Cells,
    _members: &[super::Member],
    _now: common::Micros,
) -> bool {
    false
}

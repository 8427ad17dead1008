//! What the planner can decide, and the pieces that probes and baselines share.

use common::plan::{Plan, Shape, Stage};
use common::{Lane, Micros, Purpose, RunLog, Sizing, Step, Stop};

pub enum Next {
    Step(Step),
    /// A probe failed for this cause, and is sent again after a wait.
    Retry {
        step: Step,
        wait: Micros,
        cause: String,
    },
    Stop(Stop),
}

/// A lane in words, as the subject of a sentence.
pub fn describe_lane(plan: &Plan, log: &RunLog, lane: Lane) -> String {
    let endpoint = &plan.endpoints[lane.endpoint].name;
    match &log.regions[..] {
        [_] => format!("endpoint {endpoint}"),
        regions => format!("endpoint {endpoint}, from {},", regions[lane.region]),
    }
}

pub fn one_at_a_time(log: &RunLog, purpose: Purpose, lanes: Vec<Lane>, requests: u64) -> Step {
    let name = if purpose == Purpose::Baseline { "baseline" } else { "probe" };
    let stages = vec![Stage::level(name, 1.0, None)];
    let shape = Shape { stages, requests: Some(requests), ..Shape::default() };
    Step {
        id: log.next_step_id(),
        purpose,
        shape,
        lanes,
        input_tokens: None,
        sizing: Sizing::Fixed,
        variant: Default::default(),
    }
}

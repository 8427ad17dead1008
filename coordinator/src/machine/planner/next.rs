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
    let region = (log.regions.len() > 1).then(|| format!(", from {}", log.regions[lane.region]));
    let variant = plan.is_in_a_grid().then(|| format!(", with {}", plan.variant));
    let aside: String = region.into_iter().chain(variant).collect();
    format!("endpoint {endpoint}{aside}{}", if aside.is_empty() { "" } else { "," })
}

pub fn one_at_a_time(
    plan: &Plan,
    log: &RunLog,
    purpose: Purpose,
    lanes: Vec<Lane>,
    requests: u64,
) -> Step {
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
        variant: plan.variant.id,
    }
}

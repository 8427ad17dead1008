//! The load steps of a run: one, a sweep's ladder, or a search's trials. A grid has a ladder or a
//! search for each variant.

mod neighbours;
mod search;
pub mod skip;

use common::assessment::Assessment;
use common::study::{Trial, sweep_shape};
use common::{Axis, EndpointId, Lane, Purpose, RunSpec, RunView, Sizing, Step, Study};

use self::search::Search;

/// The levels of a sweep that come after those that the view's variant has had.
fn levels_left<'a>(run: RunView, levels: &'a [f64]) -> &'a [f64] {
    let last = run.steps().rev().find_map(|logged| logged.step.level());
    &levels[levels.iter().position(|&level| Some(level) == last).map_or(0, |place| place + 1)..]
}

/// The next load of the view's variant, if there is one. The last step has ended.
pub fn next_load(spec: &RunSpec, run: RunView, mut lanes: Vec<Lane>) -> Option<Step> {
    let (plan, variant) = (run.plan, run.plan.variant.id);
    let profile = &plan.load.shape;
    let mut sizing = if plan.load.auto_length { Sizing::Auto } else { Sizing::Fixed };
    let (level, shape, input_tokens) = match spec.study {
        None => run.steps().all(|it| !it.step.is_load()).then(|| (None, profile.clone(), None))?,
        Some(Study::Sweep { axis, ref levels, .. }) => {
            let is_wanted =
                |lane: &Lane, level| run.log.skip_of(variant, lane.endpoint, Some(level)).is_none();
            let mut left = levels_left(run, levels).iter().copied();
            let level = left.find(|&level| lanes.iter().any(|lane| is_wanted(lane, level)))?;
            lanes.retain(|lane| is_wanted(lane, level));
            match axis {
                Axis::InputTokens => (Some(level), profile.clone(), Some(level as u32)),
                Axis::None => (Some(level), profile.clone(), None),
                Axis::Rate | Axis::Concurrency => (Some(level), sweep_shape(plan, level), None),
            }
        }
        Some(Study::Search { axis, precision, max_steps }) => {
            let mut searches: Vec<_> = EndpointId::of(&plan.endpoints)
                .filter(|&endpoint| lanes.iter().any(|lane| lane.endpoint == endpoint))
                .filter(|&endpoint| Assessment::baseline_miss(run, endpoint).is_none())
                .map(|endpoint| {
                    let trials = Trial::all(run, endpoint);
                    Search { run, axis, precision, max_steps: max_steps as usize, endpoint, trials }
                })
                .collect();
            // Endpoints take turns, so that a cap leaves each with as good a range as the others.
            searches.sort_by_key(|search| search.trials.len());
            let (search, mut level);
            (search, (level, sizing)) = searches.iter().find_map(|it| Some((it, it.next()?)))?;
            let mut pace = search.pace();
            if search.trials.is_empty() {
                pace.was_refused = neighbours::was_refused(run, search.endpoint);
                level = neighbours::first_level(spec, run, axis, search.endpoint).unwrap_or(level);
            }
            lanes.retain(|lane| lane.endpoint == search.endpoint);
            (Some(level), sizing.shape(plan, level, pace), None)
        }
    };
    let (id, purpose) = (run.log.next_step_id(), Purpose::Load { level });
    Some(Step { id, purpose, shape, lanes, input_tokens, sizing, variant })
}

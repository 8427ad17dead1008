//! The load steps of a run: one, a sweep's ladder, or a search's trials.

mod search;

use common::assessment::Assessment;
use common::study::Trial;
use common::{Axis, EndpointId, Lane, Purpose, RunSpec, RunView, Sizing, Step, Study};

use self::search::Search;

/// The next load, if there is one. The last step has ended.
pub fn next_load(spec: &RunSpec, run: RunView, mut lanes: Vec<Lane>) -> Option<Step> {
    let profile = &spec.plan.load.shape;
    let loads_done = run.log.steps.iter().filter(|logged| logged.step.is_load()).count();
    let mut sizing = if spec.plan.load.auto_length { Sizing::Auto } else { Sizing::Fixed };
    let (level, shape, input_tokens) = match spec.study {
        None => (loads_done == 0).then(|| (None, profile.clone(), None))?,
        Some(Study::Sweep { axis, ref levels }) => match (axis, *levels.get(loads_done)?) {
            (Axis::InputTokens, tokens) => (Some(tokens), profile.clone(), Some(tokens as u32)),
            (_, level) => (Some(level), profile.at_level(level), None),
        },
        Some(Study::Search { axis, precision, max_steps }) => {
            let mut searches: Vec<_> = EndpointId::of(&spec.plan.endpoints)
                .filter(|&endpoint| Assessment::baseline_miss(run, endpoint).is_none())
                .map(|endpoint| {
                    let trials = Trial::all(run, endpoint);
                    Search { run, axis, precision, max_steps: max_steps as usize, endpoint, trials }
                })
                .collect();
            // Endpoints take turns, so that a cap leaves each with as good a range as the others.
            searches.sort_by_key(|search| search.trials.len());
            let (search, level);
            (search, (level, sizing)) = searches.iter().find_map(|it| Some((it, it.next()?)))?;
            lanes.retain(|lane| lane.endpoint == search.endpoint);
            (Some(level), sizing.shape(&spec.plan, level, search.pace()), None)
        }
    };
    let id = run.log.next_step_id();
    Some(Step {
        id,
        purpose: Purpose::Load { level },
        shape,
        lanes,
        input_tokens,
        sizing,
        variant: run.plan.variant.id,
    })
}

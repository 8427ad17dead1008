//! The load steps of a run: one, a sweep's ladder, or a search's trials.

mod bracket;
mod hopeless;
mod queue;
#[cfg(test)]
mod tests;
mod trial;

use common::{Axis, Cells, Lane, Purpose, RunLog, RunSpec, Step, Study};

pub use self::hopeless::is_hopeless;

/// Concludes the last step, which has ended, and chooses the next load if there is one.
pub fn next_load(
    spec: &RunSpec,
    log: &mut RunLog,
    cells: &Cells,
    lanes: Vec<Lane>,
) -> Option<Step> {
    let profile = &spec.plan.load.shape;
    let loads_done = log.steps.iter().filter(|logged| logged.step.is_load()).count();
    let (level, shape, input_tokens) = match spec.study {
        None => (loads_done == 0).then(|| (None, profile.clone(), None))?,
        Some(Study::Sweep { axis, ref levels }) => match (axis, *levels.get(loads_done)?) {
            (Axis::InputTokens, tokens) => (Some(tokens), profile.clone(), Some(tokens as u32)),
            (_, level) => (Some(level), profile.at_level(level), None),
        },
        Some(Study::Search { axis, precision, max_steps }) => {
            let findings = trial::judge_all(&spec.plan, log, cells);
            if let Some((logged, finding)) = log.steps.last_mut().zip(findings.last()) {
                logged.trial = Some(finding.trial());
            }
            let level = bracket::next_level(axis, precision, profile.level(), &findings)
                .filter(|_| loads_done < max_steps as usize)?;
            (Some(level), queue::in_quarters(profile.at_level(level)), None)
        }
    };
    let id = log.next_step_id();
    Some(Step { id, purpose: Purpose::Load { level }, shape, lanes, input_tokens })
}

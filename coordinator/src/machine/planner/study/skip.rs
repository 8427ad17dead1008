//! The cells of a sweep that are not worth running, once a lighter one is overloaded.

use common::assessment::Outcome;
use common::study::{Grade, Trial, knee};
use common::{
    EndpointId, ErrorKind, RunSpec, RunView, Skip, SkipCause, SkipRule, Step, Study, VariantId,
};

/// An open loop is clearly overloaded if its queue grows and it is served under this share of its rate.
const SERVED_SHARE: f64 = 0.9;
/// Fewer requests that mostly fail may have met one stall.
const MIN_REQUESTS: u64 = 20;

/// Why no heavier load is worth sending, and whether that holds for longer prompts and replies too.
/// It need not in a closed loop or under a rate limit, where longer requests are also fewer.
fn evidence(run: RunView, rule: SkipRule, trials: &[Trial]) -> Option<(String, bool)> {
    let trial = trials.last().filter(|it| it.grade.is_some_and(|it| it != Grade::Disturbed))?;
    let (assessment, tally) = (&trial.assessment, &trial.assessment.tally);
    let is_missed = trial.grade == Some(Grade::TooHeavy) && assessment.outcome() == Outcome::Missed;
    let is_open = !run.plan.load.shape.is_closed_loop();
    let served = Trial::ceiling(run, std::slice::from_ref(trial)).filter(|_| is_open);
    let refused = tally.errors_of(ErrorKind::RateLimited) + tally.errors_of(ErrorKind::Timeout);
    if let Some(served) = served.filter(|&served| served < trial.level * SERVED_SHARE) {
        let share = 100.0 * served / trial.level;
        Some((format!("the queue grew, and {share:.0}% of the rate was served"), true))
    } else if is_missed && rule == SkipRule::Missed {
        Some(("the SLO was clearly missed".into(), true))
    } else if tally.sent() >= MIN_REQUESTS && refused * 2 > tally.sent() {
        Some(("most requests timed out or were rate limited".into(), false))
    } else if is_missed && knee(run.plan, trials).is_some_and(|knee| knee < trial.level) {
        Some(("the SLO was clearly missed, and throughput had stopped growing".into(), false))
    } else {
        None
    }
}

/// The cells that a step which has ended rules out. `run` is the view of its variant.
pub fn after(spec: &RunSpec, run: RunView, step: &Step) -> Vec<Skip> {
    let (Some(Study::Sweep { levels, skip: rule, .. }), Some(level)) = (&spec.study, step.level())
    else {
        return Vec::new();
    };
    let mut skips = Vec::new();
    for endpoint in step.endpoints().into_iter().filter(|_| *rule != SkipRule::Never) {
        let Some((reason, is_general)) = evidence(run, *rule, &Trial::all(run, endpoint)) else {
            continue;
        };
        let skip = |variant: VariantId, endpoint: EndpointId, from: f64| Skip {
            variant,
            endpoint,
            from: Some(from),
            cause: SkipCause::Overload(step.id),
            reason: reason.clone(),
        };
        let higher = levels.iter().copied().filter(|&it| it > level).reduce(f64::min);
        skips.extend(higher.map(|from| skip(step.variant, endpoint, from)));
        let later = spec.plan.variants().skip(step.variant.index() + 1);
        let heavier =
            later.filter(|it| is_general && it.variant.is_heavier_than(&run.plan.variant));
        skips.extend(heavier.map(|plan| skip(plan.variant.id, endpoint, level)));
    }
    skips.retain(|it| run.log.skip_of(it.variant, it.endpoint, it.from).is_none());
    skips
}

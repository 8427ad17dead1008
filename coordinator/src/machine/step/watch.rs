//! The assessment of a load while it runs, for the status and for a step that chooses its length.

use std::collections::BTreeMap;

use common::assessment::{Assessment, Outcome};
use common::study::has_enough;
use common::{EndpointId, Micros, RunView, Sizing, StepId};

/// Each endpoint is assessed this often, and less often as the step gets old.
const PERIOD: Micros = Micros::SECOND;
const MAX_PERIOD: Micros = Micros::from_secs(10);

/// How one endpoint's step stands so far.
pub struct Interim {
    pub outcome: Outcome,
    pub reason: Option<String>,
    has_enough: bool,
    at: Micros,
}

#[derive(Default)]
pub struct Watch(BTreeMap<EndpointId, Interim>);

impl Watch {
    pub fn interim(&self, endpoint: EndpointId) -> Option<&Interim> {
        self.0.get(&endpoint)
    }

    /// Assesses at most one endpoint, so that no tick is long. Says whether the step can end.
    pub fn review(&mut self, now: Micros, run: RunView, step: StepId) -> bool {
        let logged = &run.log.steps[step];
        let measured = logged.measured_time(now);
        if !logged.step.is_load() || measured < PERIOD || !run.plan.has_objectives() {
            return false;
        }
        let (period, endpoints) =
            (Micros(measured.0 / 16).clamp(PERIOD, MAX_PERIOD), logged.step.endpoints());
        let last_look = |endpoint: &EndpointId| self.0.get(endpoint).map(|interim| interim.at);
        let stalest = endpoints.iter().copied().min_by_key(last_look);
        let Some(endpoint) = stalest.filter(|it| last_look(it).is_none_or(|at| now - at >= period))
        else {
            return false;
        };
        let assessment = Assessment::of_load(run, logged, endpoint);
        let has_enough =
            logged.step.sizing != Sizing::Fixed && has_enough(run, logged, &assessment);
        let (outcome, reason) = (assessment.outcome(), assessment.reason(run));
        self.0.insert(endpoint, Interim { outcome, reason, has_enough, at: now });
        self.0.len() == endpoints.len() && self.0.values().all(|interim| interim.has_enough)
    }
}

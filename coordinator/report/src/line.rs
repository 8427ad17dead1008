//! One variant of the profile along a study's axis. A grid has several, and any other study one.

use common::plan::{Plan, Setting};
use common::study::{self, Grade, Trial};
use common::{Axis, EndpointId, RunView, SkipCause, VariantId};
use serde::Serialize;
use serde_json::Value;

use crate::figures::{Capacity, Named};
use crate::run::Run;
use crate::slo::Verdict;

#[derive(Serialize)]
pub struct Line {
    #[serde(skip)]
    pub id: VariantId,
    /// Empty outside a grid.
    pub name: String,
    pub at: Named<Value>,
    pub by_endpoint: Named<LineResult>,
}

/// What one line shows of one endpoint.
#[derive(Serialize)]
pub struct LineResult {
    pub capacity: Option<Capacity>,
    /// The level past which throughput stops growing, if the steps went past it.
    pub knee: Option<f64>,
    /// The step that its SLO checks and its diagnosis are of.
    pub examined_step: Option<String>,
    /// `None` without an SLO, or if the run ended before it had a step.
    pub verdict: Option<Verdict>,
    pub reason: Option<String>,
    #[serde(skip)]
    pub trials: Vec<Trial>,
}

/// A variant's coordinates, with numbers and flags as such.
pub fn coordinates(plan: &Plan) -> Named<Value> {
    let entry = |Setting { key, value, .. }: &Setting| {
        let typed = value.parse().ok().filter(|it: &Value| it.is_number() || it.is_boolean());
        (key.clone(), typed.unwrap_or_else(|| value.as_str().into()))
    };
    plan.variant.settings.iter().map(entry).collect()
}

impl Line {
    /// Leaves out what follows from the whole study: the examined steps' names, and the verdicts.
    pub fn new(run: &Run, plan: &Plan, axis: Axis) -> Self {
        let of_endpoint = |(id, name): (EndpointId, &str)| {
            let trials = Trial::all(RunView { plan, ..run.view() }, id);
            let capacity = study::Capacity::of(&trials).filter(|_| axis != Axis::None);
            let result = LineResult {
                capacity: capacity.map(|it| Capacity::new(axis, it)),
                knee: study::knee(plan, &trials).filter(|_| axis != Axis::InputTokens),
                examined_step: None,
                verdict: None,
                reason: None,
                trials,
            };
            (name.to_owned(), result)
        };
        Self {
            id: plan.variant.id,
            name: plan.variant.to_string(),
            at: coordinates(plan),
            by_endpoint: run.endpoints().map(of_endpoint).collect(),
        }
    }

    pub fn of(&self, endpoint: EndpointId) -> &LineResult {
        &self.by_endpoint.0[endpoint.index()].1
    }

    pub fn capacity(&self, endpoint: EndpointId) -> Option<Capacity> {
        self.of(endpoint).capacity
    }

    pub fn knee(&self, endpoint: EndpointId) -> Option<f64> {
        self.of(endpoint).knee
    }

    /// The lightest trial above `level` that did not hold.
    pub fn first_unmet_above(&self, endpoint: EndpointId, level: f64) -> Option<&Trial> {
        let above = self.of(endpoint).trials.iter().filter(|trial| trial.level > level);
        let unmet = above.filter(|trial| trial.grade.is_some_and(|grade| grade != Grade::Holds));
        // One that was only too light says less than any other.
        let order = |trial: &Trial| (trial.grade == Some(Grade::TooLight), trial.level);
        unmet
            .min_by(|one, other| order(one).partial_cmp(&order(other)).expect("levels are numbers"))
    }

    /// The trial that the SLO checks and the diagnosis are of: the capacity's, or else the lightest
    /// that did not hold. Without an SLO it is the last.
    pub fn examined(&self, endpoint: EndpointId) -> Option<&Trial> {
        let trials = &self.of(endpoint).trials;
        let best = study::Capacity::of(trials)
            .and_then(|best| trials.iter().find(|it| it.step == best.step));
        let unmet =
            self.first_unmet_above(endpoint, 0.0).filter(|it| !it.assessment.checks.is_empty());
        best.or(unmet).or(trials.last())
    }

    /// Whether it got no load because the endpoint cannot serve it even to one user.
    pub fn is_hopeless(&self, run: &Run, endpoint: EndpointId) -> bool {
        let skip = run.log().skip_of(self.id, endpoint, None);
        skip.is_some_and(|it| matches!(it.cause, SkipCause::Probe | SkipCause::Baseline))
    }
}

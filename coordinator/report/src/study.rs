//! The steps of a sweep or a search, side by side.

use common::assessment::Outcome;
use common::study::{self, Grade, Trial};
use common::{Axis, EndpointId, Purpose, Sizing, StepId};
use serde::Serialize;

use crate::figures::{Capacity, Group, GroupBuilder, Named, StepResult};
use crate::run::{Run, Scope};
use crate::text::{about, counted};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StudyKind {
    Sweep,
    Search,
}

#[derive(Serialize)]
pub struct Study {
    pub kind: StudyKind,
    pub axis: Axis,
    /// In the order they ran.
    pub steps: Vec<StudyStep>,
    /// By endpoint, the level past which throughput stops growing, if the steps went past it.
    pub knee: Named<Option<f64>>,
    /// By endpoint.
    #[serde(skip)]
    pub trials: Vec<Vec<Trial>>,
    /// What a level of an open loop counts.
    #[serde(skip)]
    arrivals: &'static str,
}

#[derive(Serialize)]
pub struct StudyStep {
    #[serde(skip)]
    pub id: StepId,
    /// Its key in `by_stage`.
    pub name: String,
    pub level: f64,
    /// The worst of its endpoints' results. `None` without an SLO, or while the step runs.
    pub slo: Option<Outcome>,
    pub reason: Option<String>,
    /// It is a search's long step.
    pub confirmation: bool,
    /// A later step took the same level again.
    pub superseded: bool,
    /// Every endpoint has a group. It is empty if the step was another endpoint's.
    pub by_endpoint: Named<Group>,
}

fn result_of(run: &Run, trial: &Trial) -> StepResult {
    let (slo, reason) = (trial.assessment.outcome(), trial.assessment.reason(run.view()));
    let label = run.label(Scope { endpoint: Some(trial.assessment.endpoint), ..Scope::default() });
    let because = |text| Some(about(&label, text));
    match slo {
        Outcome::Met if trial.was_cut_short => {
            StepResult { slo: Outcome::Undecided, reason: because("the step was cut short") }
        }
        Outcome::Met if trial.grade == Some(Grade::Marginal) => {
            StepResult { slo, reason: because("it is too near the endpoint's limit to be sure of") }
        }
        _ => StepResult { slo, reason },
    }
}

impl Study {
    pub fn new(builder: &GroupBuilder) -> Option<Self> {
        let run = builder.run;
        let (kind, axis) = match *run.contents.state.spec.study.as_ref()? {
            common::Study::Sweep { axis, .. } => (StudyKind::Sweep, axis),
            common::Study::Search { axis, .. } => (StudyKind::Search, axis),
        };
        let trials: Vec<_> = run.endpoints().map(|(id, _)| Trial::all(run.view(), id)).collect();
        let steps: Vec<_> = run.load_steps().map(|log| &log.step).collect();
        // Named from the last, so that the plain name of a level is that of its latest step.
        let named = steps.iter().rev().filter_map(|&step| {
            let Purpose::Load { level: Some(level) } = step.purpose else { return None };
            let endpoint = Some(step.lanes[0].endpoint).filter(|_| kind == StudyKind::Search);
            let name = about(
                &run.label(Scope { endpoint, ..Scope::default() }),
                &format!("{axis}={}", round_level(level)),
            );
            Some((name, (level, step)))
        });
        let of_step = |(name, (level, step)): (String, (f64, &common::Step))| {
            let scope = |id| Scope { step: Some(step.id), endpoint: Some(id), ..Scope::default() };
            let mut by_endpoint =
                builder.split(run.endpoints().map(|(id, name)| (name.into(), scope(id))));
            for ((_, group), trials) in by_endpoint.0.iter_mut().zip(&trials) {
                let trial = trials
                    .iter()
                    .find(|trial| trial.step == step.id && run.plan().has_objectives());
                group.result = trial.map(|trial| result_of(run, trial));
            }
            let results = by_endpoint.0.iter().rev().filter_map(|(_, group)| group.result.clone());
            let (slo, reason) =
                results.max_by_key(|result| result.slo).map(|it| (it.slo, it.reason)).unzip();
            StudyStep {
                id: step.id,
                name,
                level,
                slo,
                reason: reason.flatten(),
                confirmation: step.sizing == Sizing::Confirm,
                superseded: run.log().is_superseded(step),
                by_endpoint,
            }
        };
        let steps = named.collect::<Named<_>>().0.into_iter().rev().map(of_step).collect();
        let knee = run.endpoints().zip(&trials).map(|((_, name), trials)| {
            (name.into(), study::knee(run.plan(), trials).filter(|_| axis != Axis::InputTokens))
        });
        Some(Self {
            kind,
            axis,
            steps,
            knee: knee.collect(),
            trials,
            arrivals: run.plan().arrivals_name(),
        })
    }

    pub fn step(&self, id: StepId) -> Option<&StudyStep> {
        self.steps.iter().find(|step| step.id == id)
    }

    pub fn capacity(&self, endpoint: EndpointId) -> Option<Capacity> {
        study::Capacity::of(&self.trials[endpoint.index()]).map(|it| Capacity::new(self.axis, it))
    }

    /// The lightest trial above `level` that did not hold.
    pub fn first_unmet_above(&self, endpoint: EndpointId, level: f64) -> Option<&Trial> {
        let above = self.trials[endpoint.index()].iter().filter(|trial| trial.level > level);
        let unmet = above.filter(|trial| trial.grade.is_some_and(|grade| grade != Grade::Holds));
        // One that was only too light says less than any other.
        let order = |trial: &Trial| (trial.grade == Some(Grade::TooLight), trial.level);
        unmet
            .min_by(|one, other| order(one).partial_cmp(&order(other)).expect("levels are numbers"))
    }

    /// The trial that the SLO checks and the diagnosis are of: the capacity's, or else the lightest
    /// that did not hold. Without an SLO it is the last.
    pub fn examined(&self, endpoint: EndpointId) -> Option<&Trial> {
        let trials = &self.trials[endpoint.index()];
        let best = study::Capacity::of(trials)
            .and_then(|best| trials.iter().find(|it| it.step == best.step));
        let unmet =
            self.first_unmet_above(endpoint, 0.0).filter(|it| !it.assessment.checks.is_empty());
        best.or(unmet).or(trials.last())
    }

    pub fn describe(&self, level: f64) -> String {
        let level = round_level(level);
        match self.axis {
            Axis::Rate => format!("{level} {}/s", self.arrivals),
            Axis::Concurrency => counted(level as u64, "user"),
            Axis::InputTokens => format!("prompts of {level} tokens"),
        }
    }
}

pub fn round_level(level: f64) -> f64 {
    (level * 1e3).round() / 1e3
}

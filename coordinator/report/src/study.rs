//! The steps of a sweep or a search, side by side.

use common::assessment::Outcome;
use common::study::{Grade, Trial};
use common::{Axis, EndpointId, Sizing, Skip, SkipCause, StepId, VariantId};
use serde::Serialize;
use serde_json::Value;

use crate::figures::{Capacity, Group, GroupBuilder, Named, StepResult};
use crate::line::{Line, coordinates};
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
    /// By endpoint, that of its only line.
    pub knee: Named<Option<f64>>,
    /// At least one, in order of their ids.
    #[serde(rename = "variants")]
    pub lines: Vec<Line>,
    pub skipped: Vec<SkippedCell>,
    /// Those that a sweep was to have, from the lightest. A search has none.
    #[serde(skip)]
    pub levels: Vec<f64>,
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
    #[serde(rename = "variant")]
    pub line: VariantId,
    pub at: Named<Value>,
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

#[derive(Serialize)]
pub struct SkippedCell {
    #[serde(rename = "variant")]
    pub line: VariantId,
    pub at: Named<Value>,
    /// `None` in a search.
    pub level: Option<f64>,
    #[serde(skip)]
    pub endpoint_id: EndpointId,
    pub endpoint: String,
    #[serde(skip)]
    pub cause: SkipCause,
    pub reason: String,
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

fn steps(builder: &GroupBuilder, kind: StudyKind, axis: Axis, lines: &[Line]) -> Vec<StudyStep> {
    let run = builder.run;
    let steps: Vec<_> = run.load_steps().map(|log| &log.step).collect();
    // Named from the last, so that the plain name of a level is that of its latest step.
    let named = steps.iter().rev().filter_map(|&step| {
        let level = step.level()?;
        let endpoint = Some(step.lanes[0].endpoint).filter(|_| kind == StudyKind::Search);
        let load = (axis != Axis::None).then(|| format!("{axis}={}", round_level(level)));
        let variant = Some(lines[step.variant.index()].name.clone()).filter(|it| !it.is_empty());
        let name = Vec::from_iter(load.into_iter().chain(variant)).join(", ");
        Some((about(&run.label(Scope { endpoint, ..Scope::default() }), &name), (level, step)))
    });
    let of_step = |(name, (level, step)): (String, (f64, &common::Step))| {
        let (line, plan) = (&lines[step.variant.index()], run.plan().of(step));
        let scope = |id| Scope { step: Some(step.id), endpoint: Some(id), ..Scope::default() };
        let mut by_endpoint =
            builder.split(run.endpoints().map(|(id, name)| (name.into(), scope(id))));
        for ((_, group), result) in by_endpoint.0.iter_mut().zip(line.by_endpoint.values()) {
            let trial = result.trials.iter().find(|it| it.step == step.id && plan.has_objectives());
            group.result = trial.map(|trial| result_of(run, trial));
        }
        let results = by_endpoint.0.iter().rev().filter_map(|(_, group)| group.result.clone());
        let (slo, reason) =
            results.max_by_key(|result| result.slo).map(|it| (it.slo, it.reason)).unzip();
        StudyStep {
            id: step.id,
            name,
            level,
            line: step.variant,
            at: coordinates(plan),
            slo,
            reason: reason.flatten(),
            confirmation: step.sizing == Sizing::Confirm,
            superseded: run.log().is_superseded(step),
            by_endpoint,
        }
    };
    named.collect::<Named<_>>().0.into_iter().rev().map(of_step).collect()
}

impl Study {
    /// Leaves its lines without verdicts.
    pub fn new(builder: &GroupBuilder) -> Option<Self> {
        let run = builder.run;
        let (kind, axis, mut levels) = match run.contents.state.spec.study.clone()? {
            common::Study::Sweep { axis, levels, .. } => (StudyKind::Sweep, axis, levels),
            common::Study::Search { axis, .. } => (StudyKind::Search, axis, Vec::new()),
        };
        levels.sort_by(f64::total_cmp);
        let mut lines: Vec<_> = run.plan().variants().map(|it| Line::new(run, it, axis)).collect();
        let steps = steps(builder, kind, axis, &lines);
        for line in &mut lines {
            for (id, _) in run.endpoints() {
                let step =
                    line.examined(id).and_then(|it| steps.iter().find(|step| step.id == it.step));
                line.by_endpoint.0[id.index()].1.examined_step = step.map(|it| it.name.clone());
            }
        }
        let only = Some(&lines[0]).filter(|_| lines.len() == 1);
        let knee = run.endpoints().map(|(id, name)| (name.into(), only.and_then(|it| it.knee(id))));
        let (knee, arrivals) = (knee.collect(), run.plan().arrivals_name());
        let study = Self { kind, axis, steps, knee, lines, skipped: Vec::new(), levels, arrivals };
        Some(Self { skipped: study.skipped_cells(run), ..study })
    }

    /// Why a skip was made, naming the step that led to it.
    pub fn explain(&self, skip: &Skip) -> String {
        let SkipCause::Overload(step) = skip.cause else { return skip.reason.clone() };
        let Some(step) = self.step(step) else { return skip.reason.clone() };
        let other = (step.line != skip.variant).then(|| &self.lines[step.line.index()].name);
        let other = other.map_or(String::new(), |name| format!(" with {name}"));
        format!("at {}{other}, {}", self.describe(step.level), skip.reason)
    }

    fn skipped_cells(&self, run: &Run) -> Vec<SkippedCell> {
        let levels = match self.kind {
            StudyKind::Sweep => self.levels.iter().copied().map(Some).collect(),
            StudyKind::Search => vec![None],
        };
        let mut cells = Vec::new();
        for line in &self.lines {
            for (id, endpoint) in run.endpoints() {
                let was_run = |level| {
                    let mut steps = run.log().steps_of(line.id).map(|logged| &logged.step);
                    steps.any(|it| {
                        it.is_load() && it.level() == level && it.endpoints().contains(&id)
                    })
                };
                cells.extend(levels.iter().filter_map(|&level| {
                    let skip = run.log().skip_of(line.id, id, level).filter(|_| !was_run(level))?;
                    Some(SkippedCell {
                        line: line.id,
                        at: coordinates(run.variant(line.id)),
                        level,
                        endpoint_id: id,
                        endpoint: endpoint.into(),
                        cause: skip.cause,
                        reason: self.explain(skip),
                    })
                }));
            }
        }
        cells
    }

    pub fn is_grid(&self) -> bool {
        self.lines.len() > 1
    }

    /// `None` in a grid, whose lines are never pooled.
    pub fn only_line(&self) -> Option<&Line> {
        Some(&self.lines[0]).filter(|_| !self.is_grid())
    }

    pub fn step(&self, id: StepId) -> Option<&StudyStep> {
        let place = self.steps.binary_search_by_key(&id, |step| step.id).ok()?;
        Some(&self.steps[place])
    }

    pub fn steps_of(&self, line: VariantId) -> impl DoubleEndedIterator<Item = &StudyStep> {
        self.steps.iter().filter(move |step| step.line == line)
    }

    /// That of its only line.
    pub fn capacity(&self, endpoint: EndpointId) -> Option<Capacity> {
        self.only_line()?.capacity(endpoint)
    }

    /// That of its only line.
    pub fn examined(&self, endpoint: EndpointId) -> Option<&Trial> {
        self.only_line()?.examined(endpoint)
    }

    /// That of its only line.
    pub fn first_unmet_above(&self, endpoint: EndpointId, level: f64) -> Option<&Trial> {
        self.only_line()?.first_unmet_above(endpoint, level)
    }

    pub fn describe(&self, level: f64) -> String {
        let level = round_level(level);
        match self.axis {
            Axis::Rate => format!("{level} {}/s", self.arrivals),
            Axis::Concurrency => counted(level as u64, "user"),
            Axis::InputTokens => format!("prompts of {level} tokens"),
            Axis::None => "the profile's load".into(),
        }
    }
}

pub fn round_level(level: f64) -> f64 {
    (level * 1e3).round() / 1e3
}

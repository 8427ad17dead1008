//! The steps of a sweep or a search, side by side.

use common::judge::{long_outage, was_repeated};
use common::{Axis, Purpose, StepId, StepLog};
use serde::Serialize;
use serde::ser::SerializeMap;

use crate::assessment::{Assessment, Outcome};
use crate::figures::{Group, GroupBuilder, Named, json_number};
use crate::run::Scope;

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
}

#[derive(Serialize)]
pub struct StudyStep {
    #[serde(skip)]
    pub id: StepId,
    /// Its key in `by_stage`.
    pub name: String,
    pub level: f64,
    /// `None` without an SLO, or while the step runs.
    pub slo: Option<Outcome>,
    pub reason: Option<String>,
    /// A search ran it twice and could not judge it, so it does not bound the capacity.
    #[serde(skip)]
    pub is_invalid: bool,
    pub by_endpoint: Named<Group>,
}

/// What a search found: the true capacity is at or above `passed_at`, and below `failed_at`.
pub struct Capacity {
    pub axis: Axis,
    pub passed_at: f64,
    pub failed_at: Option<f64>,
}

impl Serialize for Capacity {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let passed_at = json_number(self.passed_at);
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry(&self.axis, &passed_at)?;
        map.serialize_entry("bracket", &[passed_at, self.failed_at.and_then(json_number)])?;
        map.end()
    }
}

fn judge_step(builder: &GroupBuilder, log: &StepLog) -> Option<(Outcome, Option<String>)> {
    if log.ended.is_none() || !builder.run.plan().has_slo() {
        return None;
    }
    let ours = Assessment::of_load(builder, Scope { step: Some(log.step.id), ..Scope::default() });
    let undecided =
        ours.outcome() == Outcome::Undecided || long_outage(builder.run.log(), [log]).is_some();
    Some(match &log.trial {
        // A search also fails a step for what no SLO states, such as a queue that grows.
        Some(trial) if !trial.passed && !undecided => (Outcome::Missed, Some(trial.reason.clone())),
        Some(trial) if !trial.passed => (Outcome::Undecided, Some(trial.reason.clone())),
        None if log.clock.stopped_at.is_some() && ours.outcome() == Outcome::Met => {
            (Outcome::Undecided, Some("the step was cut short".into()))
        }
        _ => (ours.outcome(), ours.reason()),
    })
}

/// The first level that no higher one beats by much. `curve` holds levels and their throughput.
fn knee(mut curve: Vec<(f64, f64)>) -> Option<f64> {
    const GROWTH: f64 = 0.1;
    curve.sort_by(|one, other| one.0.total_cmp(&other.0));
    curve.iter().find_map(|&(level, throughput)| {
        let mut higher = curve.iter().filter(|(other, _)| *other > level).peekable();
        higher.peek()?;
        // When levels are close together, even perfect scaling gains little in one step.
        let is_flat = |&(other, more): &(f64, f64)| {
            more < throughput * (1.0 + GROWTH.min((other / level - 1.0) / 2.0))
        };
        higher.all(is_flat).then_some(level)
    })
}

impl Study {
    pub fn new(builder: &GroupBuilder) -> Option<Self> {
        let run = builder.run;
        let (kind, axis) = match *run.contents.state.spec.study.as_ref()? {
            common::Study::Sweep { axis, .. } => (StudyKind::Sweep, axis),
            common::Study::Search { axis, .. } => (StudyKind::Search, axis),
        };
        let levels: Named<_> = (run.load_steps())
            .filter(|log| !was_repeated(run.log(), log))
            .filter_map(|log| match log.step.purpose {
                Purpose::Load { level: Some(level) } => {
                    Some((format!("{axis}={}", round_level(level)), (level, log)))
                }
                _ => None,
            })
            .collect();
        let step = |(name, (level, log)): (String, (f64, &StepLog))| {
            let (slo, reason) = judge_step(builder, log).unzip();
            let scope = Scope { step: Some(log.step.id), ..Scope::default() };
            let endpoints = run.endpoints();
            let by_endpoint = builder.split(
                endpoints.map(|(id, name)| (name.into(), Scope { endpoint: Some(id), ..scope })),
            );
            let before = log.step.id.0.checked_sub(1).and_then(|id| run.step(StepId(id)));
            let is_invalid = slo == Some(Outcome::Undecided)
                && before.is_some_and(|before| was_repeated(run.log(), before));
            let (id, reason) = (log.step.id, reason.flatten());
            StudyStep { id, name, level, slo, reason, is_invalid, by_endpoint }
        };
        let steps: Vec<_> = levels.0.into_iter().map(step).collect();
        let knee = run.endpoints().map(|(endpoint, name)| {
            let ended = steps.iter().filter(|step| run.step(step.id).is_some_and(is_whole));
            let curve = ended.filter_map(|step| {
                let group = &step.by_endpoint.0[endpoint.index()].1;
                // Embeddings have no output tokens.
                let tokens = group.throughput().filter(|_| group.tokens.output > 0);
                Some((step.level, tokens.or(group.requests_per_s)?))
            });
            (name.into(), knee(curve.collect()).filter(|_| axis != Axis::InputTokens))
        });
        Some(Self { kind, axis, knee: knee.collect(), steps })
    }

    /// The highest level that met the SLO.
    pub fn best(&self) -> Option<&StudyStep> {
        let met = self.steps.iter().filter(|step| step.slo == Some(Outcome::Met));
        met.max_by(|one, other| one.level.total_cmp(&other.level))
    }

    /// The lowest level above `level` that was judged and did not meet the SLO.
    pub fn first_unmet_above(&self, level: f64) -> Option<&StudyStep> {
        let above = self.steps.iter().filter(|step| step.level > level);
        let unmet = above.filter(|step| step.slo.is_some_and(|slo| slo != Outcome::Met));
        unmet.min_by(|one, other| one.level.total_cmp(&other.level))
    }

    pub fn capacity(&self) -> Option<Capacity> {
        let passed_at = self.best().filter(|_| self.kind == StudyKind::Search)?.level;
        let failed_at = self
            .first_unmet_above(passed_at)
            .filter(|step| !step.is_invalid)
            .map(|step| step.level);
        Some(Capacity { axis: self.axis, passed_at, failed_at })
    }

    pub fn describe(&self, level: f64) -> String {
        let level = round_level(level);
        match self.axis {
            Axis::Rate => format!("{level} requests/s"),
            Axis::Concurrency => crate::text::counted(level as u64, "user"),
            Axis::InputTokens => format!("prompts of {level} tokens"),
        }
    }
}

/// Whether a step ran to its end, or to a search's decision.
fn is_whole(log: &StepLog) -> bool {
    log.ended.is_some() && (log.clock.stopped_at.is_none() || log.trial.is_some())
}

pub fn round_level(level: f64) -> f64 {
    (level * 1e3).round() / 1e3
}

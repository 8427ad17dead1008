//! One endpoint under one workload, at each load that was tried. A plain run has one point.

use common::assessment::{Assessment, Doubt, Outcome, Standing};
use common::plan::{LatencyLimit, Plan, Slo};
use common::{Axis, EndpointId, Metric, Micros, RunView, Share, StepLog, Tally};

use crate::Report;
use crate::figures::{Capacity, Group, describe_stage};
use crate::run::Scope;
use crate::workload::{Objectives, Workload};

/// Without an SLO, a point is held to this share of failures, and to its own latency with this much
/// to spare.
const MAX_FAILURES: Share = Share(10_000);
const LATENCY_MARGIN: f64 = 1.1;

pub struct LoadCurve {
    /// Empty if its run has no other.
    pub name: String,
    /// Its name without its variant.
    pub source: String,
    pub endpoint: String,
    /// Its place in a grid, or empty.
    pub variant: String,
    /// `None` unless a study varied its load.
    pub axis: Option<Axis>,
    /// What a level counts, such as `users`.
    pub level_name: String,
    pub workload: Workload,
    pub objectives: Objectives,
    pub capacity: Option<Capacity>,
    pub knee: Option<f64>,
    /// From the lightest.
    pub points: Vec<OperatingPoint>,
}

pub struct OperatingPoint {
    /// Its name in a study.
    pub step: Option<String>,
    pub level: f64,
    /// In words, such as `16 users`. Loads that are described alike are alike.
    pub load: String,
    pub group: Group,
    /// `None` without an SLO.
    pub outcome: Option<Outcome>,
    /// Why its figures may not be those of a load that would last, or why it did not meet the SLO.
    pub flaw: Option<String>,
}

impl OperatingPoint {
    /// As a chart marks it: a point with a flaw is in doubt, whether or not there is an SLO.
    pub fn standing(&self) -> Option<Outcome> {
        self.outcome.max(self.flaw.as_ref().map(|_| Outcome::Undecided))
    }
}

impl LoadCurve {
    /// Leaves out a variant that they all share, so that a run keeps one name and colour.
    pub fn name_among(&self, curves: &[&Self]) -> &str {
        let is_shared = curves.iter().all(|curve| curve.variant == self.variant);
        if is_shared { &self.source } else { &self.name }
    }

    /// Why a point cannot be on a Pareto front.
    pub fn objection<'a>(&self, point: &'a OperatingPoint) -> Option<&'a str> {
        let is_past_knee = self.knee.is_some_and(|knee| point.level > knee);
        let overload = "it is past the knee: throughput has stopped growing, and requests wait";
        point.flaw.as_deref().or(is_past_knee.then_some(overload))
    }
}

/// What the assessment finds when requests are held to little more than their own results.
fn doubt_without_an_slo(tally: &Tally) -> Option<String> {
    let own = |metric: Metric| {
        let time = tally.latencies[metric].percentile(Share::P95)?;
        let limit = Micros::from_secs_f64(time.as_secs_f64() * LATENCY_MARGIN) + Micros(1);
        Some(LatencyLimit { metric, percentile: Share::P95, limit })
    };
    let latencies = [Metric::E2e, Metric::Tpot].into_iter().filter_map(own).collect();
    let slo = Slo { latencies, max_error_rate: Some(MAX_FAILURES), ..Slo::default() };
    let assessment = Assessment::against(slo, tally.clone());
    match assessment.worst()?.standing {
        _ if tally.hides_speed() => Some(Doubt::Buffered.to_string()),
        Standing::Met | Standing::Undecided(Doubt::TooFewSamples) => None,
        Standing::Undecided(doubt) => Some(doubt.to_string()),
        Standing::Missed => Some("too many of its requests failed or timed out".into()),
    }
}

/// The measured stages. The length of a lone one makes no difference to what it shows.
fn describe_load(plan: &Plan, logged: &StepLog) -> String {
    let shape = common::plan::Shape { requests: None, ..logged.step.shape.clone() };
    let mut stages = Vec::from_iter(shape.stages.iter().filter(|it| !it.warmup).cloned());
    if let [only] = &mut stages[..] {
        only.duration = only.duration.filter(|_| only.from != only.to);
    }
    let described = Vec::from_iter(stages.iter().map(|it| describe_stage(plan, &shape, it)));
    described.join(", then ")
}

impl Report {
    fn operating_point(
        &self,
        logged: &StepLog,
        endpoint: EndpointId,
        group: Group,
    ) -> OperatingPoint {
        let (plan, study) = (self.plan().of(&logged.step), self.summary.study.as_ref());
        let view = RunView { plan, ..self.view() };
        let step = study.and_then(|study| study.step(logged.step.id));
        let assessment = Assessment::of_load(view, logged, endpoint);
        let judged = step.and_then(|it| it.by_endpoint.0[endpoint.index()].1.result.clone());
        let (outcome, reason) = match judged {
            Some(result) => {
                (Some(result.slo), result.reason.filter(|_| result.slo != Outcome::Met))
            }
            None if plan.has_objectives() => (Some(assessment.outcome()), assessment.reason(view)),
            None => (None, None),
        };
        let mut stages = logged.step.shape.stages.iter().filter(|stage| !stage.warmup);
        let level = logged.step.shape.level();
        let varies = stages.any(|stage| stage.from != level || stage.to != level);
        // An SLO may allow more failures, but it need not look at a stream's speed.
        let is_unjudged = outcome.is_none() || group.tally.hides_speed();
        let flaw = (reason.or_else(|| Some(assessment.load_doubts.iter().max()?.to_string())))
            .or_else(|| doubt_without_an_slo(&group.tally).filter(|_| is_unjudged))
            .or_else(|| varies.then(|| "its load changed as it ran".into()));
        let load = match study.zip(step) {
            Some((study, step)) if study.axis == Axis::InputTokens => study.describe(step.level),
            _ => describe_load(plan, logged),
        };
        let (level, step) = (step.map_or(level, |it| it.level), step.map(|it| it.name.clone()));
        OperatingPoint { step, level, load, group, outcome, flaw }
    }

    /// One for each endpoint, and in a grid, for each variant.
    pub fn load_curves(&self) -> Vec<LoadCurve> {
        let (run, study, group_of) = (&self.run, self.summary.study.as_ref(), self.groups());
        let regions = &run.log().regions;
        let curve = |plan: &Plan, (id, endpoint): (EndpointId, &str)| {
            let steps = run.load_steps().filter(|logged| {
                let step = &logged.step;
                step.variant == plan.variant.id
                    && step.endpoints().contains(&id)
                    && !run.log().is_superseded(step)
            });
            let scope = Scope { endpoint: Some(id), ..Scope::default() };
            let groups = steps.map(|it| (it, group_of(Scope { step: Some(it.step.id), ..scope })));
            let groups = groups.filter(|(_, group)| group.requests.scheduled > 0);
            let mut points =
                Vec::from_iter(groups.map(|(it, group)| self.operating_point(it, id, group)));
            points.sort_by(|one, other| one.level.total_cmp(&other.level));
            let line = study.map(|study| &study.lines[plan.variant.id.index()]);
            let variant = plan.variant.to_string();
            let names = [run.label(scope), variant.clone()];
            LoadCurve {
                name: Vec::from_iter(names.into_iter().filter(|it| !it.is_empty())).join(", "),
                source: run.label(scope),
                endpoint: endpoint.into(),
                variant,
                axis: study.map(|study| study.axis).filter(|&axis| axis != Axis::None),
                level_name: match study.map(|study| study.axis) {
                    Some(Axis::InputTokens) => "prompt tokens".into(),
                    _ if plan.load.shape.is_closed_loop() => "users".into(),
                    _ => format!("{}/s", plan.arrivals_name()),
                },
                workload: Workload::of(&run.contents.state.spec, plan, regions),
                objectives: Objectives::of(plan, id, regions),
                capacity: line.and_then(|line| line.capacity(id)),
                knee: line.and_then(|line| line.knee(id)),
                points,
            }
        };
        let curves = run
            .plan()
            .variants()
            .flat_map(|plan| Vec::from_iter(run.endpoints().map(|endpoint| curve(plan, endpoint))));
        curves.filter(|curve| !curve.points.is_empty()).collect()
    }
}

//! Everything that a report says, in the shape of `summary.json`.

use common::assessment::Assessment;
use common::plan::Plan;
use common::steady::Growth;
use common::{
    Count, EndpointId, Health, Micros, Presence, RunView, StageId, StepId, StopReason, VariantId,
};
use journal::Slice;
use serde::Serialize;

use crate::figures::{
    Baseline, Breakdown, Capacity, Drift, Group, GroupBuilder, Named, RunConfig, Spend, Stall,
    baselines, breakdowns, context_name, drifts, per, stalls, turns_name,
};
use crate::findings::Finding;
use crate::records::Records;
use crate::run::{Phase, Run, Scope};
use crate::slo::{SloCheck, Verdict};
use crate::study::{Study, StudyKind};
use crate::verdict;

const FORMAT: u32 = 1;

#[derive(Serialize)]
pub struct Summary {
    format: u32,
    pub run: String,
    pub started: Option<String>,
    pub elapsed_s: f64,
    pub verdict: Verdict,
    pub reason: String,
    pub stop_reason: String,
    pub finished: bool,
    /// Some results are missing, since a worker was lost.
    pub partial: bool,
    pub lost_workers: Vec<String>,
    #[serde(flatten)]
    pub spend: Spend,
    pub quota: Vec<crate::figures::Quota>,
    pub unmeasured_requests: u64,
    pub overrun_tokens: u64,
    pub findings: Vec<Finding>,
    pub slo: Vec<SloCheck>,
    /// Of a study of one endpoint. With several, each has its own in `by_endpoint`.
    pub capacity: Option<Capacity>,
    #[serde(rename = "contract")]
    pub config: RunConfig,
    pub overall: Group,
    pub by_request: Named<Group>,
    pub by_endpoint: Named<Group>,
    pub by_region: Named<Group>,
    pub by_worker: Named<Group>,
    pub by_stage: Named<Group>,
    pub by_backend: Named<Group>,
    pub by_turn: Named<Group>,
    /// A session's calls, by the expected length of their prompts.
    pub by_context: Named<Group>,
    pub by_endpoint_and_request: Named<Named<Group>>,
    pub by_endpoint_and_region: Named<Named<Group>>,
    pub study: Option<Study>,
    /// In a study, the step that `slo`, `baseline` and `time_breakdown` describe, if it is the
    /// same for every endpoint.
    pub examined_step: Option<String>,
    pub baseline: Vec<Baseline>,
    pub time_breakdown: Vec<Breakdown>,
    pub drift: Vec<Drift>,
    pub stalls: Vec<Stall>,
    pub workers: Vec<Worker>,
    pub events: Vec<Event>,
    pub records: RecordCount,
    /// After a search that found a capacity, `overall` covers only this step.
    #[serde(skip)]
    pub overall_step: Option<StepId>,
    /// Outside a study, the endpoints whose queue grew.
    #[serde(skip)]
    pub growth: Vec<(EndpointId, Growth)>,
}

/// The health of one worker process. A worker that restarts has several.
#[derive(Serialize)]
pub struct Worker {
    pub name: String,
    pub region: String,
    pub presence: Presence,
    pub cores: u32,
    pub mean_cores_used: Option<f64>,
    pub peak_cores_used: f64,
    /// The share of its time in which a core was over 90% busy.
    pub saturated: Option<f64>,
    pub mean_loop_delay_ms: Option<f64>,
    pub peak_loop_delay_ms: f64,
    pub open_files_used: Option<f64>,
    pub local_ports_used: Option<f64>,
}

#[derive(Serialize)]
pub struct Event {
    pub at_s: f64,
    pub text: String,
}

#[derive(Serialize)]
pub struct RecordCount {
    pub kept: u64,
    pub sampled: bool,
}

impl From<&common::MemberLog> for Worker {
    fn from(member: &common::MemberLog) -> Self {
        let health: &Health = &member.health;
        let delay_ms = health.loop_delay_total.as_millis_f64();
        Self {
            name: member.name.clone(),
            region: member.region.clone(),
            presence: member.presence,
            cores: member.cores,
            mean_cores_used: common::ratio(health.cpu.0, health.watched.0),
            peak_cores_used: health.peak_cores,
            saturated: common::ratio(health.saturated.0, health.watched.0),
            mean_loop_delay_ms: per(delay_ms, health.loop_delay_samples as f64),
            peak_loop_delay_ms: health.loop_delay_peak.as_millis_f64(),
            open_files_used: common::ratio(health.open_files_peak, health.open_files_limit),
            local_ports_used: common::ratio(health.local_ports_peak, health.local_ports_limit),
        }
    }
}

fn stages(run: &Run, study: Option<&Study>) -> Vec<(String, Scope<'static>)> {
    let of_step = |id| Scope { step: Some(id), ..Scope::default() };
    if let Some(study) = study {
        return study.steps.iter().map(|step| (step.name.clone(), of_step(step.id))).collect();
    }
    let stages = run.load_steps().flat_map(|log| {
        let measured = StageId::zip(&log.step.shape.stages).filter(|(_, stage)| !stage.warmup);
        measured.map(|(id, stage)| {
            (stage.name.clone(), Scope { stage: Some(id), ..of_step(log.step.id) })
        })
    });
    stages.collect()
}

fn started(since_epoch: Micros) -> Option<String> {
    let time = jiff::Timestamp::from_second(since_epoch.whole_secs().try_into().ok()?);
    time.ok().map(|time| time.to_string())
}

/// What the verdict rests on, for each endpoint of one variant.
fn assessments(run: &Run, study: Option<&Study>, plan: &Plan) -> Vec<Assessment> {
    let (endpoints, view) = (run.endpoints().map(|(id, _)| id), RunView { plan, ..run.view() });
    match study.map(|study| &study.lines[plan.variant.id.index()]) {
        _ if run.stop_reason() == Some(StopReason::Baseline) => {
            endpoints.filter_map(|id| Assessment::baseline_miss(view, id)).collect()
        }
        Some(line) => {
            endpoints.filter_map(|id| Some(line.examined(id)?.assessment.clone())).collect()
        }
        None => run.load_steps().flat_map(|log| Assessment::of_step(view, log)).collect(),
    }
}

impl Summary {
    /// Leaves `findings` empty, since they are drawn from the finished summary.
    pub fn new(run: &Run, records: &Records) -> Self {
        let builder = GroupBuilder::new(run, records);
        let state = &run.contents.state;
        let study = Study::new(&builder).map(|study| verdict::of_lines(run, study));
        let capacity_of = |endpoint| study.as_ref()?.capacity(endpoint);
        let variants = || run.plan().variants().map(|plan| plan.variant.id);
        let examined = |variant: VariantId, endpoint| {
            let study = study.as_ref()?;
            study.step(study.lines[variant.index()].examined(endpoint)?.step)
        };
        let is_grid = study.as_ref().is_some_and(Study::is_grid);
        let examined_scope = |variant, endpoint| Scope {
            step: examined(variant, endpoint).map(|step| step.id),
            variant: Some(variant).filter(|_| is_grid),
            ..Scope::default()
        };
        let is_search = study.as_ref().is_some_and(|study| study.kind == StudyKind::Search);
        let found_step = |endpoint| {
            capacity_of(endpoint)
                .filter(|_| is_search)
                .and(examined_scope(VariantId(0), endpoint).step)
        };
        let only_endpoint = Some(EndpointId(0)).filter(|_| run.plan().endpoints.len() == 1);
        let overall_step = only_endpoint.and_then(found_step);
        let scope = Scope { step: overall_step, ..Scope::default() };
        let is_alone = run.stop_reason() == Some(StopReason::Baseline);
        let phase = if is_alone { Phase::Baseline } else { Phase::Measured };
        let of_variant = |plan| assessments(run, study.as_ref(), plan);
        let (mut assessments, mut slo) = (Vec::new(), Vec::new());
        for (variant, own) in variants().zip(run.plan().variants().map(of_variant)) {
            for assessment in own {
                let step = examined(variant, assessment.endpoint).map(|step| step.name.as_str());
                slo.extend(SloCheck::all_of(run, &assessment, variant, phase, step));
                assessments.push(assessment);
            }
        }
        let growth = assessments
            .iter()
            .filter(|_| study.is_none())
            .filter_map(|it| Some((it.endpoint, it.growth?)))
            .collect();
        let mut examined_steps: Vec<_> = run
            .endpoints()
            .filter_map(|(id, _)| Some(examined(VariantId(0), id)?.name.clone()))
            .collect();
        examined_steps.dedup();

        let by_request = |scope| {
            let types = run.request_types();
            let types =
                types.map(|(id, name)| (name.into(), Scope { request_type: Some(id), ..scope }));
            builder.split(types.filter(|&(_, scope)| run.has_requests(scope)))
        };
        let by_region = |scope| {
            let regions =
                run.regions().map(|(id, name)| (name.into(), Scope { region: Some(id), ..scope }));
            builder.split(regions.filter(|&(_, it)| it.endpoint.is_none() || run.has_requests(it)))
        };
        let endpoints = || {
            run.endpoints().map(|(id, name)| {
                (name.to_owned(), Scope { endpoint: Some(id), step: found_step(id), ..scope })
            })
        };
        let mut by_endpoint = builder.split(endpoints());
        for (id, (_, group)) in EndpointId::zip(&mut by_endpoint.0) {
            group.capacity = capacity_of(id);
        }
        let slices = run.slices();
        let by_slice = |name: fn(&Slice) -> Option<String>| {
            let named = slices.iter().filter_map(|&slice| Some((name(slice)?, slice)));
            builder.split(named.map(|(name, slice)| (name, Scope { slice: Some(slice), ..scope })))
        };
        let (_, overall) = builder.split([(String::new(), scope)]).0.remove(0);
        let (verdict, reason) = verdict::decide(run, &overall, &assessments, study.as_ref());
        let drift = if study.is_some() { Vec::new() } else { drifts(&builder, scope) };
        let lost_workers = run.lost_workers();
        let unshown = state.cells.iter().filter(|(cell, _)| run.phase(cell) != run.shown_phase());
        Self {
            format: FORMAT,
            run: state.spec.name(),
            started: started(state.spec.started),
            elapsed_s: state.log.now.as_secs_f64(),
            verdict,
            reason,
            stop_reason: run.stop_reason().map_or("running".into(), |reason| reason.to_string()),
            finished: state.log.ended,
            partial: !lost_workers.is_empty() || run.total(Count::Unknown) > 0,
            lost_workers,
            spend: Spend::new(run),
            unmeasured_requests: unshown.map(|(_, totals)| totals.tally.sent()).sum(),
            quota: crate::figures::quotas(run),
            overrun_tokens: run.total(Count::OverrunTokens),
            findings: Vec::new(),
            slo,
            capacity: only_endpoint.and_then(capacity_of),
            config: RunConfig::new(run),
            overall,
            by_request: by_request(scope),
            by_endpoint,
            by_region: by_region(scope),
            by_worker: by_slice(|slice| match slice {
                Slice::Worker(name) => Some(name.clone()),
                _ => None,
            }),
            by_stage: builder.split(stages(run, study.as_ref())),
            by_backend: by_slice(|slice| match slice {
                Slice::Backend(name) => Some(name.clone()),
                _ => None,
            }),
            by_turn: by_slice(|slice| match slice {
                Slice::Turn(turn) => Some(turns_name(*turn)),
                _ => None,
            }),
            by_context: by_slice(|slice| match slice {
                Slice::Context(least) => Some(context_name(*least)),
                _ => None,
            }),
            by_endpoint_and_request: endpoints().map(|(name, of)| (name, by_request(of))).collect(),
            by_endpoint_and_region: endpoints().map(|(name, of)| (name, by_region(of))).collect(),
            examined_step: examined_steps.pop().filter(|_| examined_steps.is_empty() && !is_grid),
            baseline: variants()
                .flat_map(|it| baselines(run, |id| examined_scope(it, id)))
                .collect(),
            time_breakdown: variants()
                .flat_map(|it| breakdowns(run, &drift, |id| examined_scope(it, id)))
                .collect(),
            drift,
            stalls: stalls(&builder),
            study,
            workers: state.members.iter().map(Worker::from).collect(),
            events: (run.contents.events.iter())
                .map(|event| Event { at_s: event.at.as_secs_f64(), text: event.text.clone() })
                .collect(),
            records: RecordCount { kept: records.kept, sampled: records.sampled },
            overall_step,
            growth,
        }
    }

    pub fn is_grid(&self) -> bool {
        self.study.as_ref().is_some_and(Study::is_grid)
    }

    /// Whether `overall` mixes the steps of a study, so that no report should lead with it.
    pub fn pools_steps(&self) -> bool {
        self.overall_step.is_none()
            && self.study.as_ref().is_some_and(|study| study.steps.len() > 1 || study.is_grid())
    }
}

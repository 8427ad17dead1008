//! Everything that a report says, in the shape of `summary.json`.

use common::{Count, Health, Micros, Presence, StageId, StepId, StopReason};
use journal::Slice;
use serde::Serialize;

use crate::assessment::{Assessment, SloCheck};
use crate::figures::{
    Baseline, Breakdown, Drift, Group, GroupBuilder, Named, RunConfig, Spend, Stall, baselines,
    breakdowns, drifts, per, stalls,
};
use crate::findings::Finding;
use crate::records::Records;
use crate::run::{Run, Scope};
use crate::study::{Capacity, Study, StudyKind};
use crate::verdict::{self, Verdict};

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
    pub by_endpoint_and_request: Named<Named<Group>>,
    pub by_endpoint_and_region: Named<Named<Group>>,
    pub study: Option<Study>,
    /// In a study, the step that `slo`, `baseline` and `time_breakdown` describe.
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

impl Summary {
    /// Leaves `findings` empty, since they are drawn from the finished summary.
    pub fn new(run: &Run, records: &Records) -> Self {
        let builder = GroupBuilder::new(run, records);
        let state = &run.contents.state;
        let study = Study::new(&builder);
        let found = study.as_ref().filter(|study| study.kind == StudyKind::Search);
        let overall_step = found.and_then(Study::best).map(|step| step.id);
        let scope = Scope { step: overall_step, ..Scope::default() };
        let examined = study.as_ref().and_then(|study| {
            study.best().or_else(|| study.first_unmet_above(f64::MIN)).or(study.steps.last())
        });
        let examined_scope = Scope { step: examined.map(|step| step.id), ..Scope::default() };
        let assessment = match run.stop_reason() {
            Some(StopReason::Baseline) => Assessment::of_baseline(run),
            _ if run.load_steps().next().is_none() => Assessment::default(),
            _ => Assessment::of_load(&builder, examined_scope),
        };

        let by_request = |scope| {
            let types = run.request_types();
            builder.split(
                types.map(|(id, name)| (name.into(), Scope { request_type: Some(id), ..scope })),
            )
        };
        let by_region = |scope| {
            builder.split(
                run.regions().map(|(id, name)| (name.into(), Scope { region: Some(id), ..scope })),
            )
        };
        let endpoints = || {
            run.endpoints()
                .map(|(id, name)| (name.to_owned(), Scope { endpoint: Some(id), ..scope }))
        };
        let slices = run.slices();
        let by_slice = |name: fn(&Slice) -> Option<String>| {
            let named = slices.iter().filter_map(|&slice| Some((name(slice)?, slice)));
            builder.split(named.map(|(name, slice)| (name, Scope { slice: Some(slice), ..scope })))
        };
        let (_, overall) = builder.split([(String::new(), scope)]).0.remove(0);
        let (verdict, reason) = verdict::decide(run, &overall, &assessment, study.as_ref());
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
            slo: assessment.checks,
            capacity: study.as_ref().and_then(Study::capacity),
            config: RunConfig::new(run),
            overall,
            by_request: by_request(scope),
            by_endpoint: builder.split(endpoints()),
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
                Slice::Turn(turn) => Some(turn.to_string()),
                _ => None,
            }),
            by_endpoint_and_request: endpoints().map(|(name, of)| (name, by_request(of))).collect(),
            by_endpoint_and_region: endpoints().map(|(name, of)| (name, by_region(of))).collect(),
            examined_step: examined.map(|step| step.name.clone()),
            baseline: baselines(run, examined_scope),
            time_breakdown: breakdowns(run, examined_scope),
            drift: if study.is_some() { Vec::new() } else { drifts(&builder, scope) },
            stalls: stalls(&builder),
            study,
            workers: state.members.iter().map(Worker::from).collect(),
            events: (run.contents.events.iter())
                .map(|event| Event { at_s: event.at.as_secs_f64(), text: event.text.clone() })
                .collect(),
            records: RecordCount { kept: records.kept, sampled: records.sampled },
            overall_step,
        }
    }

    /// Whether `overall` mixes the steps of a study, so that no report should lead with it.
    pub fn pools_steps(&self) -> bool {
        self.overall_step.is_none()
            && self.study.as_ref().is_some_and(|study| study.steps.len() > 1)
    }
}

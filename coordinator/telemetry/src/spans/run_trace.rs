//! The run's own trace: the run, its steps and their stages, its workers and its events.
//!
//! A span can only be sent once it has ended, so long ones go out in parts, split at fixed run
//! times.
//! Their ids are derived from the run's, so a resumed run continues the same trace.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use common::{
    Event, MemberId, Micros, Presence, Purpose, RunId, RunLog, Span, StageId, StepId, StepLog,
};
use opentelemetry::trace::{SpanContext, SpanId, TraceId};
use opentelemetry_sdk::trace::SpanData;
use tracing::info_span;

use super::recorder::{Recorder, SpanHeader, sampled};
use crate::state::{Member, Shared};

const FIRST_SPLITS: [Micros; 2] = [Micros::from_secs(600), Micros::from_secs(3600)];
const THEN_SPLIT_EVERY: Micros = Micros::from_secs(4 * 3600);

/// The first split after `time`.
fn next_split(time: Micros) -> Micros {
    let later = THEN_SPLIT_EVERY.times(time.0 / THEN_SPLIT_EVERY.0 + 1);
    FIRST_SPLITS.into_iter().find(|&cut| cut > time).unwrap_or(later)
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Activity {
    Step(StepId),
    Stage(StepId, StageId),
    Worker { member: MemberId, since: Micros },
}

pub struct RunTrace {
    run_id: RunId,
    /// How far each activity has been sent.
    sent_until: HashMap<Activity, Micros>,
    start_is_sent: bool,
    root_is_sent: bool,
}

impl RunTrace {
    pub fn new(run_id: RunId) -> Self {
        Self { run_id, sent_until: HashMap::new(), start_is_sent: false, root_is_sent: false }
    }

    /// The trace id is the run's name twice, so that people can find it.
    fn context(&self, span_id: u64) -> SpanContext {
        let half = u128::from(self.run_id.0);
        sampled(TraceId::from(half << 64 | half), SpanId::from(span_id))
    }

    pub fn root(&self) -> SpanContext {
        self.context(self.run_id.0)
    }

    fn context_of(&self, key: impl Hash) -> SpanContext {
        let mut hasher = DefaultHasher::new();
        (self.run_id.0, key).hash(&mut hasher);
        self.context(hasher.finish())
    }

    fn instant(&self, key: impl Hash, at: Micros) -> SpanHeader {
        let (context, parent) = (self.context_of((key, at)), Some(self.root().span_id()));
        SpanHeader { context, parent, time: Span { from: at, until: at } }
    }

    pub fn event_span(&self, recorder: &Recorder, Event { at, text }: &Event) -> Option<SpanData> {
        recorder.record(self.instant(text, *at), || info_span!("event", tokenstorm.event = text))
    }

    /// The spans and parts that have ended since the last call.
    pub fn due_spans(&mut self, recorder: &Recorder, shared: &Shared) -> Vec<SpanData> {
        let (log, members, resumed_at) = {
            let run = shared.run();
            let Some(resumed_at) = run.resumed_at else { return Vec::new() };
            (run.log.clone(), run.members.clone(), resumed_at)
        };
        let mut due = DueSpans { trace: self, recorder, log: &log, resumed_at, spans: Vec::new() };
        due.add_run(&shared.spec.name());
        log.steps.iter().for_each(|step| due.add_step(step));
        members.values().for_each(|member| due.add_worker(member));
        due.spans
    }
}

struct DueSpans<'a> {
    trace: &'a mut RunTrace,
    recorder: &'a Recorder,
    log: &'a RunLog,
    resumed_at: Micros,
    spans: Vec<SpanData>,
}

impl DueSpans<'_> {
    fn add_run(&mut self, name: &str) {
        // So that the trace can be found from the first second on.
        if !std::mem::replace(&mut self.trace.start_is_sent, true) {
            let is_resumed = self.resumed_at > Micros::ZERO;
            let gap = self.log.outages.iter().find(|gap| gap.from == self.resumed_at);
            let at = gap.map_or(Micros::ZERO, |gap| gap.until.min(self.log.now));
            let title = if is_resumed { "run resumed" } else { "run started" };
            let describe = || info_span!("start", otel.name = title, tokenstorm.run = name);
            self.spans.extend(self.recorder.record(self.trace.instant(title, at), describe));
        }
        if self.log.ended && !std::mem::replace(&mut self.trace.root_is_sent, true) {
            let time = Span { from: Micros::ZERO, until: self.log.now };
            let header = SpanHeader { context: self.trace.root(), parent: None, time };
            let reason = self.log.stop.as_ref().map(|stop| stop.reason.to_string());
            let describe =
                || info_span!("run", tokenstorm.run = name, tokenstorm.stop_reason = reason);
            self.spans.extend(self.recorder.record(header, describe));
        }
    }

    fn add_step(&mut self, StepLog { step, clock, ended, trial, .. }: &StepLog) {
        let (name, level) = match step.purpose {
            Purpose::Probe { .. } => ("probe", None),
            Purpose::Baseline => ("baseline", None),
            Purpose::Load { level } => ("load", level),
        };
        let end = ended.unwrap_or(Micros::NEVER);
        self.add_parts(Activity::Step(step.id), Span { from: clock.start, until: end }, || {
            info_span!(
                "step",
                otel.name = name,
                tokenstorm.step = i64::from(step.id.0),
                tokenstorm.level = level,
                tokenstorm.passed = trial.as_ref().map(|trial| trial.passed),
            )
        });
        if !step.is_load() {
            return;
        }
        let end = clock.stopped_at.map_or(end, |stopped| stopped.min(end));
        let stages = step.shape.stages.iter().zip(step.shape.stage_spans());
        for (id, (stage, offsets)) in StageId::zip(stages) {
            let [from, until] = [offsets.from, offsets.until].map(|offset| clock.run_time(offset));
            self.add_parts(
                Activity::Stage(step.id, id),
                Span { from, until: until.min(end) },
                || {
                    info_span!(
                        "stage",
                        otel.name = format!("stage {}", stage.name),
                        tokenstorm.level.from = stage.from,
                        tokenstorm.level.to = stage.to,
                        tokenstorm.measured = !stage.warmup,
                    )
                },
            );
        }
    }

    fn add_worker(&mut self, &Member { ref log, since, until }: &Member) {
        let time = Span { from: since, until: until.unwrap_or(Micros::NEVER) };
        self.add_parts(Activity::Worker { member: log.id, since }, time, || {
            info_span!(
                "worker",
                otel.name = format!("worker {}", log.name),
                otel.status_description = (log.presence == Presence::Lost).then_some("lost"),
                tokenstorm.worker = log.name,
                tokenstorm.region = log.region,
                tokenstorm.cores = i64::from(log.cores),
            )
        });
    }

    fn add_parts(&mut self, activity: Activity, time: Span, describe: impl Fn() -> tracing::Span) {
        let end = if self.log.ended { time.until.min(self.log.now) } else { time.until };
        let mut from = self.trace.sent_until.get(&activity).copied().unwrap_or(time.from);
        while from < end {
            let cut = next_split(from);
            let until = cut.min(end);
            if until > self.log.now {
                return;
            }
            if until > self.resumed_at {
                let parent = match activity {
                    Activity::Stage(step, _) => self.trace.context_of((Activity::Step(step), cut)),
                    _ => self.trace.root(),
                };
                let context = self.trace.context_of((activity, cut));
                let time = Span { from, until };
                let header = SpanHeader { context, parent: Some(parent.span_id()), time };
                self.spans.extend(self.recorder.record(header, &describe));
            }
            self.trace.sent_until.insert(activity, until);
            from = until;
        }
    }
}

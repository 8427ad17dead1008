//! What the commits have shown so far, shared between the coordinator and the exporting tasks.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use common::{
    Cell, Cells, Lane, MemberId, MemberLog, Micros, Presence, Purpose, RequestTypeId, RunLog,
    RunSpec, Tally,
};
use journal::Commit;

pub struct Shared {
    pub spec: RunSpec,
    run: Mutex<Run>,
    export_stats: Mutex<ExportStats>,
}

impl Shared {
    pub fn new(spec: &RunSpec, cells: &Cells) -> Self {
        let run = Run { before_resume: cells.clone(), ..Run::default() };
        Self { spec: spec.clone(), run: Mutex::new(run), export_stats: Mutex::default() }
    }

    /// The coordinator takes this lock too: copy what is needed, and let go.
    pub fn run(&self) -> MutexGuard<'_, Run> {
        self.run.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn export_stats(&self) -> MutexGuard<'_, ExportStats> {
        self.export_stats.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Probe,
    Baseline,
    Warmup,
    Measured,
}

impl Phase {
    pub fn of(log: &RunLog, cell: Cell) -> Option<Self> {
        let step = &log.steps.get(cell.step.index())?.step;
        Some(match step.purpose {
            Purpose::Probe { .. } => Self::Probe,
            Purpose::Baseline => Self::Baseline,
            Purpose::Load { .. } if step.is_measured(cell.stage) => Self::Measured,
            Purpose::Load { .. } => Self::Warmup,
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Probe => "probe",
            Self::Baseline => "baseline",
            Self::Warmup => "warmup",
            Self::Measured => "measured",
        }
    }
}

/// The requests that share their labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Series {
    pub phase: Phase,
    pub lane: Lane,
    pub request_type: RequestTypeId,
}

impl Series {
    pub fn of(log: &RunLog, cell: Cell) -> Option<Self> {
        Some(Self {
            phase: Phase::of(log, cell)?,
            lane: cell.lane,
            request_type: cell.request_type,
        })
    }
}

#[derive(Clone)]
pub struct Member {
    pub log: MemberLog,
    /// When it last joined, and when it left or was lost.
    pub since: Micros,
    pub until: Option<Micros>,
}

#[derive(Clone, Default)]
pub struct Run {
    pub log: Arc<RunLog>,
    pub tallies: BTreeMap<Series, Tally>,
    pub members: BTreeMap<MemberId, Member>,
    /// By worker name.
    pub in_flight: BTreeMap<String, u32>,
    /// Up to this time, earlier coordinators sent the spans. `None` before the first commit.
    pub resumed_at: Option<Micros>,
    /// The run as earlier coordinators left it, which delta metrics must not count again.
    pub at_resume: Option<Arc<Run>>,
    /// Results from before a resume. They are added at the first commit, whose log gives their
    /// phases.
    before_resume: Cells,
}

impl Run {
    pub fn apply(&mut self, commit: &Commit) {
        let log = &commit.log;
        self.log = Arc::new(log.clone());
        self.resumed_at.get_or_insert(log.outages.last().map_or(Micros::ZERO, |gap| gap.from));

        if !self.before_resume.is_empty() {
            let earlier = std::mem::take(&mut self.before_resume);
            earlier.iter().for_each(|(&cell, totals)| self.add(cell, &totals.tally));
            self.at_resume = Some(Arc::new(self.clone()));
        }
        for (key, totals) in commit.frames.iter().flat_map(|frame| &frame.results.pieces) {
            self.add(key.cell, &totals.tally);
        }
        for frame in &commit.frames {
            self.in_flight.insert(frame.worker.clone(), frame.frame.in_flight);
        }
        for member in &commit.members {
            let is_gone = matches!(member.presence, Presence::Left | Presence::Lost);
            let known =
                self.members.get(&member.id).filter(|known| is_gone || known.until.is_none());
            let since = known.map_or(log.now, |known| known.since);
            let until = is_gone.then(|| known.and_then(|known| known.until).unwrap_or(log.now));
            self.members.insert(member.id, Member { log: member.clone(), since, until });
        }
    }

    fn add(&mut self, cell: Cell, tally: &Tally) {
        if let Some(series) = Series::of(&self.log, cell) {
            self.tallies.entry(series).or_default().merge(tally);
        }
    }
}

/// What has reached the collector, and what has not.
#[derive(Clone, Default)]
pub struct ExportStats {
    pub spans_offered: u64,
    pub spans_delivered: u64,
    /// Offered spans that are neither delivered nor dropped are still on their way.
    pub spans_dropped: u64,
    pub span_error: Option<String>,
    pub metric_exports_failed: u64,
    pub metric_error: Option<String>,
}

impl ExportStats {
    /// For the end of the run, when nothing is on its way any more.
    pub fn losses(&self) -> Option<String> {
        let lost = self.spans_offered - self.spans_delivered;
        let spans = (lost > 0).then(|| {
            let cause = self.span_error.as_deref().unwrap_or("it was too slow");
            format!("{lost} of {} spans ({cause})", self.spans_offered)
        });
        let metrics = self
            .metric_error
            .as_ref()
            .map(|cause| format!("{} of the metric exports ({cause})", self.metric_exports_failed));
        let parts: Vec<_> = spans.into_iter().chain(metrics).collect();
        (!parts.is_empty()).then(|| {
            format!("The collector missed {}. The report is not affected.", parts.join(" and "))
        })
    }
}

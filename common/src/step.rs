//! A run is a sequence of steps: probes, baselines, then one load or a study's many.

use serde::{Deserialize, Serialize};

use crate::plan::Shape;
use crate::{
    EndpointId, Lane, Micros, Probe, RequestTypeId, SHORT_PROBE_TOKENS, Span, StageId, StepId,
    VariantId,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub id: StepId,
    pub purpose: Purpose,
    pub shape: Shape,
    /// The endpoints and regions that take part.
    pub lanes: Vec<Lane>,
    /// Takes the place of every synthetic prompt's length.
    pub input_tokens: Option<u32>,
    #[serde(default)]
    pub sizing: Sizing,
    /// See [`crate::plan::Plan::of`].
    #[serde(default)]
    pub variant: VariantId,
}

/// How a step's length is chosen. Its shape says the most that it can be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sizing {
    #[default]
    Fixed,
    /// It ends once its SLO is decided.
    Auto,
    /// A search's look at a load that may be far from the capacity.
    Coarse,
    /// One that narrows its bracket.
    Fine,
    /// The long step that its answer must hold in.
    Confirm,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// One request of each of these types: see [`Step::probe`].
    Probe {
        request_types: Vec<RequestTypeId>,
        #[serde(default)]
        streamed: bool,
        /// It asks for its type's real output limit, as a short one was refused.
        #[serde(default)]
        has_real_limit: bool,
    },
    /// [`BASELINE_REQUESTS`] first turns of each type, one at a time.
    Baseline,
    /// `level` is this step's place on a study's axis.
    Load { level: Option<f64> },
}

pub const BASELINE_REQUESTS: u64 = 5;
/// The most that a baseline takes when there is no SLO, and it is only for reference.
pub const REFERENCE_TIME: Micros = Micros::from_secs(10);

impl Step {
    pub fn is_load(&self) -> bool {
        matches!(self.purpose, Purpose::Load { .. })
    }

    /// Its place on a study's axis.
    pub fn level(&self) -> Option<f64> {
        let Purpose::Load { level } = self.purpose else { return None };
        level
    }

    pub fn probe(&self) -> Option<Probe> {
        let Purpose::Probe { streamed, .. } = self.purpose else { return None };
        Some(match self.input_tokens {
            _ if streamed => Probe::Streamed,
            Some(SHORT_PROBE_TOKENS) => Probe::Short,
            Some(_) => Probe::Long,
            None => Probe::Own,
        })
    }

    /// In order, each once.
    pub fn endpoints(&self) -> Vec<EndpointId> {
        let mut endpoints: Vec<_> = self.lanes.iter().map(|lane| lane.endpoint).collect();
        endpoints.dedup();
        endpoints
    }

    pub fn is_measured(&self, stage: StageId) -> bool {
        self.is_load() && self.shape.stages.get(stage.index()).is_some_and(|stage| !stage.warmup)
    }
}

/// Places a step's schedule, whose *offsets* count from 0, in *run time*, which counts from the
/// start of the run. The schedule stands still while the run has no coordinator.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepClock {
    pub start: Micros,
    /// In order, and in run time.
    pub pauses: Vec<Span>,
    /// The run time from which the full load is no longer offered, if that is before its stages end.
    pub steady_until: Option<Micros>,
    /// The run time from which nothing is sent, if the step was stopped.
    pub stopped_at: Option<Micros>,
}

impl StepClock {
    pub fn run_time(&self, offset: Micros) -> Micros {
        let skip =
            |time, pause: &Span| if time >= pause.from { time + pause.length() } else { time };
        self.pauses.iter().fold(self.start + offset, skip)
    }

    pub fn offset(&self, run_time: Micros) -> Micros {
        self.unpaused(Span { from: self.start, until: run_time })
    }

    /// The length of `span` less the pauses in it.
    pub fn unpaused(&self, span: Span) -> Micros {
        self.pauses
            .iter()
            .fold(span.length(), |length, pause| length - pause.overlap(span).length())
    }

    /// The time from the first send to the last reply, less pauses. If no load followed a pause,
    /// the replies that ended in it are the final drain, so that time counts.
    pub fn active_time(&self, active: Span) -> Micros {
        let last_drain = self.pauses.iter().filter(|pause| pause.until >= active.until);
        last_drain.fold(self.unpaused(active), |sum, pause| sum + pause.overlap(active).length())
    }

    /// The run time at which the full load ended, if that was before its stages did.
    pub fn offered_until(&self) -> Micros {
        self.steady_until.into_iter().chain(self.stopped_at).min().unwrap_or(Micros::NEVER)
    }

    /// For each level stage, the run time in which its full load is offered. A span may hold pauses.
    pub fn level_spans<'a>(
        &'a self,
        shape: &'a Shape,
    ) -> impl Iterator<Item = (StageId, Span)> + 'a {
        shape.steady_offsets().map(move |(stage, Span { from, until })| {
            (
                stage,
                Span {
                    from: self.run_time(from),
                    until: self.run_time(until).min(self.offered_until()),
                },
            )
        })
    }

    /// The same time in order, cut at the pauses.
    pub fn steady_spans(&self, shape: &Shape) -> Vec<SteadySpan> {
        let starts: Vec<_> = shape.stage_spans().map(|span| span.from).collect();
        let mut pieces = Vec::new();
        for (stage, mut rest) in self.level_spans(shape) {
            let end = Span { from: Micros::NEVER, until: Micros::NEVER };
            for pause in self.pauses.iter().chain([&end]) {
                let span = Span { until: rest.until.min(pause.from), ..rest };
                let origin = span.from - (self.offset(span.from) - starts[stage.index()]);
                pieces.extend((span.from < span.until).then_some(SteadySpan {
                    stage,
                    span,
                    origin,
                }));
                rest.from = rest.from.max(pause.until);
            }
        }
        pieces
    }
}

/// A stretch of run time in which a stage offers its full load.
#[derive(Clone, Copy, Debug)]
pub struct SteadySpan {
    pub stage: StageId,
    pub span: Span,
    /// When the stage would have started, had it never been paused before this.
    pub origin: Micros,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_schedule_stands_still_in_a_pause() {
        let pause = Span { from: Micros(150), until: Micros(400) };
        let clock = StepClock { start: Micros(100), pauses: vec![pause], ..StepClock::default() };
        assert_eq!([49, 50, 60].map(|offset| clock.run_time(Micros(offset)).0), [149, 400, 410]);
        assert_eq!([0, 149, 300, 410].map(|time| clock.offset(Micros(time)).0), [0, 49, 50, 60]);
    }
}

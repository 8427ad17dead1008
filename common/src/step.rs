//! A run is a sequence of steps: probes, baselines, then one load or a study's many.

use serde::{Deserialize, Serialize};

use crate::plan::Shape;
use crate::{Lane, Micros, Probe, RequestTypeId, Span, StageId, StepId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub id: StepId,
    pub purpose: Purpose,
    pub shape: Shape,
    /// The endpoints and regions that take part.
    pub lanes: Vec<Lane>,
    /// Takes the place of every synthetic prompt's length.
    pub input_tokens: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// One request of each of these types: see [`Step::probe`].
    Probe {
        request_types: Vec<RequestTypeId>,
        #[serde(default)]
        streamed: bool,
    },
    /// [`BASELINE_REQUESTS`] first turns of each type, one at a time.
    Baseline,
    /// `level` is this step's place on a study's axis.
    Load { level: Option<f64> },
}

pub const BASELINE_REQUESTS: u64 = 5;

impl Step {
    pub fn is_load(&self) -> bool {
        matches!(self.purpose, Purpose::Load { .. })
    }

    pub fn probe(&self) -> Option<Probe> {
        let Purpose::Probe { streamed, .. } = self.purpose else { return None };
        Probe::ALL.into_iter().find(|&probe| {
            probe.input_tokens() == self.input_tokens && (probe == Probe::Streamed) == streamed
        })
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

    /// For each level stage, the run time in which its full load is offered. A span may hold pauses.
    pub fn steady_spans<'a>(
        &'a self,
        shape: &'a Shape,
    ) -> impl Iterator<Item = (StageId, Span)> + 'a {
        let end =
            self.steady_until.into_iter().chain(self.stopped_at).min().unwrap_or(Micros::NEVER);
        shape.steady_offsets().map(move |(stage, offsets)| {
            (
                stage,
                Span {
                    from: self.run_time(offsets.from),
                    until: self.run_time(offsets.until).min(end),
                },
            )
        })
    }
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

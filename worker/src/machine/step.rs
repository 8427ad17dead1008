//! The current step, with what each request would otherwise work out again.

use common::{Calibration, Cell, EndpointId, Lane, Micros, Span, StageId, Step, StepClock};
use proto::{Job, StepConfig};

pub struct CurrentStep {
    pub config: StepConfig,
    /// In run time, with no pause inside any.
    pub steady: Vec<(StageId, Span)>,
    pub duration: Micros,
    /// It is an open loop with `max_in_flight`.
    pub limits_in_flight: bool,
}

impl CurrentStep {
    pub fn new(config: StepConfig) -> Self {
        let StepConfig { step, clock, .. } = &config;
        let mut steady = Vec::new();
        for (stage, mut span) in clock.steady_spans(&step.shape) {
            for pause in &clock.pauses {
                steady.push((stage, Span { until: span.until.min(pause.from), ..span }));
                span.from = span.from.max(pause.until);
            }
            steady.push((stage, span));
        }
        steady.retain(|(_, span)| step.is_load() && span.from < span.until);
        let limits_in_flight = !step.shape.is_closed_loop() && step.shape.slots().is_some();
        Self { steady, duration: step.shape.duration(), limits_in_flight, config }
    }

    pub fn step(&self) -> &Step {
        &self.config.step
    }

    pub fn clock(&self) -> &StepClock {
        &self.config.clock
    }

    pub fn is_closed_loop(&self) -> bool {
        self.step().shape.is_closed_loop()
    }

    pub fn lane(&self, endpoint: EndpointId) -> Lane {
        Lane { endpoint, region: self.config.region }
    }

    pub fn calibration(&self, endpoint: EndpointId) -> Calibration {
        let lane = self.lane(endpoint);
        let known = self.config.calibrations.iter().find(|calibration| calibration.lane == lane);
        known.copied().unwrap_or(Calibration::assumed(lane))
    }

    pub fn cell(&self, endpoint: EndpointId, job: &Job, offset: Micros) -> Cell {
        let step = self.step();
        let stage = step.shape.stage_at(offset);
        Cell {
            step: step.id,
            stage,
            lane: self.lane(endpoint),
            request_type: job.request_type_id(),
        }
    }

    /// Where a job is counted while it is pending.
    pub fn pending_cell(&self, endpoint: EndpointId, job: &Job) -> Cell {
        self.cell(endpoint, job, Micros(job.due_us()))
    }
}

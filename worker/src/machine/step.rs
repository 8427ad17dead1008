//! The current step, with what each request would otherwise work out again.

use common::{Calibration, Cell, EndpointId, Lane, Micros, SteadySpan, Step, StepClock};
use proto::{Job, StepConfig};

pub struct CurrentStep {
    pub config: StepConfig,
    pub steady: Vec<SteadySpan>,
    /// The offset of each stage.
    pub stage_starts: Vec<Micros>,
    pub duration: Micros,
    /// It is an open loop with `max_in_flight`.
    pub limits_in_flight: bool,
}

impl CurrentStep {
    pub fn new(config: StepConfig) -> Self {
        let StepConfig { step, clock, .. } = &config;
        let steady = if step.is_load() { clock.steady_spans(&step.shape) } else { Vec::new() };
        let stage_starts = step.shape.stage_spans().map(|span| span.from).collect();
        let limits_in_flight = !step.shape.is_closed_loop() && step.shape.slots().is_some();
        Self { steady, stage_starts, duration: step.shape.duration(), limits_in_flight, config }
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
        known.copied().unwrap_or(Calibration::assumed(self.step().variant, lane))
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

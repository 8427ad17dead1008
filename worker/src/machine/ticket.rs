//! One job, from its claim to its close.

use std::sync::Arc;

use common::{Calibration, Cell, Lane, Micros, Money, Span, TokenBound};
use proto::{Job, Orders, Turn};

/// Orders, with what each request would otherwise work out again.
pub struct Standing {
    pub orders: Orders,
    /// In run time, with no pause inside any.
    pub steady: Vec<(u32, Span)>,
    pub duration: Micros,
    pub limits_in_flight: bool,
}

impl Standing {
    pub fn new(orders: Orders) -> Self {
        let Orders { step, clock, .. } = &orders;
        let mut steady = Vec::new();
        for (stage, mut span) in clock.steady_spans(&step.shape) {
            for pause in &clock.pauses {
                steady.push((stage as u32, Span { until: span.until.min(pause.from), ..span }));
                span.from = span.from.max(pause.until);
            }
            steady.push((stage as u32, span));
        }
        steady.retain(|(_, span)| step.is_load() && span.from < span.until);
        let limits_in_flight = !step.shape.is_closed_loop() && step.shape.slots().is_some();
        Self { steady, duration: step.shape.duration(), limits_in_flight, orders }
    }

    pub fn lane(&self, endpoint: u32) -> Lane {
        Lane { endpoint, region: self.orders.region }
    }

    pub fn calibration(&self, endpoint: u32) -> Calibration {
        let lane = self.lane(endpoint);
        let known = self.orders.calibrations.iter().find(|calibration| calibration.lane == lane);
        known.copied().unwrap_or(Calibration::assumed(lane))
    }

    pub fn cell(&self, endpoint: u32, job: &Job, offset: Micros) -> Cell {
        let step = &self.orders.step;
        let stage = step.shape.stage_at(offset) as u32;
        Cell { step: step.id, stage, lane: self.lane(endpoint), request_type: job.request_type }
    }

    /// Where a job is counted while it is held.
    pub fn held_as(&self, endpoint: u32, job: &Job) -> Cell {
        self.cell(endpoint, job, Micros(job.due_us()))
    }
}

/// A request that has been let go and has not ended.
#[derive(Clone, Copy)]
pub struct Flight {
    /// On the worker's own clock.
    pub started: Micros,
    /// The same instant in run time.
    pub sent: Micros,
    pub send_lag: Micros,
    pub reserved: Money,
    pub bound: TokenBound,
    /// Chosen for a span before its outcome was known.
    pub sampled: bool,
}

pub struct Ticket {
    pub job: Job,
    pub endpoint: u32,
    /// The turn to send next.
    pub turn: usize,
    pub(super) standing: Arc<Standing>,
    pub(super) core: usize,
    /// When that turn is due, as an offset into the step.
    pub(super) due: Micros,
    pub(super) slot: Option<u32>,
    /// A rough worst case for the turns not yet sent.
    pub(super) queued: Money,
    pub(super) starved: Money,
    pub(super) flight: Option<Flight>,
}

impl Ticket {
    pub fn current_turn(&self) -> &Turn {
        &self.job.turns[self.turn]
    }

    pub fn cell(&self) -> Cell {
        self.standing.cell(self.endpoint, &self.job, self.due)
    }

    pub fn orders(&self) -> &Orders {
        &self.standing.orders
    }

    pub fn calibration(&self) -> Calibration {
        self.standing.calibration(self.endpoint)
    }

    pub(super) fn is_closed_loop(&self) -> bool {
        self.orders().step.shape.is_closed_loop()
    }

    pub(super) fn due_in_run_time(&self) -> Micros {
        self.orders().clock.run_time(self.due)
    }
}

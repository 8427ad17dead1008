//! One turn of a job, from when it may go to its end.

use std::sync::Arc;

use common::plan::Plan;
use common::{
    Calibration, Cell, EndpointId, Micros, Money, Purpose, Quote, StageId, Step, TurnSize,
};
use prompts::History;
use proto::{Job, Turn};

use super::pricing::TariffKey;
use super::step::CurrentStep;

/// A turn that waits for no other, and has not been sent.
#[must_use = "its job is pending until the machine is given it back"]
pub struct Claimed {
    pub job: Arc<Job>,
    /// What the job's turns have said. The machine only carries it.
    pub history: History,
    pub endpoint: EndpointId,
    /// Its position in the job.
    pub turn: usize,
    /// Whether it is traced, and the sampler lets its trace in.
    pub may_have_span: bool,
    pub(super) current: Arc<CurrentStep>,
    pub(super) core: usize,
    /// Its job's place among the machine's trees.
    pub(super) tree: usize,
    /// It is the first of its job to go.
    pub(super) is_opening: bool,
    /// As an offset into the step.
    pub(super) due: Micros,
    /// A closed loop's user, or its own room among an open loop's requests in flight.
    pub(super) slot: Option<u32>,
    /// With its history.
    pub(super) size: TurnSize,
    /// It has had to wait for the first reply of a cold start.
    pub(super) awaits_a_reply: bool,
    /// The money that it is waiting for.
    pub(super) blocked: Money,
}

impl Claimed {
    pub fn current_turn(&self) -> &Turn {
        &self.job.turns[self.turn]
    }

    pub fn output_tokens(&self) -> u32 {
        self.size.output_tokens
    }

    /// What its prompt is expected to come to, with its history.
    pub fn context_tokens(&self) -> u64 {
        (self.size.input + self.size.extras).likely_tokens()
    }

    pub fn is_priming(&self) -> bool {
        self.job.is_priming(self.turn)
    }

    /// Whether the client hangs up on it.
    pub fn cancels(&self) -> bool {
        self.current_turn().cancels && !self.is_priming()
    }

    /// A single request counts as a session where others of its kind are longer.
    pub(super) fn is_in_session(&self, plan: &Plan) -> bool {
        let (job, step) = (&self.job, self.step());
        let has_sessions = || plan.of(step).has_sessions(job.request_type_id());
        step.is_load() && (job.turns.len() > 1 || job.is_cut || has_sessions())
    }

    pub fn cell(&self) -> Cell {
        let cell = self.current.cell(self.endpoint, &self.job, self.due);
        // Only a step that has a warm-up primes.
        if self.is_priming() { Cell { stage: StageId(0), ..cell } } else { cell }
    }

    pub fn step(&self) -> &Step {
        self.current.step()
    }

    pub fn calibration(&self) -> Calibration {
        self.current.calibration(self.endpoint)
    }

    pub fn is_closed_loop(&self) -> bool {
        self.current.is_closed_loop()
    }

    pub(super) fn tariff_key(&self) -> TariffKey {
        (self.step().variant, self.endpoint, self.job.request_type_id())
    }

    /// How long it may take, in a baseline that is only for reference. Those start requests in the
    /// first half of their time.
    pub fn time_left(&self) -> Option<Micros> {
        let is_reference =
            self.step().purpose == Purpose::Baseline && self.current.duration != Micros::NEVER;
        is_reference.then(|| self.current.duration.times(2) - self.due)
    }

    pub(super) fn due_in_run_time(&self) -> Micros {
        self.current.clock().run_time(self.due)
    }
}

/// A turn that has been admitted, with its worst case reserved, and has not ended.
#[must_use = "its money stays reserved until the machine is given it back"]
pub struct InFlight {
    pub claimed: Claimed,
    /// The stream is cut after this many text events.
    pub max_text_events: u64,
    /// It will have a span, whatever its outcome.
    pub sampled: bool,
    /// The attempts after its first.
    pub retries: u32,
    /// The run stopped before its reply came, or before a retry that was due.
    pub(super) is_cut_short: bool,
    /// On the worker's own clock.
    pub(super) started: Micros,
    /// The same instant in run time.
    pub(super) sent: Micros,
    pub(super) send_lag: Micros,
    /// Its worst case is reserved.
    pub(super) quote: Quote,
    /// See `Pricing::start`.
    pub(super) top_ups_before: Money,
}

//! One job, from its claim to its end.

use std::sync::Arc;

use common::{Calibration, Cell, EndpointId, Micros, Money, Purpose, Quote, Size, Step};
use proto::{Job, Turn};

use super::pricing::TariffKey;
use super::step::CurrentStep;

/// A job whose next turn has not been sent.
#[must_use = "a job is pending until the machine is given it back"]
pub struct Claimed {
    pub job: Job,
    pub endpoint: EndpointId,
    /// The turn to send next.
    pub turn: usize,
    /// Whether that turn is traced, and the sampler lets its trace in.
    pub may_have_span: bool,
    pub(super) current: Arc<CurrentStep>,
    pub(super) core: usize,
    /// When that turn is due, as an offset into the step.
    pub(super) due: Micros,
    pub(super) slot: Option<u32>,
    /// The earlier turns, and their replies.
    pub(super) history: Size,
    /// How long its user waits afterwards, because it failed.
    pub(super) backoff: Micros,
    /// What the worker has asked the coordinator for, to pay for the turns not yet sent.
    pub(super) queued: Money,
    /// It has had to wait for the first reply of a cold start.
    pub(super) awaits_a_reply: bool,
    /// The money that it is waiting for.
    pub(super) blocked: Money,
}

impl Claimed {
    pub fn current_turn(&self) -> &Turn {
        &self.job.turns[self.turn]
    }

    pub fn cell(&self) -> Cell {
        self.current.cell(self.endpoint, &self.job, self.due)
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

/// A job whose turn has been admitted, with its worst case reserved, and has not ended.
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

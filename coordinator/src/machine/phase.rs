//! Where a run is.
//!
//! ```text
//! Gathering ─► Running ─► Stopping ─► Ended
//!               ▲   │        ▲
//!               │   ▼        │
//!              Paused ───────┘
//! ```
//!
//! `Running` moves from step to step. A stop that comes between steps goes straight to `Ended`.

use common::Micros;

use super::ledger::Ledger;
use super::step::ActiveStep;

pub enum Phase {
    /// Waiting for workers, before the first step.
    Gathering {
        since: Micros,
    },
    Running(ActiveStep),
    /// The coordinator restarted or stalled. The schedule stands still until its workers answer.
    Paused {
        since: Micros,
        step: ActiveStep,
    },
    /// Nothing more is sent. Requests in flight drain, or are cancelled if `abort` is set.
    Stopping {
        step: ActiveStep,
        abort: bool,
    },
    Ended,
}

impl Phase {
    pub fn step(&self) -> Option<&ActiveStep> {
        match self {
            Self::Running(step) | Self::Paused { step, .. } | Self::Stopping { step, .. } => {
                Some(step)
            }
            Self::Gathering { .. } | Self::Ended => None,
        }
    }

    pub fn step_mut(&mut self) -> Option<&mut ActiveStep> {
        match self {
            Self::Running(step) | Self::Paused { step, .. } | Self::Stopping { step, .. } => {
                Some(step)
            }
            Self::Gathering { .. } | Self::Ended => None,
        }
    }

    /// Takes the step out and sets the phase to `Ended`. If the run goes on, the caller must set
    /// the next phase.
    pub fn take_step(&mut self) -> Option<ActiveStep> {
        match std::mem::replace(self, Self::Ended) {
            Self::Running(step) | Self::Paused { step, .. } | Self::Stopping { step, .. } => {
                Some(step)
            }
            Self::Gathering { .. } | Self::Ended => None,
        }
    }

    /// Whether new jobs go out. A search can stop one step while the run goes on.
    pub fn is_offering(&self, ledger: &Ledger) -> bool {
        matches!(self, Self::Running(step) if ledger.log.steps[step.id].clock.stopped_at.is_none())
    }

    pub fn is_aborting(&self) -> bool {
        matches!(self, Self::Stopping { abort: true, .. })
    }
}

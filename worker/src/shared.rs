//! What a run's cores and its link share. The lock is taken a few times a request, never for a token.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use common::plan::Plan;
use common::{Micros, RunId, Secrets};
use prompts::Writer;
use tokio::sync::{Notify, watch};

use crate::checks::AnswerChecks;
use crate::machine::Machine;

/// The worker's own clock. It is monotonic, so the time of day plays no part in any figure.
#[derive(Clone, Copy)]
pub struct Clock(Instant);

impl Clock {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn at(self, instant: Instant) -> Micros {
        instant.duration_since(self.0).into()
    }

    pub fn now(self) -> Micros {
        self.at(Instant::now())
    }

    /// An instant for a timer. One that is far off comes back early, and the caller looks again.
    pub fn deadline(self, time: Micros) -> tokio::time::Instant {
        (self.0 + Duration::from(time.min(self.now() + Micros::from_secs(60)))).into()
    }
}

/// What the cores need of one variant of the plan.
pub struct Variant {
    pub plan: Arc<Plan>,
    pub writer: Writer,
    /// For each request type.
    pub checks: Vec<Option<AnswerChecks>>,
}

pub struct Shared {
    pub run: RunId,
    pub region: String,
    pub clock: Clock,
    pub variants: Vec<Variant>,
    /// The cores end when its sender is dropped.
    pub secrets: watch::Receiver<Secrets>,
    pub machine: Mutex<Machine>,
    /// For each core: there may be something to claim.
    pub work_arrived: Vec<Notify>,
    /// A request that was told to wait may now be admitted.
    pub may_admit: Notify,
    pub frame_wanted: Notify,
}

impl Shared {
    pub fn machine(&self) -> MutexGuard<'_, Machine> {
        self.machine.lock().expect("a panic ends the worker")
    }

    /// Acts on the machine from a core, and wakes the cores that now have turns to send, and the
    /// link if a frame is now due sooner.
    pub fn act<T>(&self, action: impl FnOnce(&mut Machine) -> T) -> T {
        let mut machine = self.machine();
        let frame_at = machine.next_frame_at();
        let result = action(&mut machine);
        let sooner = machine.next_frame_at() < frame_at;
        machine.cores_with_turns().for_each(|core| self.work_arrived[core].notify_one());
        drop(machine);
        if sooner {
            self.frame_wanted.notify_one();
        }
        result
    }

    pub fn wake_cores(&self) {
        self.work_arrived.iter().for_each(Notify::notify_one);
        self.may_admit.notify_waiters();
    }
}

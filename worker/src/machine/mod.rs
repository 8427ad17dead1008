//! A worker's part in one run, as a state machine: messages and times in, decisions and frames out.
//!
//! Every `now` is on the worker's own monotonic clock. A turn's state is its type:
//!
//! ```text
//! claim ─► Claimed ─ admit ─► InFlight ─ finish ─► the job is over, or
//!             ▲                                 │
//!             └── the turns that waited for it ─┘
//! ```

mod admission;
mod backoff;
mod billing;
mod budget;
mod clock;
mod figures;
mod first_wait;
mod frames;
mod job;
mod lease;
mod outbox;
mod outline;
mod playing;
mod pricing;
mod queue;
mod quota;
mod ready;
mod recorder;
mod records;
mod retry;
mod reuse;
mod sessions;
mod settlement;
mod speed;
mod state;
mod step;
mod tree;
mod user_time;

pub use self::admission::Admission;
pub use self::figures::{Observation, credible_usage, succeeded};
pub use self::job::{Claimed, InFlight};
pub use self::retry::Resend;
pub use self::state::Machine;

//! The step in progress: assigning its jobs and slots to workers, and the rules that stop it early.

mod active;
mod dispatcher;
mod round_robin;
mod slots;
mod stop_rules;
mod watch;

pub use self::active::{ActiveStep, TICK};
pub use self::dispatcher::HORIZON;

//! Splits a run over workers, holds its budget and merges its results.
//!
//! `machine` decides everything and does no I/O. `driver` gives it a clock and a journal, and
//! `service` a network.

mod driver;
mod error;
mod input;
pub mod machine;
mod service;

pub use self::driver::{Coordinator, Remote, RunClock};
pub use self::error::Error;
pub use self::input::Command;

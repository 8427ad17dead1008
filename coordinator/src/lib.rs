//! Splits a run over workers, holds its budget and merges its results.
//!
//! `machine` decides everything and does no I/O. `driver` gives it a clock and a journal, and
//! `service` a network.

mod driver;
pub mod machine;
mod service;

pub use self::driver::{Command, Coordinator, Remote, RunClock};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Journal(#[from] journal::Error),
    #[error("the cluster key cannot be used: {0}")]
    Key(#[from] tonic::transport::Error),
}

//! Sends its share of a run's load and reports what it measured.
//!
//! `machine` decides everything and does no I/O. `link` connects it to the coordinator, and
//! `engine` and `session` to the endpoint.

mod alarm;
mod checks;
mod engine;
mod health;
mod link;
pub mod machine;
mod run;
mod session;
mod shared;

use std::num::NonZeroUsize;

use proto::{ClusterKey, DialError};
use tokio::sync::watch;

pub use self::health::raise_open_files_limit;

pub struct Settings {
    /// The coordinator, as `HOST:PORT`.
    pub join: String,
    pub key: ClusterKey,
    pub name: String,
    pub region: String,
    pub cores: NonZeroUsize,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error("the coordinator refused this worker: {0}")]
    Refused(String),
    #[error("the coordinator did not come back, so this worker's last results count as unknown")]
    Undelivered,
}

/// Serves runs one after another. Once `leave` turns true it drains, hands back its share and returns.
pub async fn serve(settings: Settings, leave: watch::Receiver<bool>) -> Result<(), Error> {
    link::Link::new(settings, leave).serve().await
}

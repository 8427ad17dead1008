//! Sends its share of a run's load and reports what it measured.
//!
//! `machine` decides everything and does no I/O. `link` connects it to the coordinator, and
//! `engine` and `session` to the endpoint.

mod alarm;
mod background;
mod checks;
mod content;
mod core;
mod engine;
mod error;
mod health;
mod link;
pub mod machine;
mod run;
mod session;
mod settings;
mod shared;

pub use client::{Client, some_of_models};
use tokio::sync::watch;

pub use self::error::Error;
pub use self::health::raise_open_files_limit;
pub use self::settings::Settings;

/// Serves runs one after another. Once `leave` turns true it drains, hands back its share and returns.
///
/// If `orphaned` completes, its coordinator has died and no other can reach it. It then drains, and
/// gives the results that were not stored.
pub async fn serve(
    settings: Settings,
    leave: watch::Receiver<bool>,
    orphaned: impl Future<Output = ()>,
) -> Result<Option<proto::LastResults>, Error> {
    let mut link = link::Link::new(settings, leave);
    tokio::select! {
        biased;
        () = orphaned => Ok(link.last_results().await),
        served = link.serve() => served.map(|()| None),
    }
}

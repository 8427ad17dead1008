//! What every test needs.

mod cluster;
mod endpoints;
mod gate;
mod process;
mod report;
mod waiting;

pub use serde_json::{Value, json};

pub use self::cluster::{Cluster, Relay};
pub use self::endpoints::{ClosedPort, Mock, PRICE, Sim, chat_stream, http, profile};
pub use self::gate::{Gate, SIXTY_REQUESTS};
pub use self::process::{Home, Process, Signal};
pub use self::report::{Report, run};
pub use self::waiting::{PATIENCE, runtime, wait_until};
pub use crate::summary::assert_within;

/// With no probe or baseline, the endpoint sees the load and nothing else.
pub const COLD: &str = "--set cold_start=true";
/// Four users, who go on for longer than any test waits.
pub const ENDLESS: &str = "[load]\nconcurrency = 4\nduration = '10m'";

//! What every scenario needs.

mod cluster;
mod endpoints;
mod process;
mod report;

use std::cell::Cell;
use std::panic::{catch_unwind, resume_unwind};
use std::thread;
use std::time::{Duration, Instant};

pub use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

pub use self::cluster::{Cluster, Relay};
pub use self::endpoints::{ClosedPort, Mock, Sim, chat_stream, http, profile};
pub use self::process::{Home, Process, Signal};
pub use self::report::Report;

/// The longest wait for anything. Only a hang comes near it.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn runtime() -> Runtime {
    Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

/// Makes one test of these functions.
macro_rules! scenarios {
    ($($scenario:ident),+ $(,)?) => {
        #[test]
        fn scenarios() {
            crate::harness::side_by_side(&[$((stringify!($scenario), $scenario)),+]);
        }
    };
}

thread_local! {
    /// A report of this scenario says that the machine held up its workers until they skipped arrivals.
    static HELD_UP: Cell<bool> = const { Cell::new(false) };
}

/// Skipping is right on a machine that stalls, but spoils exact counts. Only that earns another try.
fn attempt(scenario: fn()) {
    for _ in 0..2 {
        let Err(failure) = catch_unwind(scenario) else { return };
        if !HELD_UP.take() {
            resume_unwind(failure);
        }
    }
    scenario();
}

pub fn side_by_side(scenarios: &[(&'static str, fn())]) {
    let wanted = std::env::var("SCENARIO").unwrap_or_default();
    let start = |&(name, scenario): &(&'static str, fn())| {
        // Starting a process is the costly part, so they do not all start at once.
        thread::sleep(Duration::from_millis(150));
        (name, thread::Builder::new().name(name.into()).spawn(move || attempt(scenario)).unwrap())
    };
    let running: Vec<_> =
        scenarios.iter().filter(|(name, _)| name.contains(&wanted)).map(start).collect();
    let failed: Vec<_> = running
        .into_iter()
        .filter_map(|(name, thread)| thread.join().err().map(|_| name))
        .collect();
    assert!(failed.is_empty(), "these scenarios failed: {failed:#?}");
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let since = Instant::now();
    while !holds() {
        assert!(since.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(25));
    }
}

/// Runs a profile on local workers, to its end.
pub fn run(profile: &str, flags: &str) -> Report {
    Home::new().run(profile, flags).report()
}

#[track_caller]
pub fn assert_within<T: PartialOrd + std::fmt::Debug>(
    value: T,
    range: impl std::ops::RangeBounds<T> + std::fmt::Debug,
) {
    assert!(range.contains(&value), "{value:?} is not in {range:?}");
}

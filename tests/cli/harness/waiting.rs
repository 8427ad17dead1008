//! Waiting for conditions, and for sockets.

use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};

/// The longest wait for anything. Only a hang comes near it.
pub const PATIENCE: Duration = Duration::from_secs(180);

pub fn runtime() -> Runtime {
    Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

/// Asks less often as the wait grows, since some conditions start a process.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let since = Instant::now();
    while !holds() {
        assert!(since.elapsed() < PATIENCE, "gave up waiting until {what}");
        let pause = since.elapsed() / 10;
        std::thread::sleep(pause.clamp(Duration::from_millis(10), Duration::from_millis(250)));
    }
}

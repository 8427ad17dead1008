//! The threads that a command runs on.

use anyhow::Result;

/// Runs `future` on this thread, with `threads` more for whatever it spawns.
pub fn block_on<T>(threads: usize, future: impl Future<Output = Result<T>>) -> Result<T> {
    let mut builder = match threads {
        0 => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    let runtime = builder.worker_threads(threads.max(1)).enable_all().build()?;
    let result = runtime.block_on(future);
    runtime.shutdown_background();
    result
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Runs a coordinator. It blocks on the disk, so the network gets threads of its own.
pub fn coordinate<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    block_on(cores().min(4), future)
}

//! A simulated LLM endpoint. It queues, saturates, limits rates and fails on request, and keeps
//! its own count of what it served, so that a load tester's figures can be checked against it.

mod admission;
mod api;
mod batch;
mod engine;
mod fault;
mod generation;
mod limits;
mod prompts;
mod refusal;
mod reply;
mod routes;
mod server;
mod settings;
mod tls;
mod truth;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use fault::{Fault, FaultRule};
pub use server::{Error, Server, serve, start};
pub use settings::{LimitField, Settings, Timings};
pub use truth::Truth;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

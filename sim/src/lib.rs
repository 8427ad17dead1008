//! A simulated LLM endpoint. It queues, saturates, limits rates and fails on request, and keeps
//! its own count of what it served, so that a load tester's figures can be checked against it.

mod admission;
mod api;
mod api_error;
mod batch;
mod cache;
mod engine;
mod error;
mod fault;
mod fleet;
mod generation;
mod limits;
mod lock;
mod parse;
mod prompts;
mod recent;
mod reply;
mod routes;
mod server;
mod settings;
mod tls;
mod truth;

pub use error::Error;
pub use fault::{Fault, FaultRule, RuleError};
pub use fleet::{Fleet, Lookup};
pub use server::{Server, serve, start};
pub use settings::{LimitField, Routing, Settings, Timings};
pub use truth::{CacheMisses, Truth};

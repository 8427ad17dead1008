//! The real binary, used as a person would use it, against endpoints on loopback.
//!
//! Scenarios mostly sleep, so each module runs its own side by side as one test.
//! `SCENARIO=text cargo test --test cli` runs only those with that text in their names.

#[macro_use]
mod harness;

mod apis;
mod commands;
mod coordinator_faults;
mod endpoint_faults;
mod figures;
mod loads;
mod money;
mod refusals;
mod secrets;
mod signals;
mod stored_runs;
mod worker_faults;
mod workloads;

//! The real binary, used as a person would use it, against endpoints on loopback.
//!
//! A test here must hold on an overloaded machine. So it asserts counts, tokens, bills, exit
//! statuses and messages, and waits for conditions, never for a time. Counts are exact for users
//! with a number of `requests`; a late arrival of a `rate` is skipped. To act in the middle of a
//! run, hold it at a `Gate`. Whatever depends on timing belongs in tests/simulation/scripted.

mod agents;
mod apis;
mod cache;
mod commands;
mod coordinator_faults;
mod datasets;
mod endings;
mod endpoint_faults;
mod figures;
mod gateways;
mod grids;
mod harness;
mod loads;
mod logging;
mod money;
mod prices;
mod refusals;
mod resuming;
mod secrets;
mod sessions;
mod signals;
mod sizing;
mod stored_runs;
#[path = "../support/summary.rs"]
mod summary;
mod tracing;
mod worker_faults;
mod workloads;

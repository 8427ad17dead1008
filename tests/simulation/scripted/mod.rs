//! Chosen loads and faults on simulated time, where every figure has one right value.
//!
//! A test starts a [`Run`] from a profile, moves it to a moment of the load, injects a fault, and
//! reads the real report. The checks of the seeded runs are made after every step here too.

mod agents;
mod backoff;
mod cache;
mod comparisons;
mod conclusions;
mod coordinator_faults;
mod figures;
mod grids;
mod harness;
mod loads;
mod money;
mod probes;
mod regions;
mod retries;
mod server;
mod stop_rules;
mod studies;
mod verdicts;
mod worker_faults;

use common::{ErrorKind, Micros};
use serde_json::json;

use self::harness::{FOR_GOOD, Outcome, PRICE, Run, Setup, ms, secs};
use self::server::{Answer, Request, per_minute, slots};
use crate::scenario::Fault;
use crate::summary::assert_within;

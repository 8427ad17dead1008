//! What comes out of a journal.

use std::collections::BTreeMap;

use common::{
    Cells, Event, Flow, Lane, MemberLog, RunLog, RunSpec, ServerSample, Span, StepId, Tally, Totals,
};
use serde::{Deserialize, Serialize};

/// The name under which an endpoint's backends past the first hundred are pooled.
pub const OTHER_BACKENDS: &str = "(others)";

/// All that a coordinator needs to carry a run on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunState {
    pub spec: RunSpec,
    pub log: RunLog,
    /// In the order of their ids.
    pub members: Vec<MemberLog>,
    /// Reported outcomes only. Requests that members still hold are in `members`.
    pub cells: Cells,
    pub records_kept: u64,
}

/// One consistent view of a run, but for its request records.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contents {
    pub state: RunState,
    /// The measured requests again, split in other ways.
    pub slices: BTreeMap<SliceKey, Totals>,
    /// Load steps, warm-up included, in order of time and then lane. Intervals widen with age; those
    /// of one time are the same for every lane, and a lane in which nothing happened has none.
    /// Once a run is over 15 minutes long, their percentiles are good to 0.5% instead of 0.1%.
    pub timeline: Vec<Interval>,
    pub events: Vec<Event>,
    pub server_samples: Vec<ServerSample>,
    /// The slowest measured successes of each endpoint, slowest first.
    pub slowest: Vec<WorkerRecord>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SliceKey {
    pub slice: Slice,
    pub step: StepId,
    pub lane: Lane,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Slice {
    /// By name, so a restarted worker carries on its row.
    Worker(String),
    Backend(String),
    /// See [`common::turn_bucket`].
    Turn(u32),
    /// See [`common::context_bucket`].
    Context(u32),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Interval {
    /// In run time.
    pub span: Span,
    pub lane: Lane,
    /// The requests that ended in it.
    pub tally: Tally,
    pub flow: Flow,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WorkerRecord {
    pub worker: String,
    pub record: proto::Record,
}

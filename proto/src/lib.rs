//! The cluster's messages and its shared key.

mod cache;
mod convert;
mod dial;
mod key;
mod size;
mod tree;

use common::{AddedTokens, Calibration, Micros, RegionId, RequestTypeId, StageId, Step, StepClock};
pub use prost::Message;
use serde::{Deserialize, Serialize};

pub use self::convert::Malformed;
pub use self::dial::{Address, DialError, KEEP_ALIVE_INTERVAL, KEEP_ALIVE_TIMEOUT, dial};
pub use self::generated::*;
pub use self::key::{ClusterKey, KeyError};
pub use self::size::sizes;
pub use self::tree::{MAX_JOB_BYTES, MAX_TURNS, TreeError, longest_path};

// Messages move once, so boxing the large variants would gain nothing.
#[allow(clippy::large_enum_variant)]
mod generated {
    tonic::include_proto!("tokenstorm");
}

/// Raised whenever the two ends could misread each other.
pub const PROTOCOL: u32 = 3;
/// How long a lease lasts, from the frame that it answers.
pub const LEASE: Micros = Micros::from_secs(3);
pub const MAX_FRAME_BYTES: usize = 32 << 20;
/// Room for a tokenizer, or for a lease of very long prompts.
pub const MAX_TO_WORKER_BYTES: usize = 256 << 20;

/// What a lease's `step_json` holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepConfig {
    pub step: Step,
    pub clock: StepClock,
    /// The worker's own region.
    pub region: RegionId,
    pub calibrations: Vec<Calibration>,
    pub added_tokens: Vec<AddedTokens>,
}

/// The stage that a request counts in if its worker is lost. A closed loop's request has no due
/// time, so it takes the latest stage that the worker's lease could reach.
pub fn stage_if_lost(step: &Step, due_us: Option<u64>, offset_now: Micros) -> StageId {
    step.shape.stage_at(due_us.map_or(offset_now + LEASE, Micros))
}

impl Job {
    pub fn request_type_id(&self) -> RequestTypeId {
        RequestTypeId(self.request_type)
    }
}

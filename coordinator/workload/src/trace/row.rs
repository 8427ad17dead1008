//! One request of a trace.

use common::RequestTypeId;

/// The text that one of Mooncake's `hash_ids` stands for.
pub const BLOCK_TOKENS: u32 = 512;

/// One request. The profile supplies any field that is `None`.
#[derive(Clone, Default)]
pub struct Row {
    pub time_us: i64,
    pub input_tokens: Option<u32>,
    pub output_tokens: Option<u32>,
    pub request_type: Option<RequestTypeId>,
    pub blocks: Vec<u64>,
}

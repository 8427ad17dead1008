//! One request of a trace.

use common::RequestTypeId;

/// One request. The profile supplies any field that is `None`.
#[derive(Clone, Default)]
pub struct Row {
    pub time_us: i64,
    pub input_tokens: Option<u32>,
    pub output_tokens: Option<u32>,
    pub request_type: Option<RequestTypeId>,
    pub blocks: Vec<u64>,
    /// Its row among the trace's own prompts.
    pub prompt: Option<u32>,
    pub image_count: Option<u32>,
}

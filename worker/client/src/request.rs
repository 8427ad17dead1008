//! What a caller passes to the client.

use std::time::Instant;

use common::plan::{CancelAfter, LimitField};
use common::{EndpointId, Prompt, RequestIds, RequestTypeId};

use crate::encode::Body;

/// What to request.
#[derive(Clone, Copy, Debug)]
pub struct RequestSpec<'a> {
    pub endpoint: EndpointId,
    pub request_type: RequestTypeId,
    pub ids: RequestIds,
    pub prompt: &'a Prompt,
    pub output_tokens: u32,
    /// Takes the place of the endpoint's usual field, where the API has a choice.
    pub limit_field: Option<LimitField>,
    /// It is a [`common::Probe::Streamed`], which streams although its type does not.
    pub is_streamed_probe: bool,
}

/// A request that is ready to send, any number of times.
#[derive(Clone, Debug)]
pub struct Prepared {
    pub(crate) endpoint: EndpointId,
    pub(crate) request_type: RequestTypeId,
    /// Its place among the endpoint's routes.
    pub(crate) route: usize,
    pub(crate) ids: RequestIds,
    pub(crate) body: Body,
    /// Some of its fields are from a user's file, not from the profile.
    pub(crate) has_own_fields: bool,
    pub(crate) output_limit: u64,
}

impl Prepared {
    /// The most output tokens that the body asks for, over all its replies.
    pub fn output_limit(&self) -> u64 {
        self.output_limit
    }
}

#[derive(Clone, Debug)]
pub struct SendOptions {
    /// The reply's times and the timeouts count from here.
    pub started: Instant,
    pub traceparent: Option<String>,
    pub keep_text: bool,
    pub cancel: Option<CancelAfter>,
    /// A stream with more text events or tokens than this, over all its choices, is cut.
    pub max_text_events: u64,
    /// Opens a connection for this request alone.
    pub fresh_connection: bool,
}

//! The ids that `{{session}}` and `{{request}}` stand for, in headers, bodies and records.

use std::fmt;

use crate::random::Key;
use crate::{Lane, RunId, StepId};

pub const SESSION_PLACEHOLDER: &str = "{{session}}";
pub const REQUEST_PLACEHOLDER: &str = "{{request}}";

/// Shown as a random UUID, which is what gateways expect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Uuid(u64);

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (high, low) = (self.0, Key(self.0).with(0).0);
        let (first, second, third) = (high >> 32, high >> 16 & 0xffff, high & 0xfff);
        let (fourth, fifth) = (low >> 48 & 0x3fff | 0x8000, low & 0xffff_ffff_ffff);
        write!(f, "{first:08x}-{second:04x}-4{third:03x}-{fourth:04x}-{fifth:012x}")
    }
}

/// They follow from a request's place in its run, so nothing needs to store them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RequestIds {
    /// The same for every turn of a session.
    pub session: Uuid,
    /// The same for every attempt at a request.
    pub request: Uuid,
}

impl RequestIds {
    pub fn new(run: RunId, step: StepId, lane: Lane, index: u64, turn: u32) -> Self {
        let parts = [step.0.into(), lane.endpoint.0.into(), lane.region.0.into(), index];
        let session = parts.into_iter().fold(Key(run.0), Key::with);
        Self { session: Uuid(session.0), request: Uuid(session.with(u64::from(turn) + 1).0) }
    }

    pub fn are_in(text: &str) -> bool {
        text.contains(SESSION_PLACEHOLDER) || text.contains(REQUEST_PLACEHOLDER)
    }

    pub fn fill(self, text: &str) -> String {
        text.replace(SESSION_PLACEHOLDER, &self.session.to_string())
            .replace(REQUEST_PLACEHOLDER, &self.request.to_string())
    }
}

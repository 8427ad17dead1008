//! What one call could have read from the cache.

use crate::Micros;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reuse {
    /// What a cache that loses nothing would have served. Never less than what was served.
    pub ideal_tokens: u64,
    /// The parts of that prefix that this call's backend had been sent, in order.
    pub held: Vec<Held>,
    /// The end of the prefix had been sent only to other backends.
    pub is_elsewhere: bool,
    /// None of the prefix is the session's own.
    pub is_shared: bool,
    /// Backends may have been sent shared text that this does not know of.
    pub is_incomplete: bool,
}

/// A part of a prefix that one earlier call was the last to use, on the same backend.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Held {
    /// From the start of the prompt to the end of this part.
    pub tokens: u64,
    /// From that call's end, and from its start. Both are zero if it started after this one.
    pub since_end: Micros,
    pub since_start: Micros,
    pub is_shared: bool,
    /// The hit reached its end.
    pub is_kept: bool,
}

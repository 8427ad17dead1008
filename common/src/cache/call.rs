//! One call, as the diagnosis sees it.

use enum_map::{EnumMap, enum_map};

use super::evidence::LastUse;
use super::outline::Outline;
use super::reuse::{Held, Reuse};
use crate::Micros;

/// A call whose prompt the endpoint processed.
#[derive(Clone, Debug, Default)]
pub struct Call {
    /// Its times are those of `Served`.
    pub sent: Micros,
    pub started: Micros,
    pub ready: Micros,
    pub ended: Micros,
    pub backend: Option<u32>,
    pub input_tokens: u64,
    pub cached_tokens: u64,
    pub output_tokens: u64,
    /// How many calls it stands for.
    pub weight: u32,
    /// It was sent once, and its times are the endpoint's.
    pub is_timed: bool,
    pub reuse: Option<Reuse>,
    /// See `Outline::shared_start`.
    pub shared_start: Option<Outline>,
}

impl Call {
    pub fn lost_tokens(&self) -> u64 {
        self.reuse.as_ref().map_or(0, |it| it.ideal_tokens.saturating_sub(self.cached_tokens))
    }

    pub(super) fn held(&self) -> &[Held] {
        self.reuse.as_ref().map_or(&[], |reuse| &reuse.held)
    }
}

impl Held {
    pub(super) fn idle(&self) -> EnumMap<LastUse, Micros> {
        enum_map! { LastUse::CallStart => self.since_start, LastUse::CallEnd => self.since_end }
    }
}

//! What a request could have read from the cache, to and from its record.

use common::{Micros, cache};

use crate::generated::record::Outcome;
use crate::generated::reuse::Held;
use crate::generated::{Record, Reuse, SharedStart};

impl From<&cache::Reuse> for Reuse {
    fn from(reuse: &cache::Reuse) -> Self {
        let held = reuse.held.iter().map(|part| Held {
            tokens: part.tokens,
            since_end_us: part.since_end.0,
            since_start_us: part.since_start.0,
            is_shared: part.is_shared,
            is_kept: part.is_kept,
        });
        Self {
            ideal_tokens: reuse.ideal_tokens,
            held: held.collect(),
            is_elsewhere: reuse.is_elsewhere,
            is_shared: reuse.is_shared,
            is_incomplete: reuse.is_incomplete,
        }
    }
}

impl From<&Reuse> for cache::Reuse {
    fn from(reuse: &Reuse) -> Self {
        let held = reuse.held.iter().map(|part| cache::Held {
            tokens: part.tokens,
            since_end: Micros(part.since_end_us),
            since_start: Micros(part.since_start_us),
            is_shared: part.is_shared,
            is_kept: part.is_kept,
        });
        Self {
            ideal_tokens: reuse.ideal_tokens,
            held: held.collect(),
            is_elsewhere: reuse.is_elsewhere,
            is_shared: reuse.is_shared,
            is_incomplete: reuse.is_incomplete,
        }
    }
}

impl From<&cache::Outline> for SharedStart {
    fn from(outline: &cache::Outline) -> Self {
        let (ids, lengths) = outline.segments.iter().map(|it| (it.id, it.length as u32)).unzip();
        Self { ids, lengths, rest: outline.rest, has_media: outline.has_media }
    }
}

impl From<&SharedStart> for cache::Outline {
    fn from(start: &SharedStart) -> Self {
        let segment = |(&id, &length): (&u64, &u32)| cache::Segment {
            id,
            length: length.into(),
            is_shared: true,
        };
        let segments = start.ids.iter().zip(&start.lengths).map(segment).collect();
        Self { segments, rest: start.rest, has_media: start.has_media }
    }
}

impl Record {
    /// `backend` is a number for its backend. `None` unless the endpoint processed its prompt.
    pub fn cache_call(&self, backend: Option<u32>) -> Option<cache::Call> {
        let sent = Micros(self.due_us) + Micros(self.send_lag_us);
        (self.outcome() == Outcome::Succeeded || self.ttft_us.is_some()).then(|| cache::Call {
            sent,
            started: sent + Micros(self.server_queue_us()),
            ready: self.ttft_us.or(self.e2e_us).map_or(Micros::NEVER, |it| sent + Micros(it)),
            ended: sent + Micros(self.e2e_us()),
            backend,
            input_tokens: self.input_tokens,
            cached_tokens: self.cached_tokens,
            output_tokens: self.output_tokens,
            weight: self.weight.max(1),
            is_timed: self.e2e_us.is_some() && self.retries == 0,
            reuse: self.reuse.as_ref().map(Into::into),
            shared_start: self.shared_start.as_ref().map(Into::into),
        })
    }
}

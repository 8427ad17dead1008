//! Sums over the time of a stage, from which steady rates, trends and noise are worked out.
//!
//! Bins are 250 ms wide for a stage's first 8 s. After that each doubling of its time adds 16, so a
//! week takes under 300.

use std::collections::BTreeMap;

use enum_map::{Enum, EnumMap};

use crate::{Micros, Span, StageId, SteadySpan};

const NARROWEST: Micros = Micros::from_millis(250);
const BINS_PER_DOUBLING: u64 = 16;
/// Work is counted in millionths, as one request's is shared among several bins.
pub const WORK_UNITS: f64 = 1e6;

/// Journals store these by position: add new ones at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enum)]
pub enum Sum {
    // Of the requests that were due in the bin.
    Ended,
    Failed,
    /// Successes whose latencies are known.
    Timed,
    /// Those of them that missed a latency limit.
    Slow,
    /// TTFT, or E2E for a reply that has none.
    FirstTextMicros,
    TpotMicros,
    E2eMicros,
    CostPicodollars,

    // The work done in the bin under the stage's full load, whenever it was due.
    RequestWork,
    TokenWork,
}

pub type Bin = EnumMap<Sum, u64>;

fn add_bin(bin: &mut Bin, other: &Bin) {
    other.iter().for_each(|(sum, &amount)| bin[sum] = bin[sum].saturating_add(amount));
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BinKey {
    pub stage: StageId,
    pub index: u32,
}

impl BinKey {
    /// Later than any run, and still a valid time.
    pub const MAX_INDEX: u32 = 600;

    /// `offset` counts from the start of the stage.
    pub fn at(stage: StageId, offset: Micros) -> Self {
        let ticks = offset.0 / NARROWEST.0;
        let doublings = (ticks / BINS_PER_DOUBLING).max(1).ilog2();
        let index = u64::from(doublings) * BINS_PER_DOUBLING + (ticks >> doublings);
        Self { stage, index: (index as u32).min(Self::MAX_INDEX) }
    }

    /// Counted from the start of the stage.
    pub fn span(self) -> Span {
        let start = |index: u64| {
            let doublings = (index / BINS_PER_DOUBLING).saturating_sub(1);
            NARROWEST.times((index - doublings * BINS_PER_DOUBLING) << doublings)
        };
        Span { from: start(self.index.into()), until: start(u64::from(self.index) + 1) }
    }

    /// The bins that `span` of a stage touches, each with its part of it.
    pub fn covering(stage: StageId, span: Span) -> impl Iterator<Item = (Self, Span)> {
        (Self::at(stage, span.from).index..=Self::MAX_INDEX)
            .map(move |index| Self { stage, index })
            .map(move |key| (key, key.span().overlap(span)))
            .take_while(|(_, part)| part.from < part.until)
    }
}

/// Neighbouring bins, added up.
#[derive(Clone, Copy, Default)]
pub struct Batch {
    pub sums: Bin,
    /// The mean time at which its requests were due, in seconds of their stage.
    pub due_s: f64,
}

impl Batch {
    /// The mean of a latency over its timed requests, in seconds.
    pub fn mean_s(&self, latency: Sum) -> f64 {
        self.sums[latency] as f64 / 1e6 / self.sums[Sum::Timed].max(1) as f64
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Series(pub BTreeMap<BinKey, Bin>);

impl Series {
    pub fn add(&mut self, key: BinKey, bin: &Bin) {
        add_bin(self.0.entry(key).or_default(), bin);
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(&key, bin)| self.add(key, bin));
    }

    /// Credits the part of some work that was done in `steady`. The work went on during `active`,
    /// and `done_by` gives its share that was done before an instant. Both are in run time.
    pub fn add_work(
        &mut self,
        steady: &SteadySpan,
        active: Span,
        [requests, tokens]: [f64; 2],
        done_by: impl Fn(Micros) -> f64,
    ) {
        let Span { from, until } = active.overlap(steady.span);
        let in_stage = Span { from: from - steady.origin, until: until - steady.origin };
        for (key, part) in BinKey::covering(steady.stage, in_stage) {
            let share = done_by(steady.origin + part.until) - done_by(steady.origin + part.from);
            if share > 0.0 {
                let bin = self.0.entry(key).or_default();
                bin[Sum::RequestWork] += (share * requests * WORK_UNITS).round() as u64;
                bin[Sum::TokenWork] += (share * tokens * WORK_UNITS).round() as u64;
            }
        }
    }

    /// The `wanted` bins in at most `count` batches, each with about as many requests.
    pub fn batches(&self, count: u64, wanted: impl Fn(BinKey) -> bool) -> Vec<Batch> {
        let bins = self.0.iter().filter(|(key, bin)| bin[Sum::Ended] > 0 && wanted(**key));
        let all: f64 = bins.clone().map(|(_, bin)| bin[Sum::Ended] as f64).sum();
        let (mut batches, mut seen) = (vec![Batch::default(); count as usize], 0.0);
        for (key, bin) in bins {
            let requests = bin[Sum::Ended] as f64;
            let place = ((seen + requests / 2.0) / all * count as f64) as usize;
            let batch = &mut batches[place.min(count as usize - 1)];
            seen += requests;
            add_bin(&mut batch.sums, bin);
            let middle_s = (key.span().from + key.span().until).as_secs_f64() / 2.0;
            batch.due_s += (middle_s - batch.due_s) * requests / batch.sums[Sum::Ended] as f64;
        }
        batches.retain(|batch| batch.sums[Sum::Ended] > 0);
        batches
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bins_tile_the_time_and_widen_with_it() {
        let week = Span { from: Micros::ZERO, until: Micros::HOUR.times(24 * 7) };
        let bins: Vec<_> = BinKey::covering(StageId(0), week).collect();
        assert!(bins.len() < 300);
        for pair in bins.windows(2) {
            let ((key, span), (_, next)) = (pair[0], pair[1]);
            assert_eq!(span.until, next.from);
            assert_eq!(BinKey::at(StageId(0), span.from), key);
            assert_eq!(BinKey::at(StageId(0), span.until - Micros(1)), key);
            assert!(span.length() <= NARROWEST.max(Micros(span.from.0 / BINS_PER_DOUBLING)));
        }
    }

    #[test]
    fn only_work_inside_the_steady_span_is_credited() {
        let span =
            |from, until| Span { from: Micros::from_secs(from), until: Micros::from_secs(until) };
        let steady =
            SteadySpan { stage: StageId(1), span: span(10, 20), origin: span(10, 20).from };
        let mut series = Series::default();
        series.add_work(&steady, span(7, 11), [1.0, 80.0], |time| (time.as_secs_f64() - 7.0) / 4.0);
        let total = |sum| series.0.values().map(|bin| bin[sum]).sum::<u64>() as f64 / WORK_UNITS;
        assert_eq!(
            (series.0.len(), total(Sum::RequestWork), total(Sum::TokenWork)),
            (4, 0.25, 20.0)
        );
    }
}

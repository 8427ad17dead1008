//! The journal's intervals, merged and with their gaps filled.

use common::{Flow, Lane, Micros, Span, Tally};
use journal::Interval;

use super::per;
use crate::run::Run;

pub fn overlaps(span: Span, others: &[Span]) -> bool {
    others.iter().any(|other| other.overlap(span).length() > Micros::ZERO)
}

/// The sum of some lanes over a span of time.
#[derive(Default)]
pub struct Period {
    pub span: Span,
    /// The requests that ended in it.
    pub tally: Tally,
    pub flow: Flow,
}

impl Period {
    pub fn of<'a>(span: Span, intervals: impl IntoIterator<Item = &'a Interval>) -> Self {
        let mut period = Self { span, ..Self::default() };
        for interval in intervals {
            period.tally.merge(&interval.tally);
            period.flow.merge(&interval.flow);
        }
        period
    }

    pub fn rate(&self, amount: u64) -> Option<f64> {
        per(amount as f64, self.span.length().as_secs_f64())
    }

    pub fn concurrency(&self) -> Option<f64> {
        per(self.flow.busy.0 as f64, self.span.length().0 as f64)
    }
}

/// A span of the timeline, with the intervals of every lane in it.
pub struct TimeBucket<'a> {
    pub span: Span,
    intervals: &'a [Interval],
}

impl TimeBucket<'_> {
    pub fn period(&self, has_lane: impl Fn(Lane) -> bool) -> Period {
        Period::of(self.span, self.intervals.iter().filter(|interval| has_lane(interval.lane)))
    }
}

/// The whole timeline with no gaps, in buckets at least `shortest` long where possible.
pub fn time_buckets(run: &Run, shortest: Micros) -> Vec<TimeBucket<'_>> {
    let mut time_buckets: Vec<TimeBucket> = Vec::new();
    let mut rest = &run.contents.timeline[..];
    while let Some(first) = rest.first() {
        let from = time_buckets.last().map_or(first.span.from, |last| last.span.until);
        let (taken, until) = if first.span.from > from && first.span.from - from >= shortest {
            (0, first.span.from)
        } else {
            let reach = (from + shortest).max(first.span.until);
            let taken = rest.partition_point(|interval| interval.span.from < reach).max(1);
            (taken, rest[taken - 1].span.until)
        };
        let intervals;
        (intervals, rest) = rest.split_at(taken);
        time_buckets.push(TimeBucket { span: Span { from, until }, intervals });
    }
    time_buckets
}

/// The length that cuts the timeline into about `most` buckets, in whole seconds.
pub fn bucket_length(run: &Run, most: u64) -> Micros {
    let timeline = &run.contents.timeline;
    let ends = timeline.first().zip(timeline.last());
    let length = ends.map_or(Micros::ZERO, |(first, last)| last.span.until - first.span.from);
    Micros::from_secs(length.whole_secs().div_ceil(most))
}

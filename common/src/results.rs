//! Results as workers report them, and as they are merged.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Count, Lane, Micros, RequestTypeId, Series, Span, StageId, StepId, Tally};

/// The finest group that a verdict needs.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Cell {
    pub step: StepId,
    pub stage: StageId,
    pub lane: Lane,
    pub request_type: RequestTypeId,
}

/// The requests of one cell that ended in one second.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PieceKey {
    /// Whole seconds of run time.
    pub second: u64,
    pub cell: Cell,
    /// See [`turn_bucket`].
    pub turn: u32,
    /// See [`context_bucket`]. Only a session's calls have one.
    pub context: Option<u32>,
    pub backend: Option<String>,
}

/// Turns from this one on are pooled in ranges that double.
pub const FIRST_POOLED_TURN: u32 = 64;
/// Shorter contexts are pooled.
pub const SHORTEST_CONTEXT_BUCKET: u32 = 1000;

/// The first of the turns that this one is pooled with. They count from 0.
pub fn turn_bucket(turn: u32) -> u32 {
    if turn < FIRST_POOLED_TURN { turn } else { 1 << turn.ilog2() }
}

/// The least of the lengths that this one is pooled with: 0, 1,000, 2,000, 4,000 and so on.
pub fn context_bucket(tokens: u64) -> u32 {
    let thousands = u32::try_from(tokens).unwrap_or(u32::MAX) / SHORTEST_CONTEXT_BUCKET;
    thousands.checked_ilog2().map_or(0, |doublings| SHORTEST_CONTEXT_BUCKET << doublings)
}

/// A tally, and when its requests ran.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Totals {
    pub tally: Tally,
    /// From the first send to the last reply, in run time.
    pub active: Option<Span>,
    /// Only load steps have one.
    pub series: Series,
}

impl Totals {
    pub fn cover(&mut self, span: Span) {
        self.active = Some(Span::covering(self.active.into_iter().chain([span])));
    }

    pub fn merge(&mut self, other: &Self) {
        self.tally.merge(&other.tally);
        self.series.merge(&other.series);
        if let Some(span) = other.active {
            self.cover(span);
        }
    }
}

impl<'a> std::iter::Sum<&'a Totals> for Totals {
    fn sum<I: Iterator<Item = &'a Totals>>(parts: I) -> Self {
        let mut total = Self::default();
        parts.for_each(|part| total.merge(part));
        total
    }
}

/// What went on during an interval, whenever its requests ended. Only load steps have any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flow {
    /// Requests that fell due, skipped ones included.
    pub due: u64,
    pub sent: u64,
    /// Output tokens of successes, by when they arrived.
    pub output_tokens: u64,
    /// Only in journals of format 1: those of them that came under the full load.
    pub steady_tokens: u64,
    /// Time in flight; over the interval's length, the mean concurrency.
    pub busy: Micros,
}

impl Flow {
    pub fn merge(&mut self, other: &Self) {
        self.due = self.due.saturating_add(other.due);
        self.sent = self.sent.saturating_add(other.sent);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.steady_tokens = self.steady_tokens.saturating_add(other.steady_tokens);
        self.busy += other.busy;
    }
}

/// What one frame reports.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Results {
    pub pieces: BTreeMap<PieceKey, Totals>,
    /// By whole second of run time.
    pub flows: BTreeMap<(u64, Lane), Flow>,
}

impl Results {
    /// Arrivals that never reached a worker, each with when it was due.
    pub fn skipped_in_outage(arrivals: Vec<(Cell, Micros)>) -> Self {
        let mut results = Self::default();
        for (cell, due) in arrivals {
            let key = PieceKey { second: due.whole_secs(), cell, ..PieceKey::default() };
            results.pieces.entry(key).or_default().tally.add(Count::SkippedInOutage, 1);
            results.flows.entry((due.whole_secs(), cell.lane)).or_default().due += 1;
        }
        results
    }
}

/// A whole run's totals by cell.
pub type Cells = BTreeMap<Cell, Totals>;

pub fn cells_of(cells: &Cells, step: StepId) -> impl Iterator<Item = (&Cell, &Totals)> + Clone {
    let first = |step| Cell { step, ..Cell::default() };
    cells.range(first(step)..first(StepId(step.0 + 1)))
}

/// The sum of one step's `wanted` cells.
pub fn tally_of(cells: &Cells, step: StepId, wanted: impl Fn(&Cell) -> bool) -> Tally {
    cells_of(cells, step).filter(|(cell, _)| wanted(cell)).map(|(_, totals)| &totals.tally).sum()
}

//! What must be alike in two runs for a change in a figure to be the endpoint's doing.

use common::plan::Shape;
use common::{Metric, Tally};

use crate::figure::Figure;

/// Tokens to an event may differ by this share before the gaps between events stop being alike.
const EVENT_SIZE_TOLERANCE: f64 = 0.05;

#[derive(Clone, Copy, Default)]
pub struct Conditions {
    is_closed_loop: bool,
    /// The highest number of users or arrivals a second.
    level: f64,
    tokens_per_event: Option<f64>,
    has_several_tokens_per_event: bool,
}

impl Conditions {
    pub fn of(shape: &Shape, tally: &Tally) -> Self {
        let measured = shape.stages.iter().filter(|stage| !stage.warmup);
        Self {
            is_closed_loop: shape.is_closed_loop(),
            level: measured.map(|stage| stage.from.max(stage.to)).fold(0.0, f64::max),
            tokens_per_event: tally.tokens_per_event(),
            has_several_tokens_per_event: tally.tokens_per_lump().is_some(),
        }
    }

    pub fn is_closed_loop(self) -> bool {
        self.is_closed_loop
    }

    /// Says what ITL means, where it is not the gap between tokens.
    pub fn note_on_itl(self, other: Self) -> Option<String> {
        let is_needed = self.has_several_tokens_per_event || other.has_several_tokens_per_event;
        let (base, other) = self.tokens_per_event.zip(other.tokens_per_event)?;
        is_needed.then(|| {
            format!(
                "ITL is the gap between events, which carried {base:.1} tokens in the base and \
                 {other:.1} in this run"
            )
        })
    }

    /// Why a change in `figure`, for the worse or not, proves nothing.
    pub fn mismatch(self, other: Self, figure: Figure, is_regression: bool) -> Option<String> {
        let is_itl =
            matches!(figure, Figure::Mean(Metric::Itl) | Figure::Percentile(Metric::Itl, _));
        let events_differ = (self.tokens_per_event.zip(other.tokens_per_event))
            .is_some_and(|(base, other)| (other / base - 1.0).abs() > EVENT_SIZE_TOLERANCE);
        if let Some(note) = self.note_on_itl(other).filter(|_| is_itl && events_differ) {
            return Some(format!("{note}: set the limit on tpot"));
        }
        let may_be_lighter =
            other.is_closed_loop != self.is_closed_loop || other.level < self.level;
        (may_be_lighter && !is_regression)
            .then(|| "this run's load was lighter, or of another kind: repeat the base's".into())
    }
}

//! Sweeps and searches: the loads that they can offer, and what their steps show together.

mod capacity;
mod enough;
mod hindsight;
mod knee;
mod sizing;
mod trial;

use std::ops::RangeInclusive;

pub use self::capacity::{Bracket, Capacity};
pub use self::enough::has_enough;
pub use self::knee::knee;
pub use self::sizing::{AUTO_LENGTH, Pace, sweep_shape};
pub use self::trial::{Grade, Trial};
use crate::plan::{Shape, Stage};
use crate::{Axis, Study};

/// The most by which a search climbs in each step, until it has a bracket.
pub const SEARCH_STRIDES: [f64; 2] = [2.0, 4.0];
/// A search climbs to at most this many times its first load.
pub const SEARCH_REACH: f64 = 512.0;

impl Axis {
    pub fn levels(self) -> RangeInclusive<f64> {
        match self {
            Self::Rate => 0.001..=1e6,
            Self::Concurrency => 1.0..=2e6,
            Self::InputTokens => 1.0..=1e7,
            Self::None => 1.0..=1.0,
        }
    }
}

impl Shape {
    /// The level at which the last stage ends.
    pub fn level(&self) -> f64 {
        self.stages.last().map_or(0.0, |stage| stage.to)
    }

    /// The same stages, all at `level`.
    pub fn at_level(&self, level: f64) -> Self {
        let stage = |stage: &Stage| Stage { from: level, to: level, ..stage.clone() };
        Self { stages: self.stages.iter().map(stage).collect(), ..self.clone() }
    }
}

impl Study {
    pub fn axis(&self) -> Axis {
        let (Self::Sweep { axis, .. } | Self::Search { axis, .. }) = *self;
        axis
    }

    /// For each step, the highest level that it can have. `first` is the profile's own.
    pub fn highest_levels(&self, first: f64) -> Vec<f64> {
        let level_after = |steps: u32| {
            let reach: f64 = (0..steps as usize).map(|step| SEARCH_STRIDES[step.min(1)]).product();
            (first * reach.min(SEARCH_REACH)).min(*self.axis().levels().end())
        };
        match self {
            Self::Sweep { levels, .. } => levels.clone(),
            Self::Search { max_steps, .. } => (0..*max_steps).map(level_after).collect(),
        }
    }
}

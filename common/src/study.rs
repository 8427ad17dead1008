//! The loads that a sweep or a search can offer.

use std::ops::RangeInclusive;

use crate::plan::{Shape, Stage};
use crate::{Axis, Study};

/// The factors by which a search moves away from its first load, until it has a bracket.
pub const SEARCH_STRIDES: [f64; 5] = [2.0, 4.0, 4.0, 4.0, 4.0];

impl Axis {
    pub fn levels(self) -> RangeInclusive<f64> {
        match self {
            Self::Rate => 0.001..=1e6,
            Self::Concurrency => 1.0..=2e6,
            Self::InputTokens => 1.0..=1e7,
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
            let reach: f64 = SEARCH_STRIDES.iter().take(steps as usize).product();
            (first * reach).min(*self.axis().levels().end())
        };
        match self {
            Self::Sweep { levels, .. } => levels.clone(),
            Self::Search { max_steps, .. } => (0..*max_steps).map(level_after).collect(),
        }
    }
}

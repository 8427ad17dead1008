//! Draws from a profile's distributions.

use common::plan::Distribution;
use common::random::{Generator, Key};
use rand::RngExt;
use rand_distr::StandardNormal;

/// Which value a draw gives. Load uses `Random`, a baseline `Mean`, and the estimate the others
/// too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sampling {
    Random,
    /// The random draw reflected about the mean, so that the two average to the mean.
    Mirrored,
    Largest,
    Mean,
}

pub struct Sampler {
    generator: Generator,
    sampling: Sampling,
}

impl Sampler {
    pub fn new(key: Key, sampling: Sampling) -> Self {
        Self { generator: key.generator(), sampling }
    }

    pub fn draw(&mut self, distribution: Distribution) -> u64 {
        let mirrored = self.sampling == Sampling::Mirrored;
        match distribution {
            _ if self.sampling == Sampling::Largest => distribution.largest(),
            _ if self.sampling == Sampling::Mean => distribution.mean().round() as u64,
            Distribution::Fixed(value) => value,
            Distribution::Uniform { min, max } => {
                let rise = self.generator.random_range(0..=max - min);
                if mirrored { max - rise } else { min + rise }
            }
            Distribution::Normal { mean, stddev, min, max } => {
                let spread = stddev * self.generator.sample::<f64, _>(StandardNormal);
                let value = if mirrored { mean - spread } else { mean + spread };
                (value.round() as u64).clamp(min, max)
            }
        }
    }

    /// One of this many places, from 0.
    pub fn place_among(&mut self, places: u32) -> u32 {
        self.draw(Distribution::Uniform { min: 0, max: places.saturating_sub(1).into() }) as u32
    }

    /// A number of tokens or turns: at least one.
    pub fn count(&mut self, distribution: Distribution) -> u32 {
        self.draw(distribution).clamp(1, u32::MAX.into()) as u32
    }
}

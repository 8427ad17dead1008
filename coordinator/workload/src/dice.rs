//! Draws from a profile's distributions.

use common::plan::Distribution;
use common::random::{Generator, Key};
use rand::RngExt;
use rand_distr::StandardNormal;

/// How dice fall. A run uses `Fair`; the estimate uses them all.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Throw {
    Fair,
    /// The opposite of the fair throw, so that the pair's mean is the distribution's.
    Mirrored,
    Largest,
    Middle,
}

pub struct Dice {
    generator: Generator,
    throw: Throw,
}

impl Dice {
    pub fn new(key: Key, throw: Throw) -> Self {
        Self { generator: key.generator(), throw }
    }

    pub fn draw(&mut self, distribution: Distribution) -> u64 {
        let mirrored = self.throw == Throw::Mirrored;
        match distribution {
            _ if self.throw == Throw::Largest => distribution.largest(),
            _ if self.throw == Throw::Middle => distribution.mean().round() as u64,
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

    /// A number of tokens or turns: at least one.
    pub fn count(&mut self, distribution: Distribution) -> u32 {
        self.draw(distribution).clamp(1, u32::MAX.into()) as u32
    }
}

//! Randomness that is a function of a few numbers, so that any draw can be made on its own.

use common::plan::Distribution;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

/// Fast to seed, and the same on every platform.
pub type Generator = Xoshiro256PlusPlus;

/// Keeps the draws for one purpose independent of those for another.
#[derive(Clone, Copy)]
pub enum Stream {
    Job = 1,
    Mix,
    Cancel,
    Arrivals,
    Group,
    Prompt,
    Block,
    Image,
}

#[derive(Clone, Copy, Debug)]
pub struct Key(pub u64);

impl Key {
    /// A key of its own for each `part`: one round of SplitMix64.
    pub fn with(self, part: u64) -> Self {
        let mut bits =
            self.0.wrapping_add(part.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        Self(bits ^ (bits >> 31))
    }

    pub fn stream(self, stream: Stream) -> Self {
        self.with(stream as u64)
    }

    pub fn generator(self) -> Generator {
        Generator::seed_from_u64(self.0)
    }

    /// Which of `groups` shared prefixes a job has. Each round of jobs uses every group once, and
    /// starts at a random one so that no worker keeps to one group.
    pub fn group_of(self, index: u64, groups: u32) -> u64 {
        let groups = u64::from(groups.max(1));
        (self.stream(Stream::Group).with(index / groups).0 % groups + index % groups) % groups
    }
}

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

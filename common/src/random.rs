//! Randomness that is a function of a few numbers, so that any draw can be made on its own.

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use crate::StepId;
use crate::plan::{Cache, Plan};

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
    FirstWait,
    Backoff,
    Playlist,
    Midway,
}

#[derive(Clone, Copy, Debug)]
pub struct Key(pub u64);

impl Key {
    /// What every draw of a step follows from.
    pub fn of_step(plan: &Plan, step: StepId) -> Self {
        Self(plan.seed).with(if plan.cache == Cache::Repeat { 0 } else { step.0.into() })
    }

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

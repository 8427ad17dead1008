//! One replica's prefix cache. A block is known by the hash of the prompt up to its end.

use std::time::Duration;

use hashlink::LinkedHashMap;
use rustc_hash::FxBuildHasher;

use crate::recent::Recent;

/// Why a block left the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    Evicted,
    Expired,
}

pub struct Cache {
    capacity: usize,
    lifetime: Duration,
    /// When each block was last used, least recent first.
    blocks: LinkedHashMap<u64, Duration, FxBuildHasher>,
    removed: Recent<Removal>,
}

impl Cache {
    /// It holds `capacity` blocks, and remembers why the last `remembered` or so left.
    pub fn new(capacity: usize, lifetime: Option<Duration>, remembered: usize) -> Self {
        Self {
            capacity,
            lifetime: lifetime.unwrap_or(Duration::MAX),
            blocks: LinkedHashMap::default(),
            removed: Recent::new(remembered),
        }
    }

    pub fn expire(&mut self, now: Duration) {
        while self.blocks.front().is_some_and(|(_, &used)| now.saturating_sub(used) > self.lifetime)
        {
            self.remove_oldest(Removal::Expired);
        }
    }

    /// How many of a prompt's leading blocks it holds.
    pub fn hits(&self, prompt: &[u64]) -> usize {
        // No block outlasts the one before it, so the hits are all at the start.
        prompt.partition_point(|block| self.blocks.contains_key(block))
    }

    pub fn removal(&self, block: u64) -> Option<Removal> {
        self.removed.get(block)
    }

    pub fn has_had(&self, block: u64) -> bool {
        self.blocks.contains_key(&block) || self.removal(block).is_some()
    }

    pub fn store(&mut self, prompt: &[u64], now: Duration) {
        if self.capacity == 0 {
            return;
        }
        // Backwards, so that a prompt's end is evicted before its start, as in vLLM.
        for &block in prompt.iter().rev() {
            self.blocks.insert(block, now);
        }
        while self.blocks.len() > self.capacity {
            self.remove_oldest(Removal::Evicted);
        }
    }

    fn remove_oldest(&mut self, why: Removal) {
        if let Some((block, _)) = self.blocks.pop_front() {
            self.removed.insert(block, why);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn the_least_recently_used_prompt_is_evicted_from_its_end() {
        let mut cache = Cache::new(6, None, 100);
        for prompt in [[1, 2, 3], [4, 5, 6], [1, 2, 3], [1, 7, 8]] {
            cache.store(&prompt, SECOND);
        }
        assert_eq!([[1, 2, 3], [4, 5, 6], [1, 7, 8]].map(|prompt| cache.hits(&prompt)), [3, 1, 3]);
        assert_eq!((cache.removal(5), cache.removal(9)), (Some(Removal::Evicted), None));
    }

    #[test]
    fn each_use_starts_the_lifetime_again() {
        let mut cache = Cache::new(100, Some(2 * SECOND), 100);
        cache.store(&[1, 2, 3], Duration::ZERO);
        cache.store(&[1, 4], SECOND);
        cache.expire(3 * SECOND);
        assert_eq!((cache.hits(&[1, 2, 3]), cache.hits(&[1, 4])), (1, 2));
        assert_eq!(cache.removal(2), Some(Removal::Expired));
    }
}

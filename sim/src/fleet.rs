//! The replicas' caches, and the router in front of them. It reads no clock.

use std::cmp::Reverse;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::cache::{Cache, Removal};
use crate::prompts::WORDS_PER_BLOCK;
use crate::{CacheMisses, Routing, Settings};

/// Over all replicas. A miss on a block that left longer ago counts as new text.
const REMOVALS_REMEMBERED: usize = 1 << 20;

pub struct Fleet {
    settings: Settings,
    caches: Vec<Cache>,
    /// Whose turn is next, among replicas that are otherwise equal.
    next: usize,
    random: ChaCha8Rng,
}

/// What a replica's cache did for one prompt, in tokens.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Lookup {
    pub cached_tokens: u64,
    pub misses: CacheMisses,
}

impl Fleet {
    pub fn new(settings: &Settings) -> Self {
        let (count, capacity) =
            (settings.replica_count(), settings.prefix_cache / settings.cache_block);
        let cache = |_| Cache::new(capacity, settings.cache_lifetime, REMOVALS_REMEMBERED / count);
        Self {
            settings: settings.clone(),
            caches: (0..count).map(cache).collect(),
            next: 0,
            random: ChaCha8Rng::seed_from_u64(settings.seed),
        }
    }

    /// Chooses a replica. `prefixes` has a hash of the prompt so far for every 16 words, and
    /// `requests_at` says how many requests a replica has, running or waiting.
    pub fn route(
        &mut self,
        prefixes: &[u64],
        session: Option<&[u8]>,
        requests_at: impl Fn(usize) -> u32,
    ) -> usize {
        let (count, next) = (self.caches.len(), self.next);
        let in_turn = (0..count).map(|step| (next + step) % count);
        let chosen = match (self.settings.routing, session) {
            (Routing::Session, Some(session)) => {
                let mut hasher = DefaultHasher::new();
                session.hash(&mut hasher);
                return (hasher.finish() % count as u64) as usize;
            }
            (Routing::RoundRobin | Routing::Session, _) => None,
            (Routing::Random, _) => Some(self.random.random_range(0..count)),
            (Routing::LeastBusy, _) => in_turn.min_by_key(|&replica| requests_at(replica)),
            (Routing::Prefix, _) => {
                let blocks = self.blocks(prefixes);
                // A short match, such as a system prompt, would draw every request to one replica.
                let long_match = |replica: usize| {
                    Some(self.caches[replica].hits(&blocks)).filter(|hits| 3 * hits >= blocks.len())
                };
                in_turn.min_by_key(|&replica| (Reverse(long_match(replica)), requests_at(replica)))
            }
        };
        let chosen = chosen.unwrap_or(next);
        self.next = (chosen + 1) % count;
        chosen
    }

    /// Looks the prompt up in a replica's cache, and stores it there.
    pub fn serve(&mut self, replica: usize, prefixes: &[u64], now: Duration) -> Lookup {
        self.caches.iter_mut().for_each(|cache| cache.expire(now));
        let (blocks, settings, cache) =
            (self.blocks(prefixes), &self.settings, &self.caches[replica]);
        let tokens = |blocks: usize| settings.tokens_in(blocks * settings.cache_block);
        let cacheable = |blocks| if tokens(blocks) < settings.cache_minimum { 0 } else { blocks };
        let hits = cacheable(cache.hits(&blocks));
        let is_known = |&&block: &&u64| self.caches.iter().any(|cache| cache.has_had(block));
        let known = cacheable(hits + blocks[hits..].iter().take_while(is_known).count());
        let mut misses = CacheMisses::default();
        for (index, &block) in blocks.iter().enumerate().take(known).skip(hits) {
            *match cache.removal(block) {
                Some(Removal::Evicted) => &mut misses.eviction,
                Some(Removal::Expired) => &mut misses.expiry,
                None => &mut misses.routing,
            } += tokens(index + 1) - tokens(index);
        }
        let lookup = Lookup { cached_tokens: tokens(hits), misses };
        self.caches[replica].store(&blocks, now);
        lookup
    }

    fn blocks(&self, prefixes: &[u64]) -> Vec<u64> {
        let blocks = prefixes.chunks_exact(self.settings.cache_block / WORDS_PER_BLOCK);
        blocks.filter_map(<[u64]>::last).copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fleet(routing: Routing) -> Fleet {
        Fleet::new(&Settings { replicas: Some(3), routing, ..Settings::default() })
    }

    fn misses(routing: u64, eviction: u64, expiry: u64) -> CacheMisses {
        CacheMisses { routing, eviction, expiry }
    }

    #[test]
    fn each_policy_chooses_as_its_name_says() {
        let chosen = |routing, session: Option<&str>, requests: [u32; 3]| {
            let mut fleet = fleet(routing);
            [(); 4].map(|()| fleet.route(&[], session.map(str::as_bytes), |at| requests[at]))
        };
        assert_eq!(chosen(Routing::RoundRobin, Some("a"), [9, 0, 0]), [0, 1, 2, 0]);
        assert_eq!(chosen(Routing::LeastBusy, None, [9, 0, 0]), [1, 2, 1, 2]);
        assert_eq!(chosen(Routing::Session, None, [0; 3]), [0, 1, 2, 0]);
        let sessions =
            ["a", "b", "c", "d", "e", "f"].map(|it| chosen(Routing::Session, Some(it), [0; 3]));
        assert!(sessions.iter().all(|calls| *calls == [calls[0]; 4]));
        assert!(sessions.iter().any(|calls| *calls != sessions[0]));
    }

    #[test]
    fn routing_by_prefix_follows_a_long_match_and_spreads_a_short_one() {
        let mut fleet = fleet(Routing::Prefix);
        fleet.serve(2, &[1, 2, 3], Duration::ZERO);
        let busy = |replica| [1, 0, 5][replica];
        assert_eq!(fleet.route(&[1, 2, 3, 4, 5], None, busy), 2);
        assert_eq!(fleet.route(&[1, 6, 7, 8, 9], None, busy), 1);
    }

    #[test]
    fn a_miss_is_counted_by_its_cause_and_new_text_is_none() {
        let cache_lifetime = Some(Duration::from_secs(10));
        let settings =
            Settings { replicas: Some(2), prefix_cache: 64, cache_lifetime, ..Settings::default() };
        let mut fleet = Fleet::new(&settings);
        let mut serve = |replica, prompt: &[u64], second| {
            let lookup = fleet.serve(replica, prompt, Duration::from_secs(second));
            (lookup.cached_tokens, lookup.misses)
        };
        assert_eq!(serve(0, &[1], 0), (0, misses(0, 0, 0)));
        assert_eq!(serve(1, &[1, 2], 1), (0, misses(16, 0, 0)));
        assert_eq!(serve(0, &[1, 2, 3], 2), (16, misses(16, 0, 0)));
        assert_eq!(serve(0, &[7, 8, 9], 3), (0, misses(0, 0, 0)));
        assert_eq!(serve(0, &[1, 2, 3, 4], 4), (16, misses(0, 32, 0)));
        assert_eq!(serve(1, &[1, 2, 3, 4, 5], 12), (0, misses(32, 0, 32)));
    }

    #[test]
    fn a_hit_is_whole_blocks_and_at_least_the_minimum() {
        let mut fleet =
            Fleet::new(&Settings { cache_block: 32, cache_minimum: 64, ..Settings::default() });
        let prompt = [1, 2, 3, 4, 5, 6, 7];
        let lookups = [3, 5, 7].map(|end| fleet.serve(0, &prompt[..end], Duration::ZERO));
        let hit = Lookup { cached_tokens: 64, ..Lookup::default() };
        assert_eq!(lookups, [Lookup::default(), Lookup::default(), hit]);
    }
}

//! How far short of a prefix a full hit may be, as the server's own counts show it.

use arrayvec::ArrayVec;

use super::outline::PrefixSize;

/// For the end of a chat template, which the next prompt may word differently, and small blocks.
const ALWAYS_ALLOWED: u64 = 48;
/// OpenAI's. A block that does not divide it is believed only after several different hits.
const USUAL_BLOCK: u64 = 128;
/// A template's end can push a prefix back over the edge of a block.
const TEMPLATE_END: u64 = 16;

#[derive(Default)]
pub struct Rounding {
    /// The greatest common divisor of all hits so far.
    divisor: u64,
    different_hits: ArrayVec<u64, 3>,
}

impl Rounding {
    pub fn observe(&mut self, cached_tokens: u64) {
        self.divisor = common_divisor(self.divisor, cached_tokens);
        if cached_tokens > 0 && !self.different_hits.contains(&cached_tokens) {
            let _ = self.different_hits.try_push(cached_tokens);
        }
    }

    /// Whether `cached_tokens` is all that this server would give for the prefix.
    pub fn covers(&self, cached_tokens: u64, prefix: PrefixSize) -> bool {
        let block = match self.different_hits.is_full() {
            true => self.divisor,
            false if self.divisor == 0 => 0,
            false => common_divisor(self.divisor, USUAL_BLOCK),
        };
        let edge = if block.is_power_of_two() && block <= USUAL_BLOCK { TEMPLATE_END } else { 0 };
        let short_of = |tokens: u64| tokens.saturating_sub(cached_tokens);
        // A large block may be only a trace's own, so an estimate's error is not added to it.
        short_of(prefix.least) < ALWAYS_ALLOWED.max(block.min(USUAL_BLOCK) + edge)
            || short_of(prefix.likely) < block
    }
}

fn common_divisor(one: u64, other: u64) -> u64 {
    if other == 0 { one } else { common_divisor(other, one % other) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hit_may_fall_short_by_the_block_that_earlier_hits_show() {
        let covers = |hits: &[u64], cached, tokens| {
            let mut rounding = Rounding::default();
            hits.iter().for_each(|&hit| rounding.observe(hit));
            rounding.covers(cached, PrefixSize { likely: tokens, least: tokens })
        };
        assert!(covers(&[1024], 1024, 1151) && covers(&[1024, 0, 1152], 1152, 1283));
        assert!(covers(&[1056, 2112, 2640], 2640, 3160));
        assert!(covers(&[317, 420], 420, 425) && !covers(&[317, 420], 420, 520));
        // One prefix that is hit again and again says nothing of blocks.
        assert!(!covers(&[2048; 9], 2048, 2500));
        // Nor do turns of a round length excuse the loss of one.
        assert!(!covers(&[2000, 2500, 3000], 3000, 3500));
    }

    #[test]
    fn a_missed_block_of_a_trace_is_no_rounding() {
        let mut rounding = Rounding::default();
        [512, 1024, 1536].into_iter().for_each(|hit| rounding.observe(hit));
        assert!(!rounding.covers(1024, PrefixSize { likely: 1536, least: 1382 }));
    }
}

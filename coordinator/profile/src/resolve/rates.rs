//! Fills in the rates that a price leaves out.

use common::{Money, Price, Rates, Tier, TokenPrice};

/// The rates that a profile or a price file states.
pub struct StatedRates {
    pub input: Money,
    pub output: Money,
    pub cached: Option<Money>,
    pub cache_write: Option<Money>,
    pub long_cache_write: Option<Money>,
    pub reasoning: Option<Money>,
}

impl StatedRates {
    /// A rate that is left out falls back to a related one, and in a tier is never below `base`.
    fn complete(&self, base: &Rates) -> Rates {
        let cache_write = self.cache_write.unwrap_or(self.input.max(base.cache_write));
        Rates {
            input: self.input,
            output: self.output,
            cached: self.cached.unwrap_or(self.input.max(base.cached)),
            cache_write,
            long_cache_write: self
                .long_cache_write
                .unwrap_or(cache_write.max(base.long_cache_write)),
            reasoning: self.reasoning.unwrap_or(self.output.max(base.reasoning)),
        }
    }

    /// `tiers` are keyed by the input tokens above which each applies, in rising order.
    pub fn with_tiers(&self, tiers: impl IntoIterator<Item = (u64, Self)>) -> Price {
        let base = self.complete(&Rates::default());
        let tier = |(above_input_tokens, stated): (u64, Self)| Tier {
            above_input_tokens,
            rates: stated.complete(&base),
        };
        Price::Tokens(TokenPrice { base, tiers: tiers.into_iter().map(tier).collect() })
    }
}

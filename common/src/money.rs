//! Money as integers, and what tokens and time cost.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};

use serde::{Deserialize, Serialize};

use crate::Usage;

/// Picodollars: every published token price is a whole number of them. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Money(pub u64);

impl Money {
    pub const ZERO: Self = Self(0);
    pub const UNLIMITED: Self = Self(u64::MAX);
    /// Leaves a worker's cumulative grants ample room in 64 bits.
    pub const MAX_CAP: Self = Self(1_000_000 * 1_000_000_000_000);

    pub fn from_usd(usd: f64) -> Self {
        Self((usd * 1e12).round() as u64)
    }

    pub fn as_usd(self) -> f64 {
        self.0 as f64 / 1e12
    }

    pub const fn times(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor))
    }

    /// This amount × `part` ÷ `whole`, rounded down; nothing if `whole` is zero.
    pub fn scaled(self, part: u64, whole: u64) -> Self {
        let exact = (u128::from(self.0) * u128::from(part)).checked_div(whole.into());
        Self(exact.unwrap_or(0).try_into().unwrap_or(u64::MAX))
    }
}

impl Add for Money {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Money {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl AddAssign for Money {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Money {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Money {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

impl fmt::Display for Money {
    /// Cents, or three significant digits of a smaller amount.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = self.0.checked_ilog10().map_or(2, |digits| 14_u32.saturating_sub(digits));
        write!(f, "${:.*}", decimals.clamp(2, 12) as usize, self.as_usd())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Price {
    Tokens(TokenPrice),
    PerHour(Money),
}

impl Price {
    pub fn of_tokens(&self) -> Option<&TokenPrice> {
        match self {
            Self::Tokens(price) => Some(price),
            Self::PerHour(_) => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TokenPrice {
    pub base: Rates,
    /// In rising order. The last that a prompt exceeds prices the whole request.
    pub tiers: Vec<Tier>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tier {
    pub above_input_tokens: u64,
    pub rates: Rates,
}

/// The price of one token of each kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    pub input: Money,
    pub cached: Money,
    pub cache_write: Money,
    /// Writing to a cache that lasts an hour.
    pub long_cache_write: Money,
    pub output: Money,
    pub reasoning: Money,
}

impl Rates {
    pub fn flat(input: Money, output: Money) -> Self {
        let (cached, cache_write, long_cache_write) = (input, input, input);
        Self { input, cached, cache_write, long_cache_write, output, reasoning: output }
    }
}

/// The most tokens that a request can be billed for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TokenBound {
    pub input: u64,
    pub output: u64,
}

impl TokenPrice {
    /// The base rates, then each tier that a prompt of this size reaches.
    fn rates_up_to(&self, input_tokens: u64) -> impl Iterator<Item = &Rates> {
        let reached = self.tiers.iter().filter(move |tier| input_tokens > tier.above_input_tokens);
        std::iter::once(&self.base).chain(reached.map(|tier| &tier.rates))
    }

    pub fn cost(&self, usage: &Usage) -> Money {
        let rates = self.rates_up_to(usage.input).last().unwrap_or(&self.base);
        let plain_input =
            usage.input.saturating_sub(usage.cached).saturating_sub(usage.cache_write);
        rates.input.times(plain_input)
            + rates.cached.times(usage.cached)
            + rates.cache_write.times(usage.cache_write.saturating_sub(usage.long_cache_write))
            + rates.long_cache_write.times(usage.long_cache_write)
            + rates.output.times(usage.output.saturating_sub(usage.reasoning))
            + rates.reasoning.times(usage.reasoning)
    }

    /// Every token at the dearest rate that could apply to it.
    pub fn worst_case(&self, bound: TokenBound) -> Money {
        let cost = |rates: &Rates| {
            let input =
                rates.input.max(rates.cached).max(rates.cache_write).max(rates.long_cache_write);
            input.times(bound.input) + rates.output.max(rates.reasoning).times(bound.output)
        };
        self.rates_up_to(bound.input).map(cost).max().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn tiered() -> TokenPrice {
        let base = Rates {
            cached: Money(1),
            cache_write: Money(12),
            long_cache_write: Money(20),
            reasoning: Money(70),
            ..Rates::flat(Money(10), Money(50))
        };
        let rates = Rates::flat(Money(30), Money(60));
        TokenPrice { base, tiers: vec![Tier { above_input_tokens: 1000, rates }] }
    }

    #[test]
    fn each_kind_of_token_has_its_rate() {
        let usage = Usage {
            input: 100,
            cached: 40,
            cache_write: 10,
            long_cache_write: 4,
            output: 20,
            reasoning: 5,
        };
        assert_eq!(tiered().cost(&usage), Money(500 + 40 + 72 + 80 + 750 + 350));
    }

    #[test]
    fn a_tier_prices_the_whole_request() {
        let cost = |input| tiered().cost(&Usage { input, output: 10, ..Usage::default() });
        assert_eq!((cost(1000), cost(1001)), (Money(10_500), Money(30_630)));
    }

    #[test]
    fn no_usage_within_the_bound_costs_more_than_the_worst_case() {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        for _ in 0..5000 {
            let bound =
                TokenBound { input: rng.random_range(0..2000), output: rng.random_range(0..2000) };
            let (input, output) =
                (rng.random_range(0..=bound.input), rng.random_range(0..=bound.output));
            let cached = rng.random_range(0..=input);
            let cache_write = rng.random_range(0..=input - cached);
            let long_cache_write = rng.random_range(0..=cache_write);
            let reasoning = rng.random_range(0..=output);
            let usage = Usage { input, cached, cache_write, long_cache_write, output, reasoning };
            assert!(tiered().cost(&usage) <= tiered().worst_case(bound), "{usage:?} in {bound:?}");
        }
    }

    #[test]
    fn small_amounts_keep_three_digits() {
        let shown = [0.0, 12.5, 0.5, 0.000_123_4].map(|usd| Money::from_usd(usd).to_string());
        assert_eq!(shown, ["$0.00", "$12.50", "$0.500", "$0.000123"]);
    }
}

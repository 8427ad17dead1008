//! The price of one token of each kind.

use serde::{Deserialize, Serialize};

use super::item::TokenKind;
use crate::{Money, Usage};

/// The most tokens that a request can be billed for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TokenBound {
    pub input: u64,
    pub output: u64,
}

/// `None` is a rate that is unknown. Those kinds of token may cost more than plain ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    pub input: Money,
    pub cached: Money,
    pub output: Money,
    pub reasoning: Money,
    pub cache_write: Option<Money>,
    #[serde(alias = "long_cache_write")]
    pub cache_write_1h: Option<Money>,
    pub cache_write_12h: Option<Money>,
    pub audio_input: Option<Money>,
    pub audio_output: Option<Money>,
    pub image_output: Option<Money>,
}

/// The rates for prompts above a size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tier {
    pub above_input_tokens: u64,
    pub rates: Rates,
}

/// The rates for prompts of every size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RateCard {
    pub base: Rates,
    /// In rising order.
    pub tiers: Vec<Tier>,
}

impl Rates {
    pub fn flat(input: Money, output: Money) -> Self {
        Self { input, cached: input, output, reasoning: output, ..Self::default() }
    }

    pub fn of_mut(&mut self, kind: TokenKind) -> &mut Option<Money> {
        match kind {
            TokenKind::CacheWrite => &mut self.cache_write,
            TokenKind::CacheWrite1h => &mut self.cache_write_1h,
            TokenKind::CacheWrite12h => &mut self.cache_write_12h,
            TokenKind::AudioInput => &mut self.audio_input,
            TokenKind::AudioOutput => &mut self.audio_output,
            TokenKind::ImageOutput => &mut self.image_output,
        }
    }

    pub fn of(mut self, kind: TokenKind) -> Option<Money> {
        *self.of_mut(kind)
    }

    /// The rate of the plain tokens that `kind` is counted among.
    pub fn plain(&self, kind: TokenKind) -> Money {
        if kind.is_output() { self.output } else { self.input }
    }

    /// These rates, then those of each tier that a prompt of this size reaches.
    pub(super) fn up_to<'a>(
        &'a self,
        tiers: &'a [Tier],
        input_tokens: u64,
    ) -> impl Iterator<Item = &'a Self> {
        let reached = tiers.iter().filter(move |tier| input_tokens > tier.above_input_tokens);
        std::iter::once(self).chain(reached.map(|tier| &tier.rates))
    }

    pub(super) fn cost(&self, usage: &Usage) -> Money {
        let mut input = usage.input.saturating_sub(usage.cached);
        let mut output = usage.output.saturating_sub(usage.reasoning);
        let mut cost = self.cached.times(usage.cached) + self.reasoning.times(usage.reasoning);
        for kind in TokenKind::ALL {
            let tokens = kind.count(usage);
            cost += self.of(kind).unwrap_or(self.plain(kind)).times(tokens);
            let plain = if kind.is_output() { &mut output } else { &mut input };
            *plain = plain.saturating_sub(tokens);
        }
        cost + self.input.times(input) + self.output.times(output)
    }

    pub(super) fn worst_case(
        &self,
        bound: TokenBound,
        is_reserved: impl Fn(TokenKind) -> bool,
    ) -> Money {
        let (mut input, mut output) =
            (self.input.max(self.cached), self.output.max(self.reasoning));
        for kind in TokenKind::ALL {
            if let Some(rate) = self.of(kind).filter(|_| is_reserved(kind)) {
                let dearest = if kind.is_output() { &mut output } else { &mut input };
                *dearest = rate.max(*dearest);
            }
        }
        input.times(bound.input) + output.times(bound.output)
    }
}

/// A factor on a cost, in millionths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Multiplier(u64);

impl Multiplier {
    pub const ONE: Self = Self(1_000_000);
    pub const MAX_FACTOR: f64 = 1000.0;

    pub fn new(factor: f64) -> Self {
        Self((factor * Self::ONE.0 as f64).round() as u64)
    }

    pub(super) fn apply(self, cost: Money) -> Money {
        cost.scaled(self.0, Self::ONE.0)
    }
}

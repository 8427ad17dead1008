//! Fills in the rates that a price leaves out.

use std::collections::BTreeMap;

use common::{Money, RateCard, Rates, Tier, TokenKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rate {
    Input,
    Output,
    Cached,
    Reasoning,
    Of(TokenKind),
}

/// The rates that a profile or a price file states.
pub type StatedRates = BTreeMap<Rate, Money>;

/// Keyed by the input tokens above which each applies. The base rates are at 0.
pub type StatedCard = BTreeMap<u64, StatedRates>;

/// `rate`, changed in the proportion of `to` to `from`.
fn in_proportion(rate: Money, from: Money, to: Money) -> Money {
    if from == Money::ZERO { rate.max(to) } else { rate.scaled(to.0, from.0) }
}

/// A rate that is left out keeps the proportion to input or output that it has in `like`.
fn complete(stated: &StatedRates, like: &Rates) -> Rates {
    let get = |rate| stated.get(&rate).copied();
    let (input, output) =
        (get(Rate::Input).unwrap_or(like.input), get(Rate::Output).unwrap_or(like.output));
    let mut rates = Rates {
        cached: get(Rate::Cached).unwrap_or(input),
        reasoning: get(Rate::Reasoning).unwrap_or(in_proportion(
            like.reasoning,
            like.output,
            output,
        )),
        ..Rates::flat(input, output)
    };
    for kind in TokenKind::ALL {
        let derived =
            like.of(kind).map(|it| in_proportion(it, like.plain(kind), rates.plain(kind)));
        *rates.of_mut(kind) = get(Rate::Of(kind)).or(derived);
    }
    rates
}

pub fn standard_card(stated: &StatedCard) -> RateCard {
    let base = complete(&stated[&0], &Rates::default());
    with_tiers(base, stated)
}

/// The card of another service tier. Where it has no rates for long prompts, its surcharge is
/// assumed to hold for them, and its discount is not.
pub fn service_card(stated: &StatedCard, standard: &RateCard) -> RateCard {
    let base = complete(&stated[&0], &standard.base);
    let mut long = stated.clone();
    for Tier { above_input_tokens, rates } in &standard.tiers {
        let own = long.entry(*above_input_tokens).or_default();
        let input = in_proportion(base.input, standard.base.input, rates.input);
        let output = in_proportion(base.output, standard.base.output, rates.output);
        own.entry(Rate::Input).or_insert(input.max(rates.input));
        own.entry(Rate::Output).or_insert(output.max(rates.output));
    }
    with_tiers(base, &long)
}

fn with_tiers(base: Rates, stated: &StatedCard) -> RateCard {
    let tier =
        |(&above_input_tokens, stated)| Tier { above_input_tokens, rates: complete(stated, &base) };
    RateCard { base, tiers: stated.range(1..).map(tier).collect() }
}

//! What tokens and time cost.
//!
//! A token price is an allow-list. Whatever a request asks for, or a reply was billed as, must have
//! a rate in it: see [`TokenPrice::check`].

mod asked;
mod item;
mod rates;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use self::asked::Asked;
pub use self::item::{LineItem, Media, PriceError, TokenKind};
pub use self::rates::{Multiplier, RateCard, Rates, Tier, TokenBound};
use crate::{Micros, Money, RateName, Service, Usage};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "a plan holds few, and most are of tokens")]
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
#[serde(default)]
pub struct TokenPrice {
    pub base: Rates,
    /// In rising order. The last that a prompt exceeds prices the whole request.
    pub tiers: Vec<Tier>,
    /// These take the place of `base` and `tiers`.
    pub service_tiers: BTreeMap<RateName, RateCard>,
    /// Each applies to all the tokens of a request that is served in the way that it names.
    pub multipliers: BTreeMap<RateName, Multiplier>,
    /// For a regional host. It applies to every request.
    pub host_multiplier: Option<Multiplier>,
    /// A fee for each request, which also stands for the fees of the server's tools.
    pub per_request: Option<Money>,
    /// What requests ask for, and so what a reply is billed as unless it says otherwise.
    pub asked: Service,
    /// The dearer rates that no request is expected to use. The worst case leaves them out.
    pub unreserved: BTreeSet<RateName>,
    /// What the provider bills by a unit that is not the input token.
    pub unpriced_media: BTreeSet<Media>,
    /// When the provider's next rates take effect, since the Unix epoch.
    pub changes_at: Option<Micros>,
}

impl TokenPrice {
    /// What a reply costs. Anything without a rate counts at the nearest one.
    pub fn cost(&self, usage: &Usage) -> Money {
        self.cost_by_rates(usage).max(usage.stated_cost.unwrap_or_default())
    }

    fn cost_by_rates(&self, usage: &Usage) -> Money {
        let service = usage.service.or(self.asked);
        let card = service.tier.and_then(|tier| self.service_tiers.get(&tier));
        let (base, tiers) = card.map_or((&self.base, &self.tiers), |it| (&it.base, &it.tiers));
        let rates = base.up_to(tiers, usage.input).last().unwrap_or(base);
        self.total(rates.cost(usage), |name, _| service.names().any(|used| used == name))
    }

    /// One request's fee, and every token at the dearest rate that could apply to it.
    pub fn worst_case(&self, bound: TokenBound) -> Money {
        let cards = self.service_tiers.iter().filter(|(name, _)| self.is_reserved(**name));
        let cards = cards.map(|(_, card)| (&card.base, &card.tiers));
        let tokens = cards
            .chain([(&self.base, &self.tiers)])
            .flat_map(|(base, tiers)| base.up_to(tiers, bound.input))
            .map(|rates| rates.worst_case(bound, |kind| self.is_reserved(kind.name())))
            .max();
        self.total(tokens.unwrap_or_default(), |name, multiplier| {
            multiplier > Multiplier::ONE && self.is_reserved(name)
        })
    }

    fn total(&self, tokens: Money, applies: impl Fn(RateName, Multiplier) -> bool) -> Money {
        let multipliers = self.multipliers.iter().filter(|(name, by)| applies(**name, **by));
        let multipliers = multipliers.map(|(_, by)| by).chain(&self.host_multiplier);
        multipliers.fold(tokens, |cost, by| by.apply(cost)) + self.per_request.unwrap_or_default()
    }

    fn is_reserved(&self, name: RateName) -> bool {
        !self.unreserved.contains(&name)
    }

    pub fn is_free(&self) -> bool {
        self.worst_case(TokenBound { input: u64::MAX, output: u64::MAX }) == Money::ZERO
    }

    pub fn depends_on_service(&self) -> bool {
        !self.service_tiers.is_empty() || !self.multipliers.is_empty()
    }

    pub fn has_rate(&self, item: LineItem) -> bool {
        match item {
            // Flex service is cheaper everywhere, so the standard rates are a bound on it.
            LineItem::Service(name) => {
                self.service_tiers.contains_key(&name)
                    || self.multipliers.contains_key(&name)
                    || name.as_str() == "flex"
            }
            LineItem::Tokens(kind) => self.base.of(kind).is_some(),
            LineItem::Media(media) => !self.unpriced_media.contains(&media),
            LineItem::PaidTool => self.per_request.is_some(),
        }
    }

    /// Fails unless `item` has a rate, and the worst case covers it.
    pub fn check(&self, item: LineItem) -> Result<(), PriceError> {
        match item.name() {
            _ if self.is_free() => Ok(()),
            _ if !self.has_rate(item) => Err(PriceError::NoRate(item)),
            Some(name) if !self.is_reserved(name) => Err(PriceError::Unreserved(item, name)),
            _ => Ok(()),
        }
    }

    /// Fails if the reply's cost is unknown, or if a cap would not hold for more like it.
    pub fn check_reply(&self, usage: &Usage, is_capped: bool) -> Result<(), PriceError> {
        for item in LineItem::in_usage(usage) {
            match self.check(item) {
                Err(PriceError::Unreserved(..)) if !is_capped => {}
                checked => checked?,
            }
        }
        let Some(stated) = usage.stated_cost.filter(|_| is_capped) else { return Ok(()) };
        let by_rates = self.cost_by_rates(usage);
        // Servers round their figure, some to a millionth of a dollar.
        let is_dearer = stated > by_rates.scaled(101, 100) + Money::from_usd(1e-6);
        if is_dearer { Err(PriceError::Dearer { stated, by_rates }) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests;

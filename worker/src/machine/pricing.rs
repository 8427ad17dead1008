//! What each type of request can cost here, given what its server has been seen to add to prompts.

use std::collections::BTreeSet;

use common::plan::Plan;
use common::{EndpointId, Money, Observed, Quote, RequestTypeId, Tariff, VariantId};

pub type TariffKey = (VariantId, EndpointId, RequestTypeId);

struct Entry {
    tariff: Tariff,
    /// `None` until a reply has shown it.
    added_tokens: Option<u32>,
    in_flight: u64,
    /// A running total of what each request in flight has had added to its reservation.
    top_ups: Money,
}

pub struct Pricing {
    /// By variant, endpoint and request type.
    entries: Vec<Vec<Vec<Entry>>>,
    /// The types whose count of server-added tokens has risen since the last frame.
    unreported: BTreeSet<TariffKey>,
}

impl Pricing {
    pub fn new(plan: &Plan, region: &str) -> Self {
        let of_endpoint = |plan: &Plan, endpoint| {
            let entry = |request_type| Entry {
                tariff: Tariff::new(plan, endpoint, region, request_type),
                added_tokens: None,
                in_flight: 0,
                top_ups: Money::ZERO,
            };
            RequestTypeId::of(&plan.requests).map(entry).collect()
        };
        let of_variant = |plan: &Plan| {
            EndpointId::of(&plan.endpoints).map(|endpoint| of_endpoint(plan, endpoint)).collect()
        };
        Self { entries: plan.variants().map(of_variant).collect(), unreported: BTreeSet::new() }
    }

    fn entry(&self, (variant, endpoint, request_type): TariffKey) -> &Entry {
        &self.entries[variant.index()][endpoint.index()][request_type.index()]
    }

    fn entry_mut(&mut self, (variant, endpoint, request_type): TariffKey) -> &mut Entry {
        &mut self.entries[variant.index()][endpoint.index()][request_type.index()]
    }

    pub fn tariff(&self, key: TariffKey) -> &Tariff {
        &self.entry(key).tariff
    }

    pub fn observed(&self, key: TariffKey, tokens_per_word: Option<f64>) -> Observed {
        Observed { tokens_per_word, added_tokens: self.entry(key).added_tokens }
    }

    /// Whether no reply has confirmed this type's bound, and its endpoint has a request in flight
    /// whose bound is unconfirmed too.
    pub fn must_await_a_reply(&self, key: TariffKey) -> bool {
        let is_unconfirmed =
            |entry: &Entry| entry.added_tokens.is_none() && entry.tariff.price().is_some();
        let mut of_endpoint = self.entries[key.0.index()][key.1.index()].iter();
        is_unconfirmed(self.entry(key))
            && of_endpoint.any(|entry| is_unconfirmed(entry) && entry.in_flight > 0)
    }

    /// Counts a request as in flight. Gives the top-ups so far, to pass to [`Self::end`].
    pub fn start(&mut self, key: TariffKey) -> Money {
        let entry = self.entry_mut(key);
        entry.in_flight += 1;
        entry.top_ups
    }

    /// Gives what was added to the request's reservation while it was in flight.
    pub fn end(&mut self, key: TariffKey, top_ups_before: Money) -> Money {
        let entry = self.entry_mut(key);
        entry.in_flight -= 1;
        entry.top_ups - top_ups_before
    }

    /// Learns from a success, with its input tokens if the server gave them. Gives what the
    /// requests in flight need besides their reservations.
    pub fn observe(
        &mut self,
        key: TariffKey,
        quote: &Quote,
        input_tokens: Option<u64>,
        is_own_probe: bool,
    ) -> Money {
        let Entry { tariff, added_tokens: known, .. } = self.entry(key);
        let tokens = match input_tokens {
            _ if tariff.price().is_none() => return Money::ZERO,
            None => known.unwrap_or(tariff.assumed_added_tokens()),
            // Under load, raise the count only if the input exceeds the prompt's upper bound.
            // Otherwise the estimation error of one long prompt would raise every request's
            // reservation.
            Some(input) => match *known {
                Some(known)
                    if !is_own_probe && input <= quote.max_prompt_tokens + u64::from(known) =>
                {
                    known
                }
                _ => input.saturating_sub(quote.min_prompt_tokens).try_into().unwrap_or(u32::MAX),
            },
        };
        if Some(tokens) > *known {
            self.unreported.insert(key);
        }
        self.raise(key, tokens)
    }

    /// Gives what the requests in flight need besides their reservations.
    pub fn raise(&mut self, key: TariffKey, tokens: u32) -> Money {
        let entry = self.entry_mut(key);
        let before = entry.added_tokens.unwrap_or(entry.tariff.assumed_added_tokens());
        entry.added_tokens = entry.added_tokens.max(Some(tokens));
        if tokens <= before {
            return Money::ZERO;
        }
        let top_up = entry.tariff.worst_case_of_adding(tokens - before);
        entry.top_ups += top_up;
        top_up.times(entry.in_flight)
    }

    pub fn has_news(&self) -> bool {
        !self.unreported.is_empty()
    }

    pub fn report(&mut self) -> Vec<proto::Added> {
        let added = std::mem::take(&mut self.unreported).into_iter().filter_map(|key| {
            let (variant, endpoint, request_type) = (key.0.0, key.1.0, key.2.0);
            Some(proto::Added {
                variant,
                endpoint,
                request_type,
                tokens: self.entry(key).added_tokens?,
            })
        });
        added.collect()
    }
}

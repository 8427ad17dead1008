//! What each type of request can cost here, given what its server has been seen to add to prompts.

use std::collections::BTreeSet;

use common::plan::Plan;
use common::{Counting, EndpointId, Money, Quote, RequestTypeId, Tariff};

pub type Route = (EndpointId, RequestTypeId);

struct Entry {
    tariff: Tariff,
    /// `None` until a reply has shown it.
    added_tokens: Option<u32>,
    in_flight: u64,
    /// A running total of what each request in flight has had added to its reservation.
    top_ups: Money,
}

pub struct Pricing {
    /// By endpoint, then by request type.
    entries: Vec<Vec<Entry>>,
    /// Where this worker knows more than it has reported.
    unreported: BTreeSet<Route>,
}

impl Pricing {
    pub fn new(plan: &Plan, region: &str) -> Self {
        let of_endpoint = |endpoint| {
            let entry = |request_type| Entry {
                tariff: Tariff::new(plan, endpoint, region, request_type),
                added_tokens: None,
                in_flight: 0,
                top_ups: Money::ZERO,
            };
            RequestTypeId::of(&plan.requests).map(entry).collect()
        };
        let entries = EndpointId::of(&plan.endpoints).map(of_endpoint).collect();
        Self { entries, unreported: BTreeSet::new() }
    }

    fn entry(&self, (endpoint, request_type): Route) -> &Entry {
        &self.entries[endpoint.index()][request_type.index()]
    }

    fn entry_mut(&mut self, (endpoint, request_type): Route) -> &mut Entry {
        &mut self.entries[endpoint.index()][request_type.index()]
    }

    pub fn tariff(&self, route: Route) -> &Tariff {
        &self.entry(route).tariff
    }

    pub fn counting(&self, route: Route, tokens_per_word: Option<f64>) -> Counting {
        Counting { tokens_per_word, added_tokens: self.entry(route).added_tokens }
    }

    /// Whether no reply has confirmed this route's bound, and its endpoint has a request in flight
    /// whose bound is unconfirmed too.
    pub fn must_await_a_reply(&self, route: Route) -> bool {
        let is_unconfirmed =
            |entry: &Entry| entry.added_tokens.is_none() && entry.tariff.price().is_some();
        let mut of_endpoint = self.entries[route.0.index()].iter();
        is_unconfirmed(self.entry(route))
            && of_endpoint.any(|entry| is_unconfirmed(entry) && entry.in_flight > 0)
    }

    /// Gives a mark to pass to [`Self::end`].
    pub fn start(&mut self, route: Route) -> Money {
        let entry = self.entry_mut(route);
        entry.in_flight += 1;
        entry.top_ups
    }

    /// Gives what was added to the request's reservation while it was in flight.
    pub fn end(&mut self, route: Route, mark: Money) -> Money {
        let entry = self.entry_mut(route);
        entry.in_flight -= 1;
        entry.top_ups - mark
    }

    /// Learns from a success, with its input tokens if the server gave them. Gives what the
    /// requests in flight need besides their reservations.
    pub fn observe(
        &mut self,
        route: Route,
        quote: &Quote,
        input_tokens: Option<u64>,
        is_own_probe: bool,
    ) -> Money {
        let Entry { tariff, added_tokens: known, .. } = self.entry(route);
        let tokens = match input_tokens {
            _ if tariff.price().is_none() => return Money::ZERO,
            None => known.unwrap_or(tariff.assumed_added_tokens()),
            // Under load only sure signs count, or the longest prompt's error would burden them all.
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
            self.unreported.insert(route);
        }
        self.raise(route, tokens)
    }

    /// Gives what the requests in flight need besides their reservations.
    pub fn raise(&mut self, route: Route, tokens: u32) -> Money {
        let entry = self.entry_mut(route);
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
        let added = std::mem::take(&mut self.unreported).into_iter().filter_map(|route| {
            let (endpoint, request_type) = (route.0.0, route.1.0);
            Some(proto::Added { endpoint, request_type, tokens: self.entry(route).added_tokens? })
        });
        added.collect()
    }
}

//! What a study's requests would have cost by the token.

use std::collections::BTreeMap;

use common::{Cell, EndpointId, StepId, TokenPrice, Usage};
use proto::Record;
use proto::record::Outcome;

use crate::figures::per;

/// Prices each success on its own, since a long prompt may have dearer rates.
pub struct TokenBills<'a> {
    price: Option<&'a TokenPrice>,
    /// Dollars and requests.
    sums: BTreeMap<(StepId, EndpointId), (f64, f64)>,
}

impl<'a> TokenBills<'a> {
    pub fn new(price: Option<&'a TokenPrice>) -> Self {
        Self { price, sums: BTreeMap::new() }
    }

    pub fn add(&mut self, record: &Record) {
        let Some(price) = self.price.filter(|_| record.outcome() == Outcome::Succeeded) else {
            return;
        };
        let usage = Usage {
            input: record.input_tokens,
            cached: record.cached_tokens,
            output: record.output_tokens,
            reasoning: record.reasoning_tokens,
            ..Usage::default()
        };
        let (cell, weight) =
            (Cell::from(record.cell.unwrap_or_default()), f64::from(record.weight.max(1)));
        let (usd, requests) = self.sums.entry((cell.step, cell.lane.endpoint)).or_default();
        *usd += price.cost(&usage).as_usd() * weight;
        *requests += weight;
    }

    /// `None` without a price.
    pub fn usd_per_request(&self, step: StepId, endpoint: EndpointId) -> Option<f64> {
        self.sums.get(&(step, endpoint)).and_then(|&(usd, requests)| per(usd, requests))
    }
}

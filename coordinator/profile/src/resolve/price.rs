//! `price`.

use std::collections::BTreeMap;

use common::plan::Endpoint;
use common::{Money, Price};

use super::context::Context;
use super::rates::StatedRates;
use crate::keys;
use crate::node::{Node, Result, one_of, refuse_all};

fn stated(node: &keys::Rates, has_output: bool) -> Result<StatedRates> {
    let required = |key: &Node| {
        key.require("US dollars per million tokens, or 0 if they are free")?.token_price()
    };
    Ok(StatedRates {
        input: required(&node.input)?,
        output: if has_output || node.output.is_set() {
            required(&node.output)?
        } else {
            Money::ZERO
        },
        cached: node.cached.read(Node::token_price)?,
        cache_write: node.cache_write.read(Node::token_price)?,
        long_cache_write: node.cache_write_1h.read(Node::token_price)?,
        reasoning: node.reasoning.read(Node::token_price)?,
    })
}

impl Context {
    /// `has_output` is false for embeddings, which need no output price.
    pub fn price(&mut self, node: &keys::Price, model: &str, has_output: bool) -> Result<Price> {
        if !node.file.is_set() {
            node.model.refuse("names an entry of a price `file`: add that, or remove it")?;
        }
        if let Some(source) = one_of(&[&node.per_hour, &node.file])? {
            let keys::Rates {
                input, output, cached, cache_write, cache_write_1h, reasoning, ..
            } = &*node.rates;
            refuse_all(
                &[input, output, cached, cache_write, cache_write_1h, reasoning, &node.tiers.node],
                &format!("cannot go with `{}`: keep one", source.key()),
            )?;
            if node.per_hour.is_set() {
                return source.usd().map(Price::PerHour);
            }
            let path = self.existing_file(source)?;
            let entry = node.model.read(Node::text)?.unwrap_or(model.into());
            return self.price_in_file(node, &path, &entry, has_output);
        }
        let mut tiers = BTreeMap::new();
        for tier in node.tiers.tables() {
            let above =
                tier.above_input_tokens.require("the prompt size above which it applies")?;
            let is_new = tiers.insert(above.tokens()?, stated(&tier.rates, has_output)?).is_none();
            above.ensure(is_new, "is the same as another tier's: keep one")?;
        }
        Ok(stated(&node.rates, has_output)?.with_tiers(tiers))
    }

    /// A request type's own price, or that of its own model in the endpoints' price file.
    pub fn price_of_type(
        &mut self,
        request: &keys::Account,
        endpoints: &[Endpoint],
    ) -> Result<Option<Price>> {
        let has_output = endpoints.iter().any(|endpoint| endpoint.api.capabilities().has_output);
        let model = &request.model;
        let price = &request.price;
        if price.is_set() {
            price.per_hour.refuse("is the price of an endpoint: move it there")?;
            let mut targets = endpoints.iter().flat_map(Endpoint::targets);
            let is_hourly = targets.any(|target| matches!(target.price, Some(Price::PerHour(_))));
            price.ensure(!is_hourly, "cannot go with an endpoint's `per_hour`: keep one")?;
            if price.file.is_set() && !request.model.is_set() {
                price.model.require("the entry of the price file")?;
            }
            return self.price(price, model.str(), has_output).map(Some);
        }
        let file = self.endpoint_price_files.iter().flatten().next().cloned();
        let Some(file) = file.filter(|_| request.model.is_set()) else { return Ok(None) };
        model.ensure(
            self.endpoint_price_files.len() == 1,
            "has no one price, as the endpoints do not share a price file: give this request a `price`",
        )?;
        self.price_in_file(model, &file, model.str(), has_output).map(Some)
    }
}

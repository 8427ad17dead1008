//! `price`.

use std::collections::BTreeMap;

use common::plan::Endpoint;
use common::{Money, Price, Rates, Tier, TokenPrice};

use super::Context;
use crate::node::{Node, Result};

const RATE_KEYS: &[&str] =
    &["input", "output", "cached", "cache_write", "cache_write_1h", "reasoning", "tiers"];

/// The rates that a profile or a price file states.
pub struct Stated {
    pub input: Money,
    pub output: Money,
    pub cached: Option<Money>,
    pub cache_write: Option<Money>,
    pub long_cache_write: Option<Money>,
    pub reasoning: Option<Money>,
}

impl Stated {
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

fn stated(node: &Node, has_output: bool) -> Result<Stated> {
    let required = |key| node.require(key, "US dollars per million tokens, or 0 if they are free");
    Ok(Stated {
        input: required("input")?.token_price()?,
        output: if has_output || node.has("output") {
            required("output")?.token_price()?
        } else {
            Money::ZERO
        },
        cached: node.read("cached", Node::token_price)?,
        cache_write: node.read("cache_write", Node::token_price)?,
        long_cache_write: node.read("cache_write_1h", Node::token_price)?,
        reasoning: node.read("reasoning", Node::token_price)?,
    })
}

impl Context {
    /// `has_output` is false for embeddings, which need no output price.
    pub fn price(&mut self, node: &Node, model: &str, has_output: bool) -> Result<Price> {
        if !node.has("file") {
            node.refuse(&["model"], "names an entry of a price `file`: add that, or remove it")?;
        }
        if let Some(source) = node.one_of(&["per_hour", "file"])? {
            node.refuse(RATE_KEYS, &format!("cannot go with `{}`: keep one", source.key()))?;
            if source.key() == "per_hour" {
                return source.usd().map(Price::PerHour);
            }
            let path = self.existing_file(&source)?;
            let entry = node.read("model", Node::text)?.unwrap_or(model.into());
            return self.price_in_file(&path, &entry, has_output).map_err(|why| node.fault(why));
        }
        let mut tiers = BTreeMap::new();
        for tier in node.at("tiers").items() {
            let above =
                tier.require("above_input_tokens", "the prompt size above which it applies")?;
            let is_new = tiers.insert(above.tokens()?, stated(&tier, has_output)?).is_none();
            above.ensure(is_new, "is the same as another tier's: keep one")?;
        }
        Ok(stated(node, has_output)?.with_tiers(tiers))
    }

    /// A request type's own price, or that of its own model in the endpoints' price file.
    pub fn price_of_type(
        &mut self,
        request: &Node,
        endpoints: &[Endpoint],
    ) -> Result<Option<Price>> {
        let has_output = endpoints.iter().any(|endpoint| endpoint.api.capabilities().has_output);
        let model = request.at("model");
        if let Some(price) = request.get("price") {
            price.refuse(&["per_hour"], "is the price of an endpoint: move it there")?;
            let mut targets = endpoints.iter().flat_map(Endpoint::targets);
            let is_hourly = targets.any(|target| matches!(target.price, Some(Price::PerHour(_))));
            price.ensure(!is_hourly, "cannot go with an endpoint's `per_hour`: keep one")?;
            if price.has("file") && !request.has("model") {
                price.require("model", "the entry of the price file")?;
            }
            return self.price(&price, model.str(), has_output).map(Some);
        }
        let file = self.endpoint_price_files.iter().flatten().next().cloned();
        let Some(file) = file.filter(|_| request.has("model")) else { return Ok(None) };
        model.ensure(
            self.endpoint_price_files.len() == 1,
            "has no one price, as the endpoints do not share a price file: give this request a `price`",
        )?;
        self.price_in_file(&file, model.str(), has_output).map(Some).map_err(|why| model.fault(why))
    }
}

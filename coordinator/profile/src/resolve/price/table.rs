//! One `price` table.

use std::time::SystemTime;

use common::plan::{Endpoint, Target};
use common::{LineItem, Micros, Multiplier, Price, RateCard, RateName, TokenPrice};

use super::entry::{Options, Uplift, always_searches};
use super::file;
use super::rates::{Rate, StatedCard, StatedRates, standard_card};
use crate::keys;
use crate::node::{Node, Result, one_of, refuse_all};
use crate::resolve::context::Context;

/// What decides which rates of a price file apply.
#[derive(Clone, Copy)]
pub struct Lookup<'a> {
    pub model: &'a str,
    /// False for embeddings, which need no output price.
    pub has_output: bool,
    pub uplift: Option<Uplift>,
}

impl<'a> Lookup<'a> {
    pub fn new(endpoint: &Endpoint, target: &Target, model: &'a str) -> Self {
        let uplift = target.base_url().ok().and_then(|url| Uplift::at(&url));
        Self { model, has_output: endpoint.api.capabilities().has_output, uplift }
    }
}

pub fn price(node: &keys::Price, lookup: Lookup, context: &mut Context) -> Result<Price> {
    if !node.file.is_set() {
        refuse_all(&[&node.model, &node.allow], "is about a price `file`: add that, or remove it")?;
    }
    match one_of(&[&node.per_hour, &node.file])? {
        Some(per_hour) if node.per_hour.is_set() => {
            let mut others = node.entries().filter(|key| key.path != per_hour.path);
            others.try_for_each(|key| key.refuse("cannot go with `per_hour`: keep one"))?;
            per_hour.usd().map(Price::PerHour)
        }
        Some(_) => {
            let model = node.model.read(Node::text)?;
            let lookup = Lookup { model: model.as_deref().unwrap_or(lookup.model), ..lookup };
            price_of_entry(node, node, lookup, context)
        }
        None => stated_price(node, lookup),
    }
}

/// The price of `lookup`'s model in the table's file. Errors about that entry point to `key`.
pub fn price_of_entry(
    node: &keys::Price,
    key: &Node,
    lookup: Lookup,
    context: &mut Context,
) -> Result<Price> {
    let replaced = [&node.rates.input, &node.rates.output, &node.tiers.node];
    refuse_all(&replaced, "cannot go with `file`: keep one")?;
    let options = Options {
        has_output: lookup.has_output,
        always_searches: always_searches(lookup.model),
        uplift: lookup.uplift,
        rates: stated_rates(&node.rates)?,
        per_request: node.per_request.read(Node::usd)?,
    };
    let path = context.existing_file(&node.file)?;
    let now = Micros::from(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
    let found = file::price(&mut context.price_files, &path, lookup.model, &options, now);
    let mut price = found.map_err(|error| key.error(error))?;
    for (kind, _) in node.rates.by_kind().into_iter().filter(|(_, rate)| rate.is_set()) {
        price.unreserved.remove(&kind.name());
    }
    for allowed in node.allow.items() {
        let name = RateName::new(allowed.str());
        let is_known = price.unreserved.remove(&name) || price.has_rate(LineItem::Service(name));
        let is_kind = node
            .rates
            .by_kind()
            .iter()
            .any(|(kind, _)| kind.name() == name && price.has_rate(LineItem::Tokens(*kind)));
        let problem = format_args!("names \"{name}\", for which \"{}\" has no rate", lookup.model);
        allowed.ensure(is_known || is_kind, problem)?;
    }
    with_multipliers(price, node)
}

fn stated_price(node: &keys::Price, lookup: Lookup) -> Result<Price> {
    let required = |rates: &keys::Rates| {
        const WHAT: &str = "US dollars per million tokens, or 0 if they are free";
        rates.input.require(WHAT)?;
        if lookup.has_output {
            rates.output.require(WHAT)?;
        }
        stated_rates(rates)
    };
    let mut card = StatedCard::from([(0, required(&node.rates)?)]);
    for tier in node.tiers.tables() {
        let above = tier.above_input_tokens.require("the prompt size above which it applies")?;
        let is_new = card.insert(above.tokens()?, required(&tier.rates)?).is_none();
        above.ensure(is_new, "is the same as another tier's: keep one")?;
    }
    let RateCard { base, tiers } = standard_card(&card);
    let per_request = node.per_request.read(Node::usd)?;
    with_multipliers(TokenPrice { base, tiers, per_request, ..TokenPrice::default() }, node)
}

fn stated_rates(node: &keys::Rates) -> Result<StatedRates> {
    let plain = [
        (Rate::Input, &node.input),
        (Rate::Output, &node.output),
        (Rate::Cached, &node.cached),
        (Rate::Reasoning, &node.reasoning),
    ];
    let keys = plain.into_iter().chain(node.by_kind().map(|(kind, key)| (Rate::Of(kind), key)));
    keys.filter(|(_, key)| key.is_set()).map(|(rate, key)| Ok((rate, key.token_price()?))).collect()
}

/// A stated multiplier takes the place of a price file's rates for that service.
fn with_multipliers(mut price: TokenPrice, node: &keys::Price) -> Result<Price> {
    for key in node.multipliers.entries() {
        let name = RateName::parse(key.key())
            .ok_or_else(|| key.invalid("must be up to 24 letters, digits, - and _"))?;
        price.multipliers.insert(name, Multiplier::new(key.number(0.0..=Multiplier::MAX_FACTOR)?));
        price.service_tiers.remove(&name);
        price.unreserved.remove(&name);
    }
    Ok(Price::Tokens(price))
}

//! Gives each request type its price at each target, and refuses what has none.

mod entry;
mod file;
mod overrides;
mod rates;
mod table;

use common::plan::{Api, Endpoint, Plan, RequestType, Target, merge};
use common::{
    Asked, LineItem, Media, Multiplier, Price, PriceError, RequestTypeId, Service, TokenPrice,
};
use serde_json::Value;

pub use self::overrides::check_overrides;
use self::table::Lookup;
use super::context::Context;
use super::request;
use crate::cap::costs_money;
use crate::keys;
use crate::node::{Node, Result};

const OWN_PRICE: &str = "give it a `price`, or price = \"endpoint\" if it costs the same";

pub fn apply(root: &keys::Profile, plan: &mut Plan, context: &mut Context) -> Result<()> {
    let type_tables = request::tables(root);
    for (table, endpoint) in root.endpoint.tables().iter().zip(&mut plan.endpoints) {
        let price = &table.target.account.price;
        price.ensure(!price.is_borrowed(), "can be \"endpoint\" only in a region or a request")?;
        for own in std::iter::once(&*table.target).chain(&table.regional_targets()) {
            let region = (own.path != table.path).then(|| own.key());
            let mut target =
                region.map_or(&endpoint.default_target, |it| endpoint.target(it)).clone();
            let site = Site::new(table, own, endpoint, &target, context)?;
            let (price, mut type_prices) = (site.plain_price(), Vec::new());
            for ((id, request), table) in RequestTypeId::zip(&mut plan.requests).zip(&type_tables) {
                let Some(of_type) = site.price_of_type(table, request, context)? else { continue };
                if request.price.is_none() && table.account.price.value.is_object() {
                    request.price = Some(of_type.clone());
                }
                if request.price.as_ref().or(price.as_ref()) != Some(&of_type) {
                    type_prices.push((id, of_type));
                }
            }
            (target.price, target.type_prices) = (price, type_prices.into_iter().collect());
            match region {
                Some(region) => _ = endpoint.regional_targets.insert(region.into(), target),
                None => endpoint.default_target = target,
            }
        }
    }
    Ok(())
}

/// One target, with the price that it has before any request asks for anything.
struct Site<'a> {
    table: &'a keys::Endpoint<'a>,
    endpoint: &'a Endpoint,
    target: &'a Target,
    /// Where the price is written.
    source: &'a keys::Price<'a>,
    lookup: Lookup<'a>,
    price: Option<Price>,
    /// What the endpoint's own body and headers ask for.
    asked: Asked,
}

impl<'a> Site<'a> {
    fn new(
        table: &'a keys::Endpoint<'a>,
        own: &'a keys::Target<'a>,
        endpoint: &'a Endpoint,
        target: &'a Target,
        context: &mut Context,
    ) -> Result<Self> {
        let (own_price, default) = (&own.account.price, &endpoint.default_target);
        let has_own = own_price.value.is_object();
        let source = if has_own { own_price } else { &table.target.account.price };
        let model = if own_price.is_borrowed() { &default.model } else { &target.model };
        let lookup = Lookup::new(endpoint, target, model);
        if !own_price.is_set() {
            let is_other_model = target.model != default.model && source.ignores_model();
            let problem =
                format_args!("is not the one that the endpoint's price is for: {OWN_PRICE}");
            own.account.model.ensure(!is_other_model, problem)?;
            let is_other_host = lookup.uplift != Lookup::new(endpoint, default, model).uplift;
            let problem = format_args!("is a host with other regional rates: {OWN_PRICE}");
            own.url.ensure(!(is_other_host && source.is_stated()), problem)?;
        }
        if source.file.is_set() && !source.model.is_set() && url_overrides_model(endpoint, target) {
            return Err(source.file.error(
                "the URL names another model than `model`: make them agree, or set price.model",
            ));
        }
        let price = source.read(|_| table::price(source, lookup, context))?;
        let asked = asked(endpoint, target, &RequestType::default());
        Ok(Self { table, endpoint, target, source, lookup, price, asked })
    }

    /// The price of a request type that adds nothing. If that is refused, such a type says so.
    fn plain_price(&self) -> Option<Price> {
        let price = self.price.clone()?;
        let service = stated_for(self.source, self.asked.service);
        Some(for_requests(price.clone(), &self.asked, service).unwrap_or(price))
    }

    fn price_of_type(
        &self,
        table: &keys::Request,
        request: &RequestType,
        context: &mut Context,
    ) -> Result<Option<Price>> {
        let (own, asked) = (&table.account.price, asked(self.endpoint, self.target, request));
        let model = request.model.as_deref().filter(|model| *model != self.target.model);
        let lookup = Lookup { model: model.unwrap_or(self.lookup.model), ..self.lookup };
        let (price, service) = match (&self.price, model) {
            (price, _) if own.value.is_object() => {
                own.per_hour.refuse("is the price of an endpoint: move it there")?;
                let is_hourly = matches!(price, Some(Price::PerHour(_)));
                own.ensure(!is_hourly, "cannot go with an endpoint's `per_hour`: keep one")?;
                (table::price(own, lookup, context)?, stated_for(own, asked.service))
            }
            (None, _) => return Ok(None),
            (Some(price), _) if own.is_borrowed() => {
                (price.clone(), stated_for(self.source, asked.service))
            }
            (Some(_), Some(_)) if self.source.file.is_set() => {
                let model = &table.account.model;
                (table::price_of_entry(self.source, model, lookup, context)?, Service::default())
            }
            (Some(price @ Price::Tokens(_)), Some(_)) if costs_money(price) => {
                return Err(table.account.model.invalid(format_args!(
                    "is not the one that the price of endpoint \"{}\" is for: {OWN_PRICE}",
                    self.endpoint.name
                )));
            }
            (Some(price), _) => (price.clone(), stated_for(self.source, self.asked.service)),
        };
        for_requests(price, &asked, service).map(Some).map_err(|error| {
            let is_endpoint_s = self.asked.items().any(|it| error == PriceError::NoRate(it));
            let (place, extras): (&Node, _) = match is_endpoint_s {
                true => (self.table, &self.table.extras),
                false => (table, &table.extras),
            };
            extras.body.if_set().unwrap_or(place).error(error)
        })
    }
}

/// Stated rates are taken to be for the service that is asked for beside them.
fn stated_for(source: &keys::Price, service: Service) -> Service {
    if source.is_stated() { service } else { Service::default() }
}

/// What every request of this type asks of this endpoint. Dataset rows may ask for more.
fn asked(endpoint: &Endpoint, target: &Target, request: &RequestType) -> Asked {
    let template = endpoint.custom.as_ref().map(|custom| &custom.template);
    let mut body = template.and_then(Value::as_object).cloned().unwrap_or_default();
    for patch in [&endpoint.body, &request.body] {
        merge(&mut body, patch, |_| false);
    }
    let mut asked = Asked::in_body(&body);
    for (name, value) in endpoint.headers.iter().chain(&target.headers).chain(&request.headers) {
        asked.add_header(name, value);
    }
    if request.images.is_some() {
        asked.add(LineItem::Media(Media::Image));
    }
    asked
}

/// Gemini takes the model from the URL, if that names one.
fn url_overrides_model(endpoint: &Endpoint, target: &Target) -> bool {
    let in_url =
        target.url.rsplit_once("/models/").and_then(|(_, rest)| rest.split([':', '?']).next());
    let model = target.model.trim_start_matches("models/");
    endpoint.api == Api::Gemini && in_url.is_some_and(|named| !named.is_empty() && named != model)
}

/// Makes the worst case cover what is asked for, or fails if that has no rate.
fn for_requests(
    mut price: Price,
    asked: &Asked,
    stated_for: Service,
) -> std::result::Result<Price, PriceError> {
    let Price::Tokens(tokens) = &mut price else { return Ok(price) };
    let TokenPrice { multipliers, unreserved, .. } = tokens;
    for name in stated_for.names() {
        multipliers.entry(name).or_insert(Multiplier::ONE);
    }
    for name in asked.items().filter_map(LineItem::name) {
        unreserved.remove(&name);
    }
    tokens.asked = asked.service;
    asked.items().try_for_each(|item| tokens.check(item))?;
    Ok(price)
}

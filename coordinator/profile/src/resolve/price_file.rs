//! Price files in litellm's format: one JSON object, keyed by model, in US dollars per token.

use std::collections::BTreeMap;
use std::path::Path;

use common::plan::{JsonObject, Plan};
use common::{Money, Price};
use serde_json::Value;

use super::context::Context;
use super::rates::StatedRates;
use crate::error::closest;
use crate::file::read_text;
use crate::keys;
use crate::node::{self, Node};
use crate::quantity::scale_up;

const MAX_FILE_MB: u64 = 64;
const INPUT: &str = "input_cost_per_token";
const OUTPUT: &str = "output_cost_per_token";
/// The entry that documents the format. Its prices are zeros.
const SAMPLE: &str = "sample_spec";

const STANDARD_SERVICE: [&str; 5] = ["auto", "default", "standard", "standard_only", "flex"];

#[derive(Debug, thiserror::Error)]
enum EntryError {
    #[error("has no {0}")]
    Missing(&'static str),
    #[error("has a {0} that is not a number of dollars from 0 to 1")]
    NotDollars(String),
    #[error("has a fee for each request")]
    RequestFee,
    #[error("has a tier with no range")]
    NoRange,
}

impl Context {
    pub fn price_in_file(
        &mut self,
        key: &Node,
        path: &Path,
        model: &str,
        has_output: bool,
    ) -> node::Result<Price> {
        let name = path.display();
        if !self.price_files.contains_key(path) {
            let text = read_text(path, MAX_FILE_MB).map_err(|error| key.error(error))?;
            let parsed = serde_json::from_str(&text);
            let parsed =
                parsed.map_err(|error| key.error(format!("{name} is not valid JSON: {error}")))?;
            let Value::Object(models) = parsed else {
                return Err(key.error(format!("{name} must be one JSON object, keyed by model")));
            };
            self.price_files.insert(path.into(), models);
        }
        let models = &self.price_files[path];
        let entry = models.get(model).filter(|_| model != SAMPLE);
        let entry = entry.ok_or_else(|| {
            key.error(format!("{name} has no \"{model}\": {}", advice(models, model)))
        })?;
        price(entry, has_output).map_err(|why| {
            key.error(format!(
                "\"{model}\" in {name} {why}, so its price is unknown: fix it, or state the price"
            ))
        })
    }

    /// A file's standard rates would let dearer service pass the cap.
    pub fn check_service_tiers(&self, root: &keys::Profile, plan: &Plan) -> node::Result<()> {
        let endpoints = plan.endpoints.iter().map(|endpoint| &endpoint.body);
        let requests = plan.requests.iter().map(|request| &request.body);
        let (endpoint_keys, request_keys) = (root.endpoint.tables(), root.request.tables());
        let endpoint_keys = endpoint_keys.iter().map(|t| (&t.extras.body, &t.target.account.price));
        let request_keys = request_keys.iter().map(|t| (&t.extras.body, &t.account.price));
        for ((key, price), body) in endpoint_keys.zip(endpoints).chain(request_keys.zip(requests)) {
            for field in ["service_tier", "serviceTier", "speed"] {
                let service = body.get(field).and_then(Value::as_str).map(str::to_ascii_lowercase);
                let is_dearer =
                    service.is_some_and(|service| !STANDARD_SERVICE.contains(&service.as_str()));
                key.child(field).ensure(
                    !is_dearer || self.price_files.is_empty() || price.rates.input.is_set(),
                    "costs more than the standard rates of a price file: state its `price` here",
                )?;
            }
        }
        Ok(())
    }
}

/// Another provider's entry for the same model has other prices, so it is only suggested.
fn advice(models: &JsonObject, model: &str) -> String {
    let (names, ending) = (models.keys().map(String::as_str), format!("/{model}"));
    let mut near: Vec<_> = names.clone().filter(|name| name.ends_with(&ending)).take(5).collect();
    if near.is_empty() {
        near.extend(closest(model, names));
    }
    let near =
        if near.is_empty() { String::new() } else { format!("; it has {}", near.join(", ")) };
    format!("name the entry, as in price = {{ file = ..., model = ... }}{near}")
}

fn rate(entry: &Value, field: &str) -> Result<Option<Money>, EntryError> {
    if entry[field].is_null() {
        return Ok(None);
    }
    let usd = entry[field].as_f64().filter(|usd| (0.0..=1.0).contains(usd));
    let rate = usd.and_then(|usd| scale_up(usd, 12));
    rate.map(Some).ok_or(EntryError::NotDollars(field.into()))
}

/// The rates whose fields end in `suffix`. A tier may leave input or output to `base`.
fn stated(
    entry: &Value,
    suffix: &str,
    base: Option<&StatedRates>,
    has_output: bool,
) -> Result<StatedRates, EntryError> {
    let rate = |field| rate(entry, &format!("{field}{suffix}"));
    let output = base.map(|base| base.output).or((!has_output).then_some(Money::ZERO));
    Ok(StatedRates {
        input: rate(INPUT)?.or(base.map(|base| base.input)).ok_or(EntryError::Missing(INPUT))?,
        output: rate(OUTPUT)?.or(output).ok_or(EntryError::Missing(OUTPUT))?,
        cached: rate("cache_read_input_token_cost")?,
        cache_write: rate("cache_creation_input_token_cost")?,
        long_cache_write: rate("cache_creation_input_token_cost_above_1hr")?,
        reasoning: rate("output_cost_per_reasoning_token")?,
    })
}

fn price(entry: &Value, has_output: bool) -> Result<Price, EntryError> {
    if entry["input_cost_per_request"].as_f64().is_some_and(|usd| usd > 0.0) {
        return Err(EntryError::RequestFee);
    }
    let mut tiers = BTreeMap::new();
    for tier in entry["tiered_pricing"].as_array().into_iter().flatten() {
        let above = tier["range"][0].as_f64().ok_or(EntryError::NoRange)?;
        tiers.insert(above as u64, stated(tier, "", None, has_output)?);
    }
    let base = match tiers.remove(&0) {
        Some(first) => first,
        None => stated(entry, "", None, has_output)?,
    };
    // xAI's tiers start at their size, not above it.
    let inclusive = u64::from(entry["litellm_provider"] == "xai");
    for field in entry.as_object().into_iter().flat_map(JsonObject::keys) {
        let thousands = field.strip_suffix("k_tokens").and_then(|rest| rest.rsplit_once("_above_"));
        let Some(Ok(thousands @ 1..)) = thousands.map(|(_, digits)| digits.parse::<u32>()) else {
            continue;
        };
        let rates = stated(entry, &format!("_above_{thousands}k_tokens"), Some(&base), has_output)?;
        tiers.insert(u64::from(thousands) * 1_000 - inclusive, rates);
    }
    Ok(base.with_tiers(tiers))
}

//! The rates in one entry of a price file, in US dollars per token.
//!
//! Every field that holds a cost is read, is known not to apply, or makes the entry unusable.

use std::collections::{BTreeMap, BTreeSet};

use common::plan::JsonObject;
use common::{Media, Money, Multiplier, RateCard, RateName, TokenKind, TokenPrice};
use serde_json::{Value, json};
use url::Url;

use super::rates::{Rate, StatedCard, StatedRates, service_card, standard_card};
use crate::quantity::scale_up;

const INPUT: &str = "input_cost_per_token";
const OUTPUT: &str = "output_cost_per_token";
const CACHED: &str = "cache_read_input_token_cost";
const COST_WORDS: [&str; 9] =
    ["cost", "costs", "price", "prices", "pricing", "multiplier", "fee", "fees", "surcharge"];
const SERVICE_TIERS: [&str; 4] = ["priority", "flex", "balanced", "ultrafast"];
/// The endings of the rates of APIs that we do not call.
const OTHER_APIS: [&str; 2] = ["_batches", "_decisions"];

/// What a field means, once its service tier and prompt size are taken off.
enum Meaning {
    Rate(Rate),
    RequestFee,
    /// Billed for a search, which a request has to ask for unless the model always searches.
    SearchFee,
    /// Input that has a unit of its own.
    Input(Media),
    /// The same, unless it costs no more than text.
    InputTokens(Media),
    /// Billed for output that is not text.
    OtherOutput,
    /// A read from a cache that the request named, which is counted as any other read.
    ExplicitCacheRead,
    /// It cannot add to a bill that the other fields give.
    Covered,
}

fn meaning(field: &str) -> Option<Meaning> {
    use TokenKind::*;
    Some(match field {
        INPUT => Meaning::Rate(Rate::Input),
        OUTPUT => Meaning::Rate(Rate::Output),
        "output_cost_per_reasoning_token" => Meaning::Rate(Rate::Reasoning),
        CACHED | "input_cost_per_token_cache_hit" => Meaning::Rate(Rate::Cached),
        "explicit_cache_read_input_token_cost" => Meaning::ExplicitCacheRead,
        "cache_creation_input_token_cost" => Meaning::Rate(Rate::Of(CacheWrite)),
        "cache_creation_input_token_cost_above_1hr" => Meaning::Rate(Rate::Of(CacheWrite1h)),
        "cache_creation_input_token_cost_above_12hr" => Meaning::Rate(Rate::Of(CacheWrite12h)),
        "input_cost_per_audio_token" => Meaning::Rate(Rate::Of(AudioInput)),
        "output_cost_per_audio_token" => Meaning::Rate(Rate::Of(AudioOutput)),
        "input_cost_per_request" => Meaning::RequestFee,
        "search_context_cost_per_query" => Meaning::SearchFee,
        "input_cost_per_image" => Meaning::Input(Media::Image),
        "input_cost_per_audio_per_second" => Meaning::Input(Media::Audio),
        "input_cost_per_video_per_second"
        | "input_cost_per_video_per_second_above_8s_interval"
        | "input_cost_per_video_per_second_above_15s_interval" => Meaning::Input(Media::Video),
        "input_cost_per_image_token" | "cache_read_input_image_token_cost" => {
            Meaning::InputTokens(Media::Image)
        }
        "input_cost_per_video_token" => Meaning::InputTokens(Media::Video),
        "output_cost_per_image" | "output_cost_per_image_token" | "output_cost_per_video_token" => {
            Meaning::OtherOutput
        }
        // The same rates in Databricks' own unit.
        "input_dbu_cost_per_token" | "output_dbu_cost_per_token" => Meaning::Covered,
        // Cached audio is counted at the full rate of audio.
        "cache_read_input_audio_token_cost" => Meaning::Covered,
        // A request with one of these tools needs `per_request`.
        "google_maps_grounding_cost_per_query" | "code_interpreter_cost_per_session" => {
            Meaning::Covered
        }
        _ if Uplift::ALL.iter().any(|uplift| uplift.field == field) => Meaning::Covered,
        _ => return None,
    })
}

/// A host that charges more than its provider's global one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Uplift {
    name: &'static str,
    field: &'static str,
}

impl Uplift {
    const ALL: [Self; 4] = [
        Self { name: "eu", field: "regional_processing_uplift_multiplier_eu" },
        Self { name: "us", field: "regional_processing_uplift_multiplier_us" },
        Self { name: "gov", field: "fedramp_uplift_multiplier" },
        Self { name: "regional", field: "regional_endpoint_uplift_multiplier" },
    ];

    pub fn at(url: &Url) -> Option<Self> {
        let host = url.host_str()?.trim_end_matches('.');
        let is_regional_vertex = host.ends_with("-aiplatform.googleapis.com")
            || host.ends_with(".rep.googleapis.com")
            || url.path().contains("/locations/") && !url.path().contains("/locations/global/");
        let name =
            host.strip_suffix(".api.openai.com").or(is_regional_vertex.then_some("regional"))?;
        Self::ALL.into_iter().find(|uplift| uplift.name == name)
    }
}

/// What the profile says about the entry's use, and adds to it.
pub struct Options {
    pub has_output: bool,
    /// The model searches the web without being asked to.
    pub always_searches: bool,
    pub uplift: Option<Uplift>,
    pub rates: StatedRates,
    pub per_request: Option<Money>,
}

/// The file does not mark these models, so their names decide.
pub fn always_searches(model: &str) -> bool {
    ["search", "sonar"].iter().any(|word| model.contains(word))
}

const REMEDY: &str = "so its price is unknown: fix it, or state the price";

#[derive(Debug, thiserror::Error)]
pub enum EntryError {
    #[error("has no {0}, {REMEDY}")]
    Missing(&'static str),
    #[error("has a {0:?} that is not a number of dollars from 0 to 1, {REMEDY}")]
    NotDollars(String),
    #[error("has a {0:?} that is not a multiplier, {REMEDY}")]
    NotAMultiplier(String),
    #[error("has a cost that cannot be counted, {0:?}: state the price")]
    UnknownCost(String),
    #[error("has a fee for searches that any request may run: add price.per_request")]
    AlwaysSearches,
    #[error("has a tier with no range, {REMEDY}")]
    NoRange,
    #[error("has an alias_of that leads to no entry, {REMEDY}")]
    Alias,
    #[error("has a scheduled_pricing that is not a list of changes with effective_at, {REMEDY}")]
    Schedule,
}

pub fn price(entry: &JsonObject, options: &Options) -> Result<TokenPrice, EntryError> {
    let mut reader = Reader { entry, options, found: Found::default() };
    reader.read(entry, 0)?;
    for tier in reader.field("tiered_pricing").as_array().into_iter().flatten() {
        let above = tier["range"][0].as_f64().ok_or(EntryError::NoRange)?;
        reader.read(tier.as_object().ok_or(EntryError::NoRange)?, above as u64)?;
    }
    reader.finish()
}

#[derive(Default)]
struct Found {
    /// By service tier. The standard one is `None`.
    cards: BTreeMap<Option<&'static str>, StatedCard>,
    multipliers: BTreeMap<RateName, Multiplier>,
    request_fee: Option<Money>,
    unpriced_media: BTreeSet<Media>,
}

struct Reader<'a> {
    entry: &'a JsonObject,
    options: &'a Options,
    found: Found,
}

impl<'a> Reader<'a> {
    fn field(&self, name: &str) -> &'a Value {
        self.entry.get(name).unwrap_or(&Value::Null)
    }

    /// Reads the entry itself, or the row of its `tiered_pricing` that starts above `row_above`.
    fn read(&mut self, fields: &JsonObject, row_above: u64) -> Result<(), EntryError> {
        for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
            match name.as_str() {
                "tiered_pricing" if value.is_array() => {}
                "provider_specific_entry" => self.read_multipliers(value)?,
                // Hours that cost less are counted at the full rates.
                "off_peak_pricing" if is_discount(value, fields) => {}
                // These objects repeat the entry's own fields.
                name if name.ends_with("_config") && value.is_object() => {}
                name if OTHER_APIS.iter().any(|ending| name.ends_with(ending)) => {}
                name if holds_cost(name, value) => self.read_cost(fields, name, row_above)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn read_cost(
        &mut self,
        fields: &JsonObject,
        name: &str,
        row_above: u64,
    ) -> Result<(), EntryError> {
        let value = &fields[name];
        let (stem, above, service) = split(name);
        let dollars = || {
            let usd = value.as_f64().filter(|usd| (0.0..=1.0).contains(usd));
            usd.and_then(|usd| scale_up(usd, 12)).ok_or_else(|| EntryError::NotDollars(name.into()))
        };
        match meaning(stem) {
            Some(Meaning::Rate(rate)) => {
                // xAI's tiers start at their size, not above it.
                let inclusive = u64::from(self.field("litellm_provider") == "xai");
                let above = above.map_or(row_above, |above| above - inclusive);
                let card = self.found.cards.entry(service).or_default();
                let known = card.entry(above).or_default().entry(rate).or_default();
                *known = dollars()?.max(*known);
            }
            _ if value.as_f64() == Some(0.0) => {}
            Some(Meaning::RequestFee) => {
                self.found.request_fee = self.found.request_fee.max(Some(dollars()?));
            }
            Some(Meaning::SearchFee)
                if self.options.always_searches && self.options.per_request.is_none() =>
            {
                return Err(EntryError::AlwaysSearches);
            }
            Some(Meaning::InputTokens(_))
                if service.is_some() || value.as_f64() <= self.field(INPUT).as_f64() => {}
            Some(Meaning::Input(media) | Meaning::InputTokens(media)) => {
                self.found.unpriced_media.insert(media);
            }
            Some(Meaning::OtherOutput)
                if *self.field("supported_output_modalities") == json!(["text"]) => {}
            Some(Meaning::ExplicitCacheRead)
                if value.as_f64()
                    <= fields.get(CACHED).or(fields.get(INPUT)).and_then(Value::as_f64) => {}
            Some(Meaning::SearchFee | Meaning::Covered) => {}
            Some(Meaning::OtherOutput | Meaning::ExplicitCacheRead) | None => {
                return Err(EntryError::UnknownCost(name.into()));
            }
        }
        Ok(())
    }

    /// Anthropic's factors for fast mode and for a geography.
    fn read_multipliers(&mut self, entry: &Value) -> Result<(), EntryError> {
        for (key, value) in entry.as_object().into_iter().flatten() {
            if holds_cost(key, value) {
                return Err(EntryError::UnknownCost(key.clone()));
            }
            if let Some(name) = RateName::parse(key).filter(|_| value.is_number()) {
                self.found.multipliers.insert(name, multiplier(key, value)?);
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Result<TokenPrice, EntryError> {
        let has_output = self.options.has_output;
        let lacks = |card: &StatedCard| {
            let has = |rate| card.get(&0).is_some_and(|base| base.contains_key(&rate));
            [(INPUT, has(Rate::Input)), (OUTPUT, has(Rate::Output) || !has_output)]
                .into_iter()
                .find_map(|(field, is_there)| (!is_there).then_some(field))
        };
        let mut stated = self.found.cards.remove(&None).unwrap_or_default();
        lacks(&stated).map_or(Ok(()), |field| Err(EntryError::Missing(field)))?;
        let base = stated.entry(0).or_default();
        base.extend(&self.options.rates);
        // In this format, no rate for cache writes means that they cost what input does.
        let input = base[&Rate::Input];
        base.entry(Rate::Of(TokenKind::CacheWrite)).or_insert(input);
        let standard = standard_card(&stated);

        let usable = self.found.cards.iter().filter(|(_, card)| lacks(card).is_none());
        let service_tiers: BTreeMap<_, _> = usable
            .filter_map(|(name, card)| {
                Some((RateName::new((*name)?), service_card(card, &standard)))
            })
            .collect();
        let RateCard { base, tiers } = standard;
        let dearer_tiers = service_tiers
            .iter()
            .filter(|(_, card)| card.base.input > base.input || card.base.output > base.output);
        // A server may write to its cache unasked, so that rate is always reserved for.
        let kinds = TokenKind::ALL.into_iter().filter(|kind| {
            *kind != TokenKind::CacheWrite && base.of(*kind) > Some(base.plain(*kind))
        });
        let names =
            dearer_tiers.map(|(name, _)| *name).chain(self.found.multipliers.keys().copied());
        let unreserved = names.chain(kinds.map(TokenKind::name)).collect();

        let uplift = self.options.uplift.map(|uplift| (uplift.field, self.field(uplift.field)));
        let uplift = uplift.filter(|(_, value)| !value.is_null());
        Ok(TokenPrice {
            base,
            tiers,
            service_tiers,
            unreserved,
            host_multiplier: uplift.map(|(field, value)| multiplier(field, value)).transpose()?,
            multipliers: self.found.multipliers,
            per_request: self.options.per_request.or(self.found.request_fee),
            unpriced_media: self.found.unpriced_media,
            ..TokenPrice::default()
        })
    }
}

/// Takes the prompt size and the service tier off a field's name.
fn split(name: &str) -> (&str, Option<u64>, Option<&'static str>) {
    let with_service = SERVICE_TIERS
        .into_iter()
        .find_map(|tier| Some((name.strip_suffix(tier)?.strip_suffix('_')?, Some(tier))));
    let (name, service) = with_service.unwrap_or((name, None));
    let with_size = name.strip_suffix("_tokens").and_then(|rest| {
        let (stem, size) = rest.rsplit_once("_above_")?;
        let (digits, unit) = size.strip_suffix('k').map_or((size, 1), |digits| (digits, 1000));
        let above = u64::from(digits.parse::<u32>().ok()?) * unit;
        (above > 1).then_some((stem, Some(above)))
    });
    let (stem, above) = with_size.unwrap_or((name, None));
    (stem, above, service)
}

/// Whether a field is named as a cost, or holds one that is.
fn holds_cost(name: &str, value: &Value) -> bool {
    let is_named = name.to_ascii_lowercase().split('_').any(|word| COST_WORDS.contains(&word));
    match value {
        // Prose, such as a note on where a price was found.
        Value::String(text) if meaning(split(name).0).is_none() => {
            is_named && text.parse::<f64>().is_ok()
        }
        Value::Object(fields) => {
            is_named || fields.iter().any(|(name, value)| holds_cost(name, value))
        }
        Value::Array(items) => is_named || items.iter().any(|item| holds_cost("", item)),
        _ => is_named,
    }
}

/// Whether no rate in `block` is above the same one in `fields`.
fn is_discount(block: &Value, fields: &JsonObject) -> bool {
    let is_lower = |(name, value): (&String, &Value)| {
        let full = fields.get(name).and_then(Value::as_f64);
        !holds_cost(name, value) || value.as_f64().is_some_and(|rate| Some(rate) <= full)
    };
    block.as_object().is_some_and(|block| block.iter().all(is_lower))
}

fn multiplier(name: &str, value: &Value) -> Result<Multiplier, EntryError> {
    let factor = value.as_f64().filter(|it| (0.0..=Multiplier::MAX_FACTOR).contains(it));
    factor.map(Multiplier::new).ok_or_else(|| EntryError::NotAMultiplier(name.into()))
}

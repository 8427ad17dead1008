//! Finds a model's entry in a price file of litellm's format, as it stands at a given time.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use common::plan::JsonObject;
use common::{Micros, TokenPrice};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use serde_json::Value;

use super::entry::{self, EntryError, Options};
use crate::error::closest;
use crate::file::{ReadError, read_text};

const MAX_FILE_MB: u64 = 64;
const MAX_ALIASES: usize = 8;
/// The entry that documents the format. Its prices are zeros.
const SAMPLE: &str = "sample_spec";

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("{0} is not valid JSON: {1}")]
    Json(PathBuf, serde_json::Error),
    #[error("{0} must be one JSON object, keyed by model")]
    NotAnObject(PathBuf),
    #[error(
        "{path} has no \"{model}\": name the entry, as in price = {{ file = ..., model = ... }}{near}"
    )]
    NoEntry { path: PathBuf, model: String, near: String },
    #[error("\"{model}\" in {path} {problem}")]
    Entry { path: PathBuf, model: String, problem: EntryError },
}

/// `opened` keeps each file that has been read. `now` is since the Unix epoch.
pub fn price(
    opened: &mut BTreeMap<PathBuf, JsonObject>,
    path: &Path,
    model: &str,
    options: &Options,
    now: Micros,
) -> Result<TokenPrice, FileError> {
    if !opened.contains_key(path) {
        let parsed = serde_json::from_str(&read_text(path, MAX_FILE_MB)?);
        let Value::Object(models) = parsed.map_err(|error| FileError::Json(path.into(), error))?
        else {
            return Err(FileError::NotAnObject(path.into()));
        };
        opened.insert(path.into(), models);
    }
    let (models, path) = (&opened[path], path.to_owned());
    if model == SAMPLE || !models.contains_key(model) {
        return Err(FileError::NoEntry { path, model: model.into(), near: near(models, model) });
    }
    follow_aliases(models, model)
        .and_then(|fields| price_at(fields, options, now))
        .map_err(|problem| FileError::Entry { path, model: model.into(), problem })
}

/// Another provider's entry for the same model has other prices, so it is only suggested.
fn near(models: &JsonObject, model: &str) -> String {
    let (names, ending) = (models.keys().map(String::as_str), format!("/{model}"));
    let mut near: Vec<_> = names.clone().filter(|name| name.ends_with(&ending)).take(5).collect();
    if near.is_empty() {
        near.extend(closest(model, names));
    }
    if near.is_empty() { String::new() } else { format!("; it has {}", near.join(", ")) }
}

/// The entry's fields, over those of the entry that it is an alias of.
fn follow_aliases(models: &JsonObject, model: &str) -> Result<JsonObject, EntryError> {
    let mut fields = models[model].as_object().cloned().unwrap_or_default();
    for _ in 0..MAX_ALIASES {
        let Some(alias) = fields.shift_remove("alias_of") else { return Ok(fields) };
        let target =
            alias.as_str().filter(|name| *name != SAMPLE).and_then(|name| models.get(name));
        let mut inherited = target.and_then(Value::as_object).ok_or(EntryError::Alias)?.clone();
        inherited.extend(fields);
        fields = inherited;
    }
    Err(EntryError::Alias)
}

/// Applies the scheduled changes that are due, and notes when the next one that matters is.
fn price_at(
    mut fields: JsonObject,
    options: &Options,
    now: Micros,
) -> Result<TokenPrice, EntryError> {
    let schedule = schedule(fields.shift_remove("scheduled_pricing").unwrap_or_default());
    let (due, later): (Vec<_>, Vec<_>) =
        schedule.ok_or(EntryError::Schedule)?.into_iter().partition(|(time, _)| *time <= now);
    fields.extend(due.into_iter().flat_map(|(_, change)| change));
    let price = entry::price(&fields, options)?;
    let changes_at = later.into_iter().find_map(|(time, change)| {
        fields.extend(change);
        (!entry::price(&fields, options).is_ok_and(|next| next == price)).then_some(time)
    });
    Ok(TokenPrice { changes_at, ..price })
}

/// In order of time. A time with no offset is in UTC.
fn schedule(changes: Value) -> Option<Vec<(Micros, JsonObject)>> {
    let changes: Option<Vec<JsonObject>> = serde_json::from_value(changes).ok()?;
    let dated = changes.into_iter().flatten().map(|change| {
        let text = change.get("effective_at")?.as_str()?;
        let in_utc = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
        let time = text.parse::<Timestamp>().ok().or_else(in_utc)?;
        Some((Micros(time.as_microsecond().max(0) as u64), change))
    });
    let mut dated: Vec<_> = dated.collect::<Option<_>>()?;
    dated.sort_by_key(|(time, _)| *time);
    Some(dated)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Prints what became of each entry of a text model, for a comparison with litellm's own costs.
    #[test]
    #[ignore = "needs litellm's model_prices_and_context_window.json at PRICE_FILE"]
    fn nearly_every_text_model_of_a_real_file_has_a_price() {
        let path = PathBuf::from(std::env::var("PRICE_FILE").unwrap());
        let models: JsonObject = serde_json::from_str(&read_text(&path, 64).unwrap()).unwrap();
        let now = Micros(Timestamp::now().as_microsecond() as u64);
        let (mut opened, mut priced, mut refused) = (BTreeMap::new(), 0, 0);
        for model in models.keys() {
            let entry = follow_aliases(&models, model).unwrap();
            let mode = entry.get("mode").and_then(Value::as_str).unwrap_or_default();
            let is_text = ["chat", "completion", "responses", "embedding"].contains(&mode);
            let options = Options {
                has_output: mode != "embedding",
                always_searches: entry::always_searches(model),
                uplift: None,
                rates: BTreeMap::new(),
                per_request: None,
            };
            match price(&mut opened, &path, model, &options, now) {
                Ok(price) => {
                    priced += u32::from(is_text);
                    println!("{mode}\t{model}\t{}", serde_json::json!(price));
                }
                Err(error) => {
                    refused += u32::from(is_text && entry.contains_key("input_cost_per_token"));
                    println!("{mode}\t{model}\t{error}");
                }
            }
        }
        assert!(refused * 50 < priced, "{refused} refused and {priced} priced");
    }
}

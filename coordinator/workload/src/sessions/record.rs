//! A JSON object whose fields are taken one by one, so that those left over can be named.

use std::fmt;

use common::Micros;
use common::plan::JsonObject;
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::error::RowError;
use crate::files::{NumberFormat, embedded, has_content, plain_text};

pub const MILLISECOND: Micros = Micros::from_millis(1);

#[derive(Default, Deserialize)]
#[serde(transparent)]
pub struct Record(pub JsonObject);

fn wrong(name: &'static str, wanted: &'static str, found: &Value) -> RowError {
    RowError::Wrong { name, wanted, found: plain_text(found) }
}

/// Exports often hold a list or an object as its JSON text.
fn parsed(value: Value) -> Value {
    value.as_str().and_then(embedded).unwrap_or(value)
}

/// A name, which a dataframe may have saved as `7.0`.
pub fn id(text: &str) -> String {
    let text = text.trim();
    text.strip_suffix(".0").filter(|whole| whole.parse::<i64>().is_ok()).unwrap_or(text).into()
}

pub fn id_of(value: &Value) -> String {
    id(&plain_text(value))
}

impl Record {
    pub fn of(name: &'static str, value: Value) -> Result<Self, RowError> {
        match parsed(value) {
            Value::Object(fields) => Ok(Self(fields)),
            other => Err(wrong(name, "an object", &other)),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(has_content)
    }

    pub fn take(&mut self, name: &str) -> Option<Value> {
        self.0.swap_remove(name).filter(has_content)
    }

    /// Drops fields that only describe the recording.
    pub fn skip(&mut self, names: &[&str]) {
        self.0.retain(|name, _| !names.contains(&&**name));
    }

    pub fn text(&mut self, name: &str) -> Option<String> {
        self.take(name).as_ref().map(plain_text)
    }

    pub fn id(&mut self, name: &str) -> Option<String> {
        self.take(name).as_ref().map(id_of)
    }

    pub fn tokens(&mut self, name: &'static str) -> Result<Option<u32>, RowError> {
        let text = self.id(name).unwrap_or_default();
        NumberFormat::POINT.tokens(&text).map_err(|cause| RowError::Tokens { name, cause })
    }

    pub fn required_tokens(&mut self, name: &'static str) -> Result<u32, RowError> {
        self.tokens(name)?.ok_or(RowError::Missing(name))
    }

    pub fn count(&mut self, name: &'static str) -> Result<Option<usize>, RowError> {
        let count = |it: Value| id_of(&it).parse().map_err(|_| wrong(name, "a whole number", &it));
        self.take(name).map(count).transpose()
    }

    pub fn time(&mut self, name: &'static str, unit: Micros) -> Result<Option<Micros>, RowError> {
        let time = |value: Value| {
            let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
            // Rounding in the recorder can leave a time a hair below zero.
            let micros = number.map(|it| it * unit.0 as f64).filter(|it| (-1e3..1e18).contains(it));
            let micros = micros.ok_or_else(|| wrong(name, "a time from 0 up", &value))?;
            Ok(Micros(micros.round() as u64))
        };
        self.take(name).map(time).transpose()
    }

    pub fn list(&mut self, name: &'static str) -> Result<Vec<Value>, RowError> {
        match self.take(name).map(parsed) {
            None => Ok(Vec::new()),
            Some(Value::Array(items)) => Ok(items),
            Some(other) => Err(wrong(name, "a list", &other)),
        }
    }

    pub fn object(&mut self, name: &'static str) -> Result<Self, RowError> {
        self.take(name).map_or(Ok(Self::default()), |value| Self::of(name, value))
    }
}

/// A row with `hash_ids`. They are nearly all of such a file, so they never become JSON values.
#[derive(Deserialize)]
pub struct HashedRecord {
    #[serde(default)]
    pub hash_ids: HashIds,
    #[serde(flatten)]
    pub fields: Record,
}

#[derive(Default)]
pub struct HashIds(pub Vec<u64>);

impl HashIds {
    /// `advice` says what to do if they are too many for a prompt of this length.
    pub fn check(&self, tokens: u32, size: u32, advice: &'static str) -> Result<(), RowError> {
        match self.0.len() {
            count if count > (tokens / size + 1) as usize => {
                Err(RowError::TooManyBlocks { count, tokens, size, advice })
            }
            _ => Ok(()),
        }
    }
}

impl<'de> Deserialize<'de> for HashIds {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for HashIds {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("hash_ids to be a list of whole numbers")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        if text.is_empty() {
            return Ok(self);
        }
        serde_json::from_str(text)
            .map_err(|_| E::invalid_type(de::Unexpected::Other("text"), &self))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut ids: A) -> Result<Self, A::Error> {
        while let Some(HashId(id)) = ids.next_element()? {
            self.0.push(id);
        }
        Ok(self)
    }
}

/// Dataframes save whole numbers as `1.0` or as `"1"`, and hashes may be signed.
struct HashId(u64);

impl<'de> Deserialize<'de> for HashId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(0))
    }
}

impl Visitor<'_> for HashId {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a whole number in hash_ids")
    }

    fn visit_u64<E>(self, id: u64) -> Result<Self, E> {
        Ok(Self(id))
    }

    fn visit_i64<E>(self, id: i64) -> Result<Self, E> {
        Ok(Self(id as u64))
    }

    fn visit_f64<E: de::Error>(self, id: f64) -> Result<Self, E> {
        const EXACT_BELOW: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
        match id.fract() == 0.0 && id.abs() < EXACT_BELOW {
            true => self.visit_i64(id as i64),
            false => Err(E::invalid_value(de::Unexpected::Float(id), &self)),
        }
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        let id = text.trim().trim_end_matches(".0").parse::<i128>();
        id.map(|id| Self(id as u64))
            .map_err(|_| E::invalid_type(de::Unexpected::Other("text"), &self))
    }
}

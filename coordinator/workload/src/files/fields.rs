//! A JSON row seen as the cells of a table.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use super::json::JsonRows;
use super::path::{below, children, value_at};
use crate::Error;

const MAX_PATHS: usize = 2000;
const MAX_DEPTH: usize = 4;

/// The paths of the fields in the rows at the start of the file, in the order of their first use.
pub fn field_paths(rows: &mut JsonRows) -> Result<Vec<String>, Error> {
    let (mut paths, mut seen) = (Vec::new(), HashSet::new());
    rows.preview(|row| {
        let mut level = vec![(String::new(), serde_json::from_str(row).unwrap_or_default())];
        for _ in 0..MAX_DEPTH {
            for (start, value) in std::mem::take(&mut level) {
                for (name, value) in children(value) {
                    let path = format!("{start}{name}");
                    if paths.len() < MAX_PATHS && seen.insert(path.clone()) {
                        paths.push(path.clone());
                    }
                    level.push((path + ".", value));
                }
            }
        }
    })?;
    Ok(paths)
}

/// False for a null, and for an empty text, list or object.
pub fn has_content(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::String(text) => !text.trim_start().is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        _ => true,
    }
}

/// A string as it is, a null as nothing, and any other value as JSON.
pub fn plain_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// An object's fields, borrowed from its text.
#[derive(Default)]
pub struct JsonFields<'a>(Vec<(Text<'a>, &'a RawValue)>);

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> JsonFields<'a> {
    /// The field at `path`, as a CSV cell would hold it. A null or absent one is empty.
    pub fn cell(&self, path: &str) -> Cow<'a, str> {
        let Some((_, value)) = self.0.iter().find(|(name, _)| name.0 == path) else {
            let nested = self.0.iter().find_map(|(name, value)| {
                let rest = below(path, &name.0)?;
                let value = serde_json::from_str(value.get()).ok()?;
                Some(plain_text(&*value_at(&value, rest)?))
            });
            return nested.unwrap_or_default().into();
        };
        match value.get() {
            "null" => "".into(),
            json if json.starts_with('"') => {
                serde_json::from_str::<Text>(json).map_or(json.into(), |text| text.0)
            }
            json => json.into(),
        }
    }
}

impl<'de> Deserialize<'de> for JsonFields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::with_capacity(8)))
    }
}

impl<'de> Visitor<'de> for JsonFields<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(field) = map.next_entry()? {
            self.0.push(field);
        }
        Ok(self)
    }
}

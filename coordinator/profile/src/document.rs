//! A profile as a tree of values, and the way back from a key to its line or its `--set`.

use std::ops::Range;

use serde_json::{Number, Value};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::error::{Error, KeyError};
use crate::path::{KeyPath, Segment};

pub struct Document<'a> {
    text: String,
    name: &'a str,
    pub root: Value,
    /// Each key that a flag or `--set` changed, and how an error names that flag.
    pub overridden: Vec<(KeyPath, String)>,
    /// The values that overrides have set.
    pub given: Vec<Value>,
}

impl<'a> Document<'a> {
    pub fn parse(text: &str, name: &'a str) -> Result<Self, Error> {
        // A prompt of several lines must not depend on how the file was saved.
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let mut document =
            Self { text, name, root: Value::Null, overridden: Vec::new(), given: Vec::new() };
        let table =
            DeTable::parse(&document.text).map_err(|error| document.syntax_error(&error))?;
        let root = to_json(&DeValue::Table(table.into_inner()), &KeyPath::default());
        document.root = root.map_err(|error| document.explain(&error))?;
        Ok(document)
    }

    fn syntax_error(&self, error: &toml::de::Error) -> Error {
        let span = error.span().unwrap_or_default();
        let (before, after) = self.text.split_at(self.text.floor_char_boundary(span.start));
        let (before, after) = (before.rsplit('\n').next(), after.lines().next());
        let line = [before, after].into_iter().flatten().collect::<String>();
        let advice = if line.contains(['“', '”', '‘', '’']) {
            "; use straight quotes"
        } else if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
            "; the line has a no-break or other special space: type a plain one"
        } else if line.starts_with("```") {
            "; remove this Markdown fence"
        } else if line.contains("p99.") {
            "; beside p99, write p99.9 as p999"
        } else if error.message().contains("escape") {
            "; put text with backslashes in single quotes"
        } else if error.message().contains("duplicate") && line.trim_start().starts_with('[') {
            "; several endpoints, requests or stages each take double brackets, as in [[request]]"
        } else if line.split_once('=').is_some_and(|(_, value)| !value.contains(['"', '\''])) {
            "; text, times and percentages go in quotes, as in \"30s\""
        } else {
            ""
        };
        let message = format!("not valid TOML: {}{advice}", error.message());
        Error::in_text(self.name, &self.text, span, &KeyError::new(KeyPath::default(), message))
    }

    /// Points the error at the override or the line that set its key.
    pub fn explain(&self, error: &KeyError) -> Error {
        let located = self.locate(error);
        // A table on the path that is not in the text was created by an override.
        let depth_in_text = located.as_ref().map_or(0, |(depth, _)| *depth);
        let created = error.path.0.get(..=depth_in_text);
        let latest = || self.overridden.iter().rev();
        let to_blame = (latest().find(|(path, _)| error.path.is_within(path))).or_else(|| {
            latest().find(|(path, _)| created.is_some_and(|created| path.0.starts_with(created)))
        });
        match (to_blame, located) {
            (Some((_, source)), _) => Error::new(format!("{source}: {}", error.message)),
            (None, Some((_, span))) => Error::in_text(self.name, &self.text, span, error),
            (None, None) if self.name.is_empty() => Error::new(&error.message),
            (None, None) => Error::new(format!("{}: {}", self.name, error.message)),
        }
    }

    /// How many segments of the error's path are in the text, and where the last of them is.
    fn locate(&self, error: &KeyError) -> Option<(usize, Range<usize>)> {
        let root = DeValue::Table(DeTable::parse(&self.text).ok()?.into_inner());
        let (mut value, mut located) = (&root, None);
        for (depth, segment) in error.path.0.iter().enumerate() {
            let (key, child): (Option<&Spanned<_>>, _) = match segment {
                Segment::Key(key) => {
                    value.as_table().and_then(|table| table.get_key_value(key.as_str())).unzip()
                }
                Segment::Index(index) => (None, value.get(*index)),
            };
            let Some(child) = child else { break };
            value = child.get_ref();
            let key = key.filter(|_| error.unknown_key);
            located = Some((depth + 1, key.map_or(child.span(), Spanned::span)));
        }
        located
    }
}

/// The value at `path`. Missing tables on the way to it are created.
pub fn value_at<'a>(root: &'a mut Value, path: &KeyPath) -> &'a mut Value {
    path.0.iter().fold(root, |value, segment| match segment {
        Segment::Key(key) => &mut value[key],
        Segment::Index(index) => &mut value[index],
    })
}

/// Keys keep the order that they were written in, which matters to a JSON schema in a body.
pub fn to_json(value: &DeValue, path: &KeyPath) -> Result<Value, KeyError> {
    let number = |number: Option<Number>, message| {
        number.map(Value::Number).ok_or_else(|| KeyError::new(path.clone(), message))
    };
    match value {
        DeValue::String(text) => Ok(text.as_ref().into()),
        DeValue::Boolean(flag) => Ok((*flag).into()),
        DeValue::Datetime(date) => Ok(date.to_string().into()),
        DeValue::Integer(digits) => {
            let whole = i128::from_str_radix(digits.as_str(), digits.radix()).ok();
            number(whole.and_then(Number::from_i128), "this number is too large")
        }
        DeValue::Float(digits) => {
            let float = digits.as_str().parse().ok();
            number(float.and_then(Number::from_f64), "nan and inf cannot be used: give a number")
        }
        DeValue::Array(items) => (items.iter().enumerate())
            .map(|(index, item)| to_json(item.get_ref(), &path.join(Segment::Index(index))))
            .collect(),
        DeValue::Table(table) => {
            let mut entries: Vec<_> = table.iter().collect();
            entries.sort_by_key(|(key, _)| key.span().start);
            let converted = entries.into_iter().map(|(key, value)| {
                let key = key.get_ref().to_string();
                to_json(value.get_ref(), &path.key(&key)).map(|value| (key, value))
            });
            converted.collect()
        }
    }
}

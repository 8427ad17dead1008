//! A profile as a tree of values, and the way back from a key to its line or its `--set`.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use serde_json::{Number, Value};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::error::{Error, Fault};
use crate::node::{KeyPath, Node, Step};
use crate::{Loaded, keys, resolve};

/// Reads a UTF-8 file without its byte order mark.
pub fn read_text(path: &Path, most_mb: u64) -> Result<String, String> {
    let (name, most_bytes) = (path.display(), most_mb << 20);
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(most_bytes + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {name}: {error}"))?;
    if bytes.len() as u64 > most_bytes {
        return Err(format!("{name} is larger than the limit of {most_mb} MB"));
    }
    match str::from_utf8(&bytes) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').into()),
        Err(_) => Err(format!("{name} is not UTF-8 text: save it as UTF-8")),
    }
}

pub struct Document<'a> {
    text: String,
    name: &'a str,
    pub root: Value,
    /// The keys that were set from outside the text, each with how an error names its source.
    pub overridden: Vec<(KeyPath, String)>,
}

impl<'a> Document<'a> {
    pub fn parse(text: &str, name: &'a str) -> Result<Self, Error> {
        // A prompt of several lines must not depend on how the file was saved.
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let mut document = Self { text, name, root: Value::Null, overridden: Vec::new() };
        let table =
            DeTable::parse(&document.text).map_err(|error| document.syntax_error(&error))?;
        let root = to_json(&DeValue::Table(table.into_inner()), &KeyPath::default());
        document.root = root.map_err(|fault| document.explain(&fault))?;
        Ok(document)
    }

    pub fn resolve(mut self, base_dir: &Path, drawn_seed: u64) -> Result<Loaded, Error> {
        if self.root.get("seed").is_none() {
            self.root["seed"] = drawn_seed.into();
        }
        let root = Node::root(&self.root);
        let resolved = keys::PROFILE.check(&root).and_then(|()| resolve::plan(&root, base_dir));
        let (plan, context) = resolved.map_err(|fault| self.explain(&fault))?;
        for (path, text) in context.rewrites {
            *value_at(&mut self.root, &path) = text.into();
        }
        let resolved_toml = toml::to_string(&self.root)
            .map_err(|error| Error::new(format!("cannot write the resolved profile: {error}")))?;
        Ok(Loaded { plan, inline_secrets: context.inline_secrets, resolved_toml })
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
        Error::in_text(self.name, &self.text, span, &Fault::new(KeyPath::default(), message))
    }

    fn explain(&self, fault: &Fault) -> Error {
        let located = self.locate(fault);
        // Where the path leaves the text, an override made the table that it goes on into.
        let depth_in_text = located.as_ref().map_or(0, |(depth, _)| *depth);
        let made = fault.path.0.get(..=depth_in_text);
        let latest = || self.overridden.iter().rev();
        let to_blame = (latest().find(|(path, _)| fault.path.is_within(path))).or_else(|| {
            latest().find(|(path, _)| made.is_some_and(|made| path.0.starts_with(made)))
        });
        match (to_blame, located) {
            (Some((_, source)), _) => Error::new(format!("{source}: {}", fault.message)),
            (None, Some((_, span))) => Error::in_text(self.name, &self.text, span, fault),
            (None, None) if self.name.is_empty() => Error::new(&fault.message),
            (None, None) => Error::new(format!("{}: {}", self.name, fault.message)),
        }
    }

    /// How many steps of the fault's path are in the text, and where the last of them is.
    fn locate(&self, fault: &Fault) -> Option<(usize, Range<usize>)> {
        let root = DeValue::Table(DeTable::parse(&self.text).ok()?.into_inner());
        let (mut value, mut located) = (&root, None);
        for (depth, step) in fault.path.0.iter().enumerate() {
            let (key, child): (Option<&Spanned<_>>, _) = match step {
                Step::Key(key) => {
                    value.as_table().and_then(|table| table.get_key_value(key.as_str())).unzip()
                }
                Step::Index(index) => (None, value.get(*index)),
            };
            let Some(child) = child else { break };
            value = child.get_ref();
            let key = key.filter(|_| fault.unknown_key);
            located = Some((depth + 1, key.map_or(child.span(), Spanned::span)));
        }
        located
    }
}

/// Missing tables on the way are made.
pub fn value_at<'a>(root: &'a mut Value, path: &KeyPath) -> &'a mut Value {
    path.0.iter().fold(root, |value, step| match step {
        Step::Key(key) => &mut value[key],
        Step::Index(index) => &mut value[index],
    })
}

/// Keys keep the order that they were written in, which matters to a JSON schema in a body.
pub fn to_json(value: &DeValue, path: &KeyPath) -> Result<Value, Fault> {
    let number = |number: Option<Number>, message| {
        number.map(Value::Number).ok_or_else(|| Fault::new(path.clone(), message))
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
            .map(|(index, item)| to_json(item.get_ref(), &path.join(Step::Index(index))))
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

//! A value in a profile that knows its place, so that any complaint about it can point there.

use std::fmt;

use serde_json::Value;

use crate::error::{Fault, closest};
use crate::sensitive::quotable;

pub type Result<T> = std::result::Result<T, Fault>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Key(String),
    Index(usize),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyPath(pub Vec<Step>);

impl KeyPath {
    pub fn join(&self, step: Step) -> Self {
        Self(self.0.iter().cloned().chain([step]).collect())
    }

    pub fn key(&self, key: &str) -> Self {
        self.join(Step::Key(key.into()))
    }

    pub fn is_within(&self, outer: &Self) -> bool {
        self.0.starts_with(&outer.0)
    }
}

impl fmt::Display for KeyPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.0.iter().map(|step| match step {
            Step::Key(key) if key.contains('.') => format!("{key:?}"),
            Step::Key(key) => key.clone(),
            Step::Index(index) => index.to_string(),
        });
        f.write_str(&shown.collect::<Vec<_>>().join("."))
    }
}

/// Values are read after their kind has been checked, so the plain accessors cannot fail.
#[derive(Clone, Debug)]
pub struct Node<'a> {
    pub value: &'a Value,
    pub path: KeyPath,
}

impl<'a> Node<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self { value, path: KeyPath::default() }
    }

    /// The key that holds this value, or the list that it is in.
    pub fn key(&self) -> &str {
        let key = self.path.0.iter().rev().find_map(|step| match step {
            Step::Key(key) => Some(key.as_str()),
            Step::Index(_) => None,
        });
        key.unwrap_or_default()
    }

    pub fn fault(&self, message: impl Into<String>) -> Fault {
        Fault::new(self.path.clone(), message)
    }

    /// A fault whose message starts with the key.
    pub fn invalid(&self, complaint: impl fmt::Display) -> Fault {
        self.fault(format!("`{}` {complaint}", quotable(self.key())))
    }

    pub fn ensure(&self, holds: bool, complaint: impl fmt::Display) -> Result<()> {
        if holds { Ok(()) } else { Err(self.invalid(complaint)) }
    }

    /// The value at `key`; where there is none, one that has no keys or items.
    pub fn at(&self, key: &str) -> Self {
        Self { value: &self.value[key], path: self.path.key(key) }
    }

    pub fn get(&self, key: &str) -> Option<Self> {
        self.value.get(key).map(|_| self.at(key))
    }

    pub fn has(&self, key: &str) -> bool {
        self.value.get(key).is_some()
    }

    pub fn read<T>(&self, key: &str, read: impl FnOnce(&Self) -> Result<T>) -> Result<Option<T>> {
        self.get(key).as_ref().map(read).transpose()
    }

    /// `what` finishes the sentence "`key` is missing: give ...".
    pub fn require(&self, key: &str, what: &str) -> Result<Self> {
        self.get(key).ok_or_else(|| self.at(key).invalid(format_args!("is missing: give {what}")))
    }

    /// Fails at the first of `keys` that is present.
    pub fn refuse(&self, keys: &[&str], complaint: &str) -> Result<()> {
        keys.iter()
            .find_map(|key| self.get(key))
            .map_or(Ok(()), |node| Err(node.invalid(complaint)))
    }

    /// Whichever of `keys` is present.
    pub fn one_of(&self, keys: &[&str]) -> Result<Option<Self>> {
        let mut present = keys.iter().filter_map(|key| self.get(key));
        match (present.next(), present.next()) {
            (Some(first), Some(second)) => {
                Err(second.invalid(format_args!("cannot go with `{}`: keep one", first.key())))
            }
            (first, _) => Ok(first),
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = Self> {
        self.value.as_object().into_iter().flat_map(|table| table.keys()).map(|key| self.at(key))
    }

    /// A list's items. A lone value is a list of one.
    pub fn items(&self) -> Vec<Self> {
        let item = |(index, value)| Self { value, path: self.path.join(Step::Index(index)) };
        match self.value {
            Value::Null => Vec::new(),
            Value::Array(values) => values.iter().enumerate().map(item).collect(),
            _ => vec![self.clone()],
        }
    }

    pub fn str(&self) -> &'a str {
        self.value.as_str().unwrap_or_default()
    }

    /// Text, or a whole number or boolean as text.
    pub fn to_text(&self) -> String {
        self.value.as_str().map_or_else(|| self.value.to_string(), str::to_owned)
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.value[key].as_bool()
    }

    pub fn text(&self) -> Result<String> {
        self.ensure(!self.str().trim().is_empty(), "is empty: give it a value, or remove it")?;
        Ok(self.str().into())
    }

    /// Text that labels results.
    pub fn name(&self) -> Result<String> {
        self.check_name(&self.text()?)
    }

    /// The key, where it labels results.
    pub fn key_as_name(&self) -> Result<String> {
        self.check_name(self.key())
    }

    fn check_name(&self, name: &str) -> Result<String> {
        if !(1..=200).contains(&name.chars().count()) || name.contains(char::is_control) {
            return Err(self.fault("a name has 1 to 200 characters, on one line"));
        }
        Ok(name.into())
    }

    pub fn not_among(&self, choices: &[&str]) -> Fault {
        let guess = closest(self.str(), choices.iter().copied());
        let guess = guess.map(|name| format!("; did you mean \"{name}\"?")).unwrap_or_default();
        self.invalid(format_args!("must be one of \"{}\"{guess}", choices.join("\", \"")))
    }

    /// The variant that this text names.
    pub fn choice<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(self.value).map_err(|error| self.invalid(error))
    }
}

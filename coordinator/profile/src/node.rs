//! A value in a profile with its path, so that an error about it can point to its line.

use std::fmt;

use serde_json::Value;

use crate::error::{KeyError, closest};
use crate::path::{KeyPath, Segment};
use crate::sensitive::redact_name;

pub type Result<T> = std::result::Result<T, KeyError>;

/// A key that is not set holds null. Values are read after the shape check, so the plain accessors
/// cannot fail.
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
        self.path.last_key()
    }

    pub fn error(&self, message: impl fmt::Display) -> KeyError {
        KeyError::new(self.path.clone(), message)
    }

    /// An error whose message starts with the key.
    pub fn invalid(&self, problem: impl fmt::Display) -> KeyError {
        self.error(format!("`{}` {problem}", redact_name(self.key())))
    }

    pub fn ensure(&self, holds: bool, problem: impl fmt::Display) -> Result<()> {
        if holds { Ok(()) } else { Err(self.invalid(problem)) }
    }

    /// The value under a name that is data, such as a body field. Declared keys are read through
    /// the fields of their table.
    pub fn child(&self, name: &str) -> Self {
        Self { value: &self.value[name], path: self.path.key(name) }
    }

    pub fn is_set(&self) -> bool {
        !self.value.is_null()
    }

    pub fn if_set(&self) -> Option<&Self> {
        self.is_set().then_some(self)
    }

    pub fn read<T>(&self, read: impl FnOnce(&Self) -> Result<T>) -> Result<Option<T>> {
        self.if_set().map(read).transpose()
    }

    /// `what` finishes the sentence "`key` is missing: give ...".
    pub fn require(&self, what: &str) -> Result<&Self> {
        self.if_set().ok_or_else(|| self.invalid(format_args!("is missing: give {what}")))
    }

    /// Fails if this key is set.
    pub fn refuse(&self, problem: &str) -> Result<()> {
        self.ensure(!self.is_set(), problem)
    }

    pub fn entries(&self) -> impl Iterator<Item = Self> {
        self.value.as_object().into_iter().flat_map(|table| table.keys()).map(|key| self.child(key))
    }

    /// A list's items. A lone value is a list of one.
    pub fn items(&self) -> Vec<Self> {
        let item = |(index, value)| Self { value, path: self.path.join(Segment::Index(index)) };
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

    pub fn flag(&self) -> Option<bool> {
        self.value.as_bool()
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
            return Err(self.error("a name has 1 to 200 characters, on one line"));
        }
        Ok(name.into())
    }

    pub fn not_among(&self, choices: &[&str]) -> KeyError {
        let guess = closest(self.str(), choices.iter().copied());
        let guess = guess.map(|name| format!("; did you mean \"{name}\"?")).unwrap_or_default();
        self.invalid(format_args!("must be one of \"{}\"{guess}", choices.join("\", \"")))
    }

    /// The variant that this text names.
    pub fn choice<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(self.value).map_err(|error| self.invalid(error))
    }
}

/// Fails at the first of `keys` that is set.
pub fn refuse_all(keys: &[&Node], problem: &str) -> Result<()> {
    keys.iter().try_for_each(|key| key.refuse(problem))
}

/// Whichever of `keys` is set. Two are an error.
pub fn one_of<'n, 'a>(keys: &[&'n Node<'a>]) -> Result<Option<&'n Node<'a>>> {
    let mut set = keys.iter().copied().filter(|key| key.is_set());
    match (set.next(), set.next()) {
        (Some(first), Some(second)) => {
            Err(second.invalid(format_args!("cannot go with `{}`: keep one", first.key())))
        }
        (first, _) => Ok(first),
    }
}

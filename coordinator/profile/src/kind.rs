//! The shapes that values have.

use serde_json::Value;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Text,
    /// Text, a whole number or a boolean.
    Scalar,
    Flag,
    Whole,
    Number,
    Time,
    Percent,
    Choice(&'static [&'static str]),
    Table(fn() -> Vec<Key>),
    /// Limits by percentile, such as `{ p95 = "1s" }`.
    Percentiles,
    /// A table with at most this many keys of the user's choosing.
    Map(&'static Kind, usize),
    /// At most this many items, or one on its own.
    List(&'static Kind, usize),
    Either(&'static [Kind]),
    Any,
}

#[derive(Clone, Copy, Debug)]
pub struct Key {
    pub name: &'static str,
    pub kind: Kind,
    pub help: &'static str,
}

impl Kind {
    /// Whether `value` has this outer shape.
    pub fn accepts(self, value: &Value) -> bool {
        match self {
            Self::Text | Self::Choice(_) => value.is_string(),
            Self::Scalar => value.is_string() || value.is_boolean() || value.is_i64(),
            Self::Flag => value.is_boolean(),
            Self::Whole | Self::Number => value.is_number(),
            // A bare number gets a better message when it is read.
            Self::Time | Self::Percent => value.is_string() || value.is_number(),
            Self::Table(_) | Self::Percentiles | Self::Map(..) => value.is_object(),
            Self::List(item, _) => value.is_array() || item.accepts(value),
            Self::Either(kinds) => kinds.iter().any(|kind| kind.accepts(value)),
            Self::Any => true,
        }
    }

    pub fn describe(self) -> String {
        match self {
            Self::Text | Self::Scalar => "text in quotes".into(),
            Self::Flag => "true or false, without quotes".into(),
            Self::Whole => "a whole number without quotes".into(),
            Self::Number => "a number without quotes".into(),
            Self::Time => "a time such as \"30s\"".into(),
            Self::Percent => "a percentage such as \"1%\"".into(),
            Self::Choice(choices) => format!("\"{}\"", choices.join("\" or \"")),
            Self::Table(keys) => {
                let names: Vec<_> = keys().iter().take(4).map(|key| key.name).collect();
                format!("one table, with keys such as {}", names.join(", "))
            }
            Self::Percentiles => "a limit at a percentile, such as { p95 = \"1.5s\" }".into(),
            Self::Map(..) | Self::Any => "a table, such as { name = \"value\" }".into(),
            Self::List(item, _) => format!("{}, or a list of them", item.describe()),
            Self::Either(kinds) => {
                kinds.iter().map(|kind| kind.describe()).collect::<Vec<_>>().join(", or ")
            }
        }
    }

    /// The kind of the value at `key`, if this kind can have one there.
    pub fn of_key(self, key: &str) -> Option<Self> {
        match self {
            Self::Table(keys) => keys().iter().find(|known| known.name == key).map(|key| key.kind),
            Self::Percentiles => Some(Self::Time),
            Self::Map(kind, _) => Some(*kind),
            Self::Either(kinds) => kinds.iter().find_map(|kind| kind.of_key(key)),
            Self::Any => Some(Self::Any),
            _ => None,
        }
    }

    /// The fixed keys of the table that this kind can be, or be a list of.
    pub fn keys(self) -> Vec<Key> {
        match self {
            Self::Table(keys) => keys(),
            Self::List(item, _) => item.keys(),
            Self::Either(kinds) => kinds.last().map_or_else(Vec::new, |kind| kind.keys()),
            _ => Vec::new(),
        }
    }
}

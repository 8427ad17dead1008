//! The shapes that values have, and the check of a profile against them.

use serde_json::Value;

use crate::error::{Fault, closest};
use crate::keys;
use crate::node::{Node, Result};
use crate::sensitive::quotable;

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
    Table(&'static [Key]),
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
    pub fn admits(self, value: &Value) -> bool {
        match self {
            Self::Text | Self::Choice(_) => value.is_string(),
            Self::Scalar => value.is_string() || value.is_boolean() || value.is_i64(),
            Self::Flag => value.is_boolean(),
            Self::Whole | Self::Number => value.is_number(),
            // A bare number gets a better message when it is read.
            Self::Time | Self::Percent => value.is_string() || value.is_number(),
            Self::Table(_) | Self::Percentiles | Self::Map(..) => value.is_object(),
            Self::List(item, _) => value.is_array() || item.admits(value),
            Self::Either(kinds) => kinds.iter().any(|kind| kind.admits(value)),
            Self::Any => true,
        }
    }

    fn describe(self) -> String {
        match self {
            Self::Text | Self::Scalar => "text in quotes".into(),
            Self::Flag => "true or false, without quotes".into(),
            Self::Whole => "a whole number without quotes".into(),
            Self::Number => "a number without quotes".into(),
            Self::Time => "a time such as \"30s\"".into(),
            Self::Percent => "a percentage such as \"1%\"".into(),
            Self::Choice(choices) => format!("\"{}\"", choices.join("\" or \"")),
            Self::Table(keys) => {
                let names: Vec<_> = keys.iter().take(4).map(|key| key.name).collect();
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
            Self::Table(keys) => keys.iter().find(|known| known.name == key).map(|key| key.kind),
            Self::Percentiles => Some(Self::Time),
            Self::Map(kind, _) => Some(*kind),
            Self::Either(kinds) => kinds.iter().find_map(|kind| kind.of_key(key)),
            Self::Any => Some(Self::Any),
            _ => None,
        }
    }

    /// The fixed keys of the table that this kind can be, or be a list of.
    pub fn keys(self) -> &'static [Key] {
        match self {
            Self::Table(keys) => keys,
            Self::List(item, _) => item.keys(),
            Self::Either(kinds) => kinds.last().map_or(&[], |kind| kind.keys()),
            _ => &[],
        }
    }

    pub fn check(self, node: &Node) -> Result<()> {
        let mismatch = || node.invalid(format_args!("must be {}", self.describe()));
        if !self.admits(node.value) {
            return Err(mismatch());
        }
        let at_most = |most: usize, count: usize| {
            node.ensure(count <= most, format_args!("has {count} entries; the limit is {most}"))
        };
        match self {
            Self::Choice(choices) if !choices.contains(&node.str()) => Err(node.not_among(choices)),
            Self::Table(_) => {
                let known = |entry| match self.of_key(Node::key(&entry)) {
                    Some(kind) => Ok((kind, entry)),
                    None => {
                        let message = self.explain_unknown(entry.key());
                        Err(Fault { unknown_key: true, ..entry.fault(message) })
                    }
                };
                let entries = node.entries().map(known).collect::<Result<Vec<_>>>()?;
                entries.iter().try_for_each(|(kind, entry)| kind.check(entry))
            }
            Self::Map(kind, most) => {
                at_most(most, node.entries().count())?;
                node.entries().try_for_each(|entry| kind.check(&entry))
            }
            Self::List(kind, most) => {
                at_most(most, node.value.as_array().map_or(1, Vec::len))?;
                node.items().iter().try_for_each(|item| kind.check(item))
            }
            Self::Either(kinds) => {
                match kinds.iter().find(|kind| kind.admits(node.value)).ok_or_else(mismatch)? {
                    Self::Choice(choices) if !choices.contains(&node.str()) => Err(mismatch()),
                    kind => kind.check(node),
                }
            }
            _ => Ok(()),
        }
    }

    pub fn explain_unknown(self, key: &str) -> String {
        let names: Vec<_> = self.keys().iter().map(|key| key.name).collect();
        let synonym = keys::SYNONYMS
            .iter()
            .find(|(name, others)| others.contains(&key) && names.contains(name))
            .map(|(name, _)| *name);
        let home = keys::PROFILE.keys().iter().find_map(|section| {
            if section.name == key {
                return Some("at the top, before any table".into());
            }
            let holds_it = section.kind.keys().iter().any(|known| known.name == key);
            holds_it.then(|| format!("under `{}`", section.name))
        });
        let advice = match (synonym, home, closest(key, names.iter().copied())) {
            (Some(name), ..) => format!("did you mean `{name}`?"),
            _ if keys::SAMPLING.contains(&key) && names.contains(&"body") => {
                format!("write body = {{ {key} = ... }}")
            }
            (_, Some(home), Some(name)) => format!("did you mean `{name}`? `{key}` goes {home}"),
            (_, Some(home), None) => format!("it goes {home}"),
            (_, None, Some(name)) => format!("did you mean `{name}`?"),
            _ if names.is_empty() => format!("what holds it must be {}", self.describe()),
            _ => format!("the keys here are {}", names.join(", ")),
        };
        format!("unknown key `{}`: {advice}", quotable(key))
    }
}

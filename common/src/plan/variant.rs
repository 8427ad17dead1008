//! A plan's coordinates in a grid.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::VariantId;

/// Outside a grid it has no settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Variant {
    pub id: VariantId,
    /// One for each of the grid's dimensions, in the same order in every variant.
    pub settings: Vec<Setting>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Setting {
    pub key: String,
    /// As it is shown. A value that may hold a secret has only its number.
    pub value: String,
    /// The length of prompts or replies, where that is what it sets.
    pub tokens: Option<u32>,
}

impl Variant {
    /// Whether it differs from `other` in nothing but longer prompts or replies. The order of any
    /// other values says nothing of their weight.
    pub fn is_heavier_than(&self, other: &Self) -> bool {
        let is_no_lighter = |(own, other): (&Setting, &Setting)| {
            own == other || own.tokens.zip(other.tokens).is_some_and(|(own, other)| own > other)
        };
        self.id != other.id && self.settings.iter().zip(&other.settings).all(is_no_lighter)
    }
}

/// In an order of its own, so that two runs name a variant alike whatever the order of their flags.
impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut settings = Vec::from_iter(&self.settings);
        settings.sort_by_key(|it| (it.tokens.is_some(), &it.key));
        for (place, Setting { key, value, .. }) in settings.into_iter().enumerate() {
            write!(f, "{}{key}={value}", if place == 0 { "" } else { ", " })?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variant(id: u32, tokens: u32, effort: &str) -> Variant {
        let length =
            Setting { key: "input_tokens".into(), value: tokens.to_string(), tokens: Some(tokens) };
        let effort = Setting { key: "effort".into(), value: effort.into(), tokens: None };
        Variant { id: VariantId(id), settings: vec![length, effort] }
    }

    #[test]
    fn only_a_greater_length_makes_a_variant_heavier() {
        let base = variant(0, 1024, "1");
        let others =
            [(1, 8192, "1"), (2, 512, "1"), (3, 1024, "2"), (4, 8192, "2"), (0, 1024, "1")];
        let heavier = others.map(|(id, n, effort)| variant(id, n, effort).is_heavier_than(&base));
        assert_eq!(heavier, [true, false, false, false, false]);
        assert_eq!(base.to_string(), "effort=1, input_tokens=1024");
    }
}

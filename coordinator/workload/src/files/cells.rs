//! Column names and numbers, however they are spelt.

use std::borrow::Cow;

use crate::error::quoted;
use common::plan::MAX_TOKENS;

/// Case, spaces and punctuation aside.
pub fn same_name(one: &str, other: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase)
    }
    letters(one).eq(letters(other))
}

/// The column with the earliest of `names`.
pub fn find_column(header: &[String], names: &[&str]) -> Option<usize> {
    names.iter().find_map(|name| {
        let exact = header.iter().position(|column| column == name);
        exact.or_else(|| header.iter().position(|column| same_name(column, name)))
    })
}

/// How one file writes its numbers.
#[derive(Clone, Copy)]
pub struct Notation {
    /// The mark that is taken as decimal where it could also group thousands.
    decimal_mark: char,
}

impl Notation {
    pub const POINT: Self = Self { decimal_mark: '.' };
    pub const COMMA: Self = Self { decimal_mark: ',' };

    /// `None` if the text is no number, and an error if it could be two.
    pub fn number(&mut self, text: &str) -> Result<Option<f64>, String> {
        if text.len() <= 18
            && let Ok(whole) = text.parse::<i64>()
        {
            return Ok(Some(whole as f64));
        }
        let spacers = [' ', '\'', '\u{2019}', '\u{a0}', '\u{202f}', '_'];
        let digits: Cow<str> =
            if text.contains(spacers) { text.replace(spacers, "").into() } else { text.into() };
        let Some(at) = digits.rfind(['.', ',']) else { return Ok(finite(&digits)) };
        let (whole, mark, tail) = (&digits[..at], digits.as_bytes()[at] as char, &digits[at + 1..]);
        if whole.contains(mark) {
            let grouped = digits.split(mark).skip(1).all(|group| group.len() == 3);
            return Ok(finite(&digits.replace(mark, "")).filter(|_| grouped));
        }
        let value = match mark == '.' && !whole.contains(',') {
            true => finite(&digits),
            false => finite(&format!("{}.{tail}", whole.replace(['.', ','], ""))),
        };
        let could_group =
            tail.len() == 3 && (1..=3).contains(&whole.len()) && !whole.starts_with('0');
        if value.is_some() && could_group && mark != self.decimal_mark {
            return Err(format!(
                "{} could be a fraction or thousands; write it with no thousands mark",
                quoted(text)
            ));
        }
        if value.is_some() {
            self.decimal_mark = mark;
        }
        Ok(value)
    }

    /// A whole number of tokens; `None` for an empty cell.
    pub fn tokens(mut self, text: &str) -> Result<Option<u32>, String> {
        if text.is_empty() {
            return Ok(None);
        }
        // A count has no fraction, so only a tail of zeros leaves it in doubt.
        if let Some((whole, "000")) = text.split_once(['.', ','])
            && whole.parse().is_ok_and(|whole: u32| (1..1000).contains(&whole))
            && (text.contains('.') || self.decimal_mark == ',')
        {
            return Err(format!(
                "{} could be {whole} or {whole}000; write one of those",
                quoted(text)
            ));
        }
        let value = self.number(text).unwrap_or_else(|_| finite(&text.replace(['.', ','], "")));
        match value {
            Some(count) if count > MAX_TOKENS as f64 => {
                Err(format!("{} is over the limit of {MAX_TOKENS} tokens", quoted(text)))
            }
            Some(count) if count >= 0.0 && count.fract() == 0.0 => Ok(Some(count as u32)),
            _ => Err(format!("{} is not a whole number of tokens", quoted(text))),
        }
    }
}

fn finite(text: &str) -> Option<f64> {
    text.parse().ok().filter(|value: &f64| value.is_finite())
}

//! Matches column names and parses numbers, in any of their usual spellings.

use std::borrow::Cow;

use crate::error::quoted;
use common::plan::MAX_TOKENS;

/// Each variant holds the cell's text.
#[derive(Debug, thiserror::Error)]
pub enum NumberError {
    #[error("{} could be a fraction or thousands; write it with no thousands mark", quoted(.0))]
    AmbiguousMark(String),
    #[error("{} could be {whole} or {whole}000; write one of those", quoted(.text))]
    AmbiguousCount { text: String, whole: String },
    #[error("{} is over the limit of {limit} tokens", quoted(.0), limit = MAX_TOKENS)]
    TooManyTokens(String),
    #[error("{} is not a whole number of tokens", quoted(.0))]
    NotWhole(String),
}

/// Ignores case, spaces and punctuation.
pub fn same_name(one: &str, other: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase)
    }
    letters(one).eq(letters(other))
}

/// Tries `names` in order, and returns the first column that matches.
pub fn find_column(header: &[String], names: &[&str]) -> Option<usize> {
    names.iter().find_map(|name| {
        let exact = header.iter().position(|column| column == name);
        exact.or_else(|| header.iter().position(|column| same_name(column, name)))
    })
}

/// As [`find_column`], but a name may also be the end of a path, as `prompt_tokens` is of
/// `usage.prompt_tokens`. The shortest such path wins.
pub fn find_nested(paths: &[String], names: &[&str]) -> Option<usize> {
    names.iter().find_map(|name| {
        let ends_in_name = |&at: &usize| {
            paths[at].match_indices('.').any(|(dot, _)| same_name(&paths[at][dot..], name))
        };
        let nested = || (0..paths.len()).filter(ends_in_name).min_by_key(|&at| paths[at].len());
        find_column(paths, &[name]).or_else(nested)
    })
}

/// How one file writes its numbers.
#[derive(Clone, Copy)]
pub struct NumberFormat {
    /// The mark that is taken as decimal where it could also group thousands.
    decimal_mark: char,
}

impl NumberFormat {
    pub const POINT: Self = Self { decimal_mark: '.' };
    pub const COMMA: Self = Self { decimal_mark: ',' };

    /// `None` if the text is not a number, and an error if it is ambiguous.
    pub fn number(&mut self, text: &str) -> Result<Option<f64>, NumberError> {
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
            return Err(NumberError::AmbiguousMark(text.into()));
        }
        if value.is_some() {
            self.decimal_mark = mark;
        }
        Ok(value)
    }

    /// A whole number of tokens; `None` for an empty cell.
    pub fn tokens(mut self, text: &str) -> Result<Option<u32>, NumberError> {
        if text.is_empty() {
            return Ok(None);
        }
        // A count has no fraction, so `1.234` means 1234. Only `1.000` can be read both ways.
        if let Some((whole, "000")) = text.split_once(['.', ','])
            && whole.parse().is_ok_and(|whole: u32| (1..1000).contains(&whole))
            && (text.contains('.') || self.decimal_mark == ',')
        {
            return Err(NumberError::AmbiguousCount { text: text.into(), whole: whole.into() });
        }
        let value = self.number(text).unwrap_or_else(|_| finite(&text.replace(['.', ','], "")));
        match value {
            Some(count) if count > MAX_TOKENS as f64 => {
                Err(NumberError::TooManyTokens(text.into()))
            }
            Some(count) if count >= 0.0 && count.fract() == 0.0 => Ok(Some(count as u32)),
            _ => Err(NumberError::NotWhole(text.into())),
        }
    }
}

fn finite(text: &str) -> Option<f64> {
    text.parse().ok().filter(|value: &f64| value.is_finite())
}

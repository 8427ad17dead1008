//! Numbers in words, and text from users and servers made safe to show.

use common::Money;
pub use common::{grouped as count, plain};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Stands for a figure that is absent.
pub const ABSENT: &str = "-";

/// The longest start of `text` that fits in `columns`, and the rest.
fn split_at_width(text: &str, columns: usize) -> (&str, &str) {
    let mut used = 0;
    let too_wide = text.char_indices().find(|&(_, c)| {
        // An emoji selector has no width of its own, but widens the character before it.
        used += if c == '\u{fe0f}' { 1 } else { c.width().unwrap_or(0) };
        used > columns
    });
    text.split_at(too_wide.map_or(text.len(), |(at, _)| at))
}

/// Cuts the middle, since names often differ only at their ends.
pub fn shorten(text: &str, columns: usize) -> String {
    if text.width() <= columns {
        return text.into();
    }
    let (head, _) = split_at_width(text, columns / 2);
    let reversed: String = text.chars().rev().collect();
    let (tail, _) = split_at_width(&reversed, columns.saturating_sub(columns / 2 + 1));
    format!("{head}…{}", &text[text.len() - tail.len()..])
}

pub fn wrap(text: &str, columns: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    let words: Vec<_> = text.split_ascii_whitespace().collect();
    // A number stays with its unit.
    let is_unit = |word: &str| {
        let word = word.trim_end_matches([',', '.', ';', ':', ')']);
        matches!(word, "ms" | "s" | "min" | "h" | "users" | "tokens") || word.ends_with("/s")
    };
    let is_number = |word: &str| word.ends_with(|it: char| it.is_ascii_digit());
    for together in
        words.chunk_by(|word, next| is_number(word) && is_unit(next)).map(|words| words.join(" "))
    {
        let mut word = together.as_str();
        match lines.last_mut() {
            Some(line) if line.width() + 1 + word.width() <= columns => line.extend([" ", word]),
            _ => {
                while !word.is_empty() {
                    let (head, rest) = split_at_width(word, columns);
                    lines.push(head.into());
                    word = rest;
                }
            }
        }
    }
    lines
}

/// As in "1 request" or "1,200 requests".
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// About three significant digits.
pub fn number(value: f64) -> String {
    match value {
        0.0 => "0".into(),
        ..0.1 => format!("{value:.3}"),
        ..9.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        _ => count(value.round() as u64),
    }
}

pub fn millis(ms: f64) -> String {
    match ms {
        ..0.1 => format!("{ms:.2} ms"),
        ..999.5 => format!("{} ms", number(ms)),
        _ => format!("{} s", number(ms / 1e3)),
    }
}

/// Shows 0% and 100% only when they are exact.
pub fn percent(fraction: f64) -> String {
    let tenths = (fraction * 1e3).round();
    match tenths {
        0.0 if fraction > 0.0 => "<0.1%".into(),
        1000.0 if fraction < 1.0 => ">99.9%".into(),
        _ => format!("{}%", tenths / 10.0),
    }
}

/// As in "5 of 20 requests (25%)".
pub fn part_of(part: u64, whole: u64, noun: &str) -> String {
    let share = percent(common::ratio(part, whole).unwrap_or(0.0));
    format!("{} of {} ({share})", count(part), counted(whole, noun))
}

pub fn usd(amount: f64) -> String {
    Money::from_usd(amount).to_string()
}

/// An RFC 3339 time in UTC, as people write it.
pub fn date(time: &str) -> String {
    time.replace('T', " ").replace('Z', " UTC")
}

/// As in "44.1 to 45.3 ms": a unit that both ends share is written once.
pub fn range(low: &str, high: &str) -> String {
    match (low.split_once(' '), high.split_once(' ')) {
        _ if low == high => low.into(),
        (Some((low, unit)), Some((_, same))) if unit == same => format!("{low} to {high}"),
        _ => format!("{low} to {high}"),
    }
}

pub fn or_absent<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| ABSENT.into(), show)
}

/// Starts a sentence with the label of what it is about, if there is one.
pub fn about(label: &str, sentence: &str) -> String {
    if label.is_empty() { sentence.into() } else { format!("{label}: {sentence}") }
}

/// The first few, and how many more there are.
pub fn some_of(names: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 5;
    let shown: Vec<_> = names.iter().take(SHOWN).map(AsRef::as_ref).collect();
    match names.len().saturating_sub(SHOWN) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

//! Recognises an event that repeats the last plain text event, so that it needs no JSON parse.
//!
//! The last event was valid JSON. One that has the same bytes, except that some strings are other
//! valid strings and some integers other valid integers, has the same structure and the same
//! other values. So it cannot hide an error, a finish reason or a usage figure. Only the text, a
//! running token count and the values of fields that no API reads may differ.

use std::num::NonZeroU64;
use std::ops::Range;

use super::transcript::{PlainEvent, TextKind};
use crate::api::Dialect;

/// Fields that change from event to event and are never read.
const UNREAD_FIELDS: [&str; 9] = [
    "created",
    "created_at",
    "createTime",
    "sequence_number",
    "obfuscation",
    "p",
    "id",
    "totalTokenCount",
    "tokenCount",
];
/// Longer events are rare and not worth a copy for each open stream.
const MAX_BYTES: usize = 2048;
/// Integers this short are exact as floats too, which is how a full parse reads counts.
const MAX_DIGITS: usize = 15;

#[derive(Clone, Copy)]
enum Hole {
    Text,
    VisibleTokens,
    UnreadString,
    UnreadInteger,
}

#[derive(Default)]
pub struct Pattern {
    kind: Option<TextKind>,
    event: Vec<u8>,
    /// In order. A string's range includes its quotes.
    holes: Vec<(Range<usize>, Hole)>,
}

pub struct Repeat<'a> {
    pub kind: TextKind,
    /// A JSON string that is not empty, with its quotes.
    pub text: &'a [u8],
    pub visible_tokens: Option<u64>,
}

impl Pattern {
    pub fn forget(&mut self) {
        self.kind = None;
    }

    /// `plain` must come from a full parse of `event`.
    pub fn learn(&mut self, event: &str, plain: PlainEvent, dialect: &dyn Dialect) {
        self.forget();
        let event = event.as_bytes();
        let Some(text) = plain.text.within(event).filter(|_| event.len() <= MAX_BYTES) else {
            return;
        };
        self.holes.clear();
        self.holes.push((text, Hole::Text));
        if let Some(count) = plain.visible_tokens.and_then(|count| count.within(event))
            && integer_length(&event[count.clone()]) == Some(count.len())
        {
            self.holes.push((count, Hole::VisibleTokens));
        }
        for colon in memchr::memchr_iter(b':', event) {
            let is_named = |name: &&str| ends_with_key(&event[..colon], name);
            if UNREAD_FIELDS
                .into_iter()
                .find(is_named)
                .is_some_and(|name| !dialect.reads_field(name))
            {
                let value = event[colon + 1..].trim_ascii_start();
                let start = event.len() - value.len();
                let string = string_length(value).map(|length| (length, Hole::UnreadString));
                let hole = string.or_else(|| Some((integer_length(value)?, Hole::UnreadInteger)));
                self.holes.extend(hole.map(|(length, hole)| (start..start + length, hole)));
            }
        }
        self.holes.sort_unstable_by_key(|(range, _)| range.start);
        event.clone_into(&mut self.event);
        self.kind = Some(plain.kind);
    }

    pub fn matches<'a>(&self, mut rest: &'a [u8]) -> Option<Repeat<'a>> {
        let mut repeat = Repeat { kind: self.kind?, text: &[], visible_tokens: None };
        let mut matched_until = 0;
        for (range, hole) in &self.holes {
            rest = rest.strip_prefix(self.event.get(matched_until..range.start)?)?;
            matched_until = range.end;
            let length = match hole {
                Hole::Text | Hole::UnreadString => string_length(rest)?,
                Hole::VisibleTokens | Hole::UnreadInteger => integer_length(rest)?,
            };
            let value;
            (value, rest) = rest.split_at(length);
            match hole {
                Hole::Text => repeat.text = value,
                Hole::VisibleTokens => {
                    // A usage of zeros has a meaning of its own.
                    let count: NonZeroU64 = str::from_utf8(value).ok()?.parse().ok()?;
                    repeat.visible_tokens = Some(count.get());
                }
                Hole::UnreadString | Hole::UnreadInteger => {}
            }
        }
        (rest == &self.event[matched_until..] && repeat.text != br#""""#).then_some(repeat)
    }
}

/// A quote right after a letter is not escaped, so in valid JSON this is never inside a string.
fn ends_with_key(json: &[u8], name: &str) -> bool {
    let before_name = json.strip_suffix(b"\"").and_then(|json| json.strip_suffix(name.as_bytes()));
    before_name.is_some_and(|json| json.ends_with(b"\""))
}

/// The length of the valid JSON string that `json` starts with.
fn string_length(json: &[u8]) -> Option<usize> {
    let mut rest = json.strip_prefix(b"\"")?;
    loop {
        rest = match rest {
            [b'"', rest @ ..] => return Some(json.len() - rest.len()),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', rest @ ..] => rest,
            [b'\\', b'u', rest @ ..] if rest.get(..4)?.iter().all(u8::is_ascii_hexdigit) => rest,
            [] | [b'\\' | ..0x20, ..] => return None,
            [_, rest @ ..] => rest,
        };
    }
}

/// The length of the valid, unsigned JSON integer that `json` starts with.
fn integer_length(json: &[u8]) -> Option<usize> {
    let length = json.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (length == 1 || (2..=MAX_DIGITS).contains(&length) && json[0] != b'0').then_some(length)
}

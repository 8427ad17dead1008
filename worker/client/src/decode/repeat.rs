//! Recognises an event that repeats the last plain text event, so that it needs no parsing.
//!
//! The last event was valid JSON. One that has the same bytes, except that some strings are other
//! valid strings and some integers other valid integers, has the same structure and the same
//! other values. So it cannot hide an error, a finish reason or a usage figure. Only the text, a
//! running token count and the values of fields that no API reads may differ.

use std::num::NonZeroU64;
use std::ops::Range;

use crate::api::Dialect;
use crate::transcript::{PlainEvent, Repeat, TextKind};

/// Fields that change from event to event, and are never read from one that can be repeated.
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

/// A value that may differ between an event and its repeats.
#[derive(Clone, Copy)]
enum Variable {
    Text,
    VisibleTokens,
    UnreadString,
    UnreadInteger,
}

#[derive(Default)]
pub struct Pattern {
    kind: Option<TextKind>,
    /// The event's SSE prefix, if it has one, and then its JSON.
    bytes: Vec<u8>,
    prefix_length: usize,
    /// In order, by position in the JSON. A string's range includes its quotes.
    variables: Vec<(Range<usize>, Variable)>,
}

impl Pattern {
    pub fn forget(&mut self) {
        self.kind = None;
    }

    /// `plain` must come from a full parse of `event`.
    pub fn learn(
        &mut self,
        prefix: Option<&[u8]>,
        event: &str,
        plain: PlainEvent,
        dialect: &dyn Dialect,
    ) {
        self.forget();
        let event = event.as_bytes();
        let Some(text) = plain.text.within(event).filter(|_| event.len() <= MAX_BYTES) else {
            return;
        };
        self.variables.clear();
        self.variables.push((text, Variable::Text));
        if let Some(count) = plain.visible_tokens.and_then(|count| count.within(event))
            && integer_length(&event[count.clone()]) == Some(count.len())
        {
            self.variables.push((count, Variable::VisibleTokens));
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
                let string = string_length(value).map(|length| (length, Variable::UnreadString));
                let variable =
                    string.or_else(|| Some((integer_length(value)?, Variable::UnreadInteger)));
                self.variables
                    .extend(variable.map(|(length, variable)| (start..start + length, variable)));
            }
        }
        self.variables.sort_unstable_by_key(|(range, _)| range.start);
        let prefix = prefix.filter(|prefix| prefix.len() <= MAX_BYTES).unwrap_or_default();
        (self.bytes, self.prefix_length) = ([prefix, event].concat(), prefix.len());
        self.kind = Some(plain.kind);
    }

    /// Matches an event's data.
    pub fn match_data<'a>(&self, data: &'a [u8]) -> Option<Repeat<'a>> {
        self.match_json(data).filter(|(_, rest)| rest.is_empty()).map(|(repeat, _)| repeat)
    }

    /// Matches a whole server-sent event at the start of `bytes`, and gives what follows it.
    pub fn match_sse<'a>(&self, bytes: &'a [u8]) -> Option<(Repeat<'a>, &'a [u8])> {
        let prefix = Some(&self.bytes[..self.prefix_length]).filter(|prefix| !prefix.is_empty())?;
        let (repeat, rest) = self.match_json(bytes.strip_prefix(prefix)?)?;
        Some((repeat, rest.strip_prefix(b"\n\n").or_else(|| rest.strip_prefix(b"\r\n\r\n"))?))
    }

    fn match_json<'a>(&self, mut rest: &'a [u8]) -> Option<(Repeat<'a>, &'a [u8])> {
        let json = &self.bytes[self.prefix_length..];
        let mut repeat = Repeat { kind: self.kind?, text: &[], visible_tokens: None };
        let mut matched_until = 0;
        for (range, variable) in &self.variables {
            rest = rest.strip_prefix(json.get(matched_until..range.start)?)?;
            matched_until = range.end;
            let length = match variable {
                Variable::Text | Variable::UnreadString => string_length(rest)?,
                Variable::VisibleTokens | Variable::UnreadInteger => integer_length(rest)?,
            };
            let value;
            (value, rest) = rest.split_at(length);
            match variable {
                Variable::Text => repeat.text = value,
                Variable::VisibleTokens => {
                    // A count of zero means "no count yet", which only the full parse handles.
                    let count: NonZeroU64 = str::from_utf8(value).ok()?.parse().ok()?;
                    repeat.visible_tokens = Some(count.get());
                }
                Variable::UnreadString | Variable::UnreadInteger => {}
            }
        }
        let rest = rest.strip_prefix(&json[matched_until..])?;
        (repeat.text != br#""""#).then_some((repeat, rest))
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

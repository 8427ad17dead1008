//! Recognises an event that repeats the last plain text event, so that it needs no parsing.
//!
//! The last event was valid JSON. One that has the same bytes, except that some strings are other
//! valid strings and some integers other valid integers, has the same structure and the same
//! other values. So it cannot hide an error, a finish reason or a usage figure. Only the text, a
//! running token count and the values of fields that no API reads may differ.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::rc::Rc;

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

const MAX_SHARED: usize = 16;

thread_local! {
    /// The latest patterns. Streams from one server have equal ones, and a single copy stays in
    /// the CPU's cache, where one for each stream would miss it on every token.
    static SHARED: RefCell<VecDeque<Rc<Pattern>>> = RefCell::default();
}

/// A value that may differ between an event and its repeats.
#[derive(Clone, Copy, PartialEq)]
enum Variable {
    Text,
    VisibleTokens,
    UnreadString,
    UnreadInteger,
}

#[derive(PartialEq)]
pub struct Pattern {
    kind: TextKind,
    /// What comes before the JSON in a server-sent event. It may be unknown, and then is empty.
    prefix: Vec<u8>,
    /// The JSON without its variables. A string's quotes are part of the variable.
    fixed: Vec<u8>,
    /// Each with the number of fixed bytes since the one before.
    variables: Vec<(usize, Variable)>,
}

impl Pattern {
    /// `plain` must come from a full parse of `event`.
    pub fn of(
        prefix: Option<&[u8]>,
        event: &str,
        plain: PlainEvent,
        dialect: &dyn Dialect,
    ) -> Option<Rc<Self>> {
        let event = event.as_bytes();
        let text = plain.text.within(event).filter(|_| event.len() <= MAX_BYTES)?;
        let mut ranges = vec![(text, Variable::Text)];
        if let Some(count) = plain.visible_tokens.and_then(|count| count.within(event))
            && integer_length(&event[count.clone()]) == Some(count.len())
        {
            ranges.push((count, Variable::VisibleTokens));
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
                ranges.extend(variable.map(|(length, variable)| (start..start + length, variable)));
            }
        }
        ranges.sort_unstable_by_key(|(range, _)| range.start);

        let (mut fixed, mut variables, mut copied) =
            (Vec::with_capacity(event.len()), Vec::new(), 0);
        for (range, variable) in ranges {
            fixed.extend_from_slice(event.get(copied..range.start)?);
            variables.push((range.start - copied, variable));
            copied = range.end;
        }
        fixed.extend_from_slice(&event[copied..]);
        let prefix = prefix.filter(|prefix| prefix.len() <= MAX_BYTES).unwrap_or_default().into();
        Some(Self { kind: plain.kind, prefix, fixed, variables }.shared())
    }

    fn shared(self) -> Rc<Self> {
        SHARED.with_borrow_mut(|shared| {
            if let Some(equal) = shared.iter().find(|known| ***known == self) {
                return equal.clone();
            }
            shared.truncate(MAX_SHARED - 1);
            shared.push_front(Rc::new(self));
            shared[0].clone()
        })
    }

    /// Matches an event's data.
    pub fn match_data<'a>(&self, data: &'a [u8]) -> Option<Repeat<'a>> {
        self.match_json(data).filter(|(_, rest)| rest.is_empty()).map(|(repeat, _)| repeat)
    }

    /// Matches a whole server-sent event at the start of `bytes`, and gives what follows it.
    pub fn match_sse<'a>(&self, bytes: &'a [u8]) -> Option<(Repeat<'a>, &'a [u8])> {
        let prefix = Some(&self.prefix[..]).filter(|prefix| !prefix.is_empty())?;
        let (repeat, rest) = self.match_json(bytes.strip_prefix(prefix)?)?;
        Some((repeat, rest.strip_prefix(b"\n\n").or_else(|| rest.strip_prefix(b"\r\n\r\n"))?))
    }

    fn match_json<'a>(&self, mut rest: &'a [u8]) -> Option<(Repeat<'a>, &'a [u8])> {
        let mut fixed = &self.fixed[..];
        let mut repeat = Repeat { kind: self.kind, text: &[], visible_tokens: None };
        for (fixed_length, variable) in &self.variables {
            rest = rest.strip_prefix(fixed.split_off(..*fixed_length)?)?;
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
        let rest = rest.strip_prefix(fixed)?;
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

//! JSON rows, one at a time: JSONL, one big array, or objects printed over several lines.

use std::borrow::Cow;
use std::fmt;
use std::io::Read;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::messages::{FileName, MAX_ROW_BYTES, NOT_UTF8};
use super::source::{HEAD_BYTES, Source};
use crate::Error;

pub struct JsonRows<'a> {
    file_name: FileName<'a>,
    buffer: Vec<u8>,
    /// Where the unread part of `buffer` starts, and on which line.
    at: usize,
    line: u64,
    rest: Box<dyn Read>,
    in_array: bool,
}

impl<'a> JsonRows<'a> {
    pub fn new(source: Source<'a>) -> Self {
        let Source { file_name, head, rest } = source;
        Self { file_name, buffer: head, at: 0, line: 1, rest, in_array: false }
    }

    /// The field names in the rows at the start of the file, in the order of their first use.
    pub fn names(source: &Source) -> Result<Vec<String>, Error> {
        const MAX_NAMES: usize = 1000;
        let head = Source {
            file_name: source.file_name,
            head: source.head.clone(),
            rest: Box::new(&[][..]),
        };
        let (mut rows, mut names) = (JsonRows::new(head), Vec::<String>::new());
        loop {
            match rows.next_row() {
                Ok(Some((_, row))) => {
                    for (name, _) in serde_json::from_str::<JsonFields>(row).unwrap_or_default().0 {
                        if names.len() < MAX_NAMES && !names.iter().any(|known| *known == name.0) {
                            names.push(name.0.into_owned());
                        }
                    }
                }
                // The head may end in the middle of a row.
                Err(error) if names.is_empty() || source.head.len() < HEAD_BYTES as usize => {
                    return Err(error);
                }
                _ => return Ok(names),
            }
        }
    }

    /// The next row's first line and its text.
    pub fn next_row(&mut self) -> Result<Option<(u64, &str)>, Error> {
        if !self.skip_to_row()? {
            return match self.in_array {
                true => {
                    Err(self.file_name.error_at(self.line, "the file ends before its list does"))
                }
                false => Ok(None),
            };
        }
        let length = loop {
            let unread = &self.buffer[self.at..];
            let mut values = serde_json::Deserializer::from_slice(unread).into_iter::<IgnoredAny>();
            let Some(Err(error)) = values.next() else { break values.byte_offset() };
            if !(error.is_eof() && self.read_more()?) {
                let cause = format!("the row that starts here is not JSON: {}", json_cause(&error));
                return Err(self.file_name.error_at(self.line, cause));
            }
        };
        let (line, row) = (self.line, &self.buffer[self.at..self.at + length]);
        self.at += length;
        self.line += memchr::memchr_iter(b'\n', row).count() as u64;
        let row = str::from_utf8(row).map_err(|_| self.file_name.error_at(line, NOT_UTF8))?;
        Ok(Some((line, row)))
    }

    fn skip_to_row(&mut self) -> Result<bool, Error> {
        while self.at < self.buffer.len() || self.read_more()? {
            match self.buffer[self.at] {
                b'\n' => self.line += 1,
                b' ' | b'\t' | b',' => {}
                b'[' if !self.in_array => self.in_array = true,
                b']' if self.in_array => self.in_array = false,
                _ => return Ok(true),
            }
            self.at += 1;
        }
        Ok(false)
    }

    /// At least doubles the unread part, so that a long row is not scanned again and again.
    fn read_more(&mut self) -> Result<bool, Error> {
        self.buffer.drain(..std::mem::take(&mut self.at));
        if self.buffer.len() >= MAX_ROW_BYTES {
            return Err(self.file_name.too_long(self.line));
        }
        let wanted = HEAD_BYTES.max(self.buffer.len() as u64);
        let read = self.rest.by_ref().take(wanted).read_to_end(&mut self.buffer);
        Ok(read.map_err(|error| self.file_name.unreadable(error))? > 0)
    }
}

/// The parser's message without its line and column, which are relative to the row.
pub fn json_cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).to_owned()
}

/// An object's fields, borrowed from its text.
#[derive(Default)]
pub struct JsonFields<'a>(Vec<(Text<'a>, &'a RawValue)>);

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> JsonFields<'a> {
    /// A field as a CSV cell would hold it. A null or absent one is empty.
    pub fn cell(&self, name: &str) -> Cow<'a, str> {
        let Some((_, value)) = self.0.iter().find(|(key, _)| key.0 == name) else {
            return "".into();
        };
        match value.get() {
            "null" => "".into(),
            json if json.starts_with('"') => {
                serde_json::from_str::<Text>(json).map_or(json.into(), |text| text.0)
            }
            json => json.into(),
        }
    }
}

impl<'de> Deserialize<'de> for JsonFields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::with_capacity(8)))
    }
}

impl<'de> Visitor<'de> for JsonFields<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(field) = map.next_entry()? {
            self.0.push(field);
        }
        Ok(self)
    }
}

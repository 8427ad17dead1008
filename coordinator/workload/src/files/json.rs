//! JSON rows, one at a time: JSONL, one big array, objects printed over several lines, or the list
//! inside a wrapper such as `{"data": [...]}`.

use std::io::Read;
use std::ops::Range;

use serde::de::IgnoredAny;

use super::limits::MAX_ROW_BYTES;
use super::messages::{FileName, NOT_UTF8};
use super::source::{HEAD_BYTES, Source};
use super::wrapper::{self, Wrapper};
use crate::Error;

pub struct JsonRows<'a> {
    file_name: FileName<'a>,
    buffer: Vec<u8>,
    /// Where the unread part of `buffer` starts, and on which line.
    at: usize,
    line: u64,
    rest: Box<dyn Read>,
    wrapper: Wrapper,
    /// What has been opened around the rows and not yet closed, the outermost first.
    open: Vec<Bracket>,
}

#[derive(Clone, Copy, PartialEq)]
enum Bracket {
    List,
    Object,
}

impl<'a> JsonRows<'a> {
    pub fn new(source: Source<'a>) -> Self {
        let Source { file_name, head, rest } = source;
        Self { file_name, buffer: head, at: 0, line: 1, rest, wrapper: &[], open: Vec::new() }
    }

    /// Also looks inside a wrapper. An object is no wrapper if its field names are those of a row.
    pub fn unwrapping(source: Source<'a>, is_row: impl Fn(&[String]) -> bool) -> Self {
        Self { wrapper: wrapper::find(&source.head, is_row), ..Self::new(source) }
    }

    /// Calls `take` with each whole row at the start of the file, which is then still unread.
    pub fn preview(&mut self, mut take: impl FnMut(&str)) -> Result<(), Error> {
        loop {
            let (buffer, rest) = (self.buffer.clone(), Box::new(&[][..]));
            let (mut head, mut rows) = (Self { buffer, rest, open: Vec::new(), ..*self }, 0);
            let error = loop {
                match head.next_row() {
                    Ok(Some((_, row))) => take(row),
                    Ok(None) => return Ok(()),
                    Err(error) => break error,
                }
                rows += 1;
            };
            // The head may end in the middle of a row, even of the first.
            if rows > 0 && self.buffer.len() >= HEAD_BYTES as usize {
                return Ok(());
            } else if self.buffer.len() >= MAX_ROW_BYTES || !self.read_more()? {
                return Err(error);
            }
        }
    }

    /// The next row's first line and its text.
    pub fn next_row(&mut self) -> Result<Option<(u64, &str)>, Error> {
        if !self.skip_to_row()? {
            return match self.open.is_empty() {
                true => Ok(None),
                false => {
                    Err(self.file_name.error_at(self.line, "the file ends before its list does"))
                }
            };
        }
        let (line, row) = (self.line, self.take_value()?);
        let row = str::from_utf8(&self.buffer[row]);
        Ok(Some((line, row.map_err(|_| self.file_name.error_at(line, NOT_UTF8))?)))
    }

    /// Passes over one value, and says where in the buffer it is.
    fn take_value(&mut self) -> Result<Range<usize>, Error> {
        let length = loop {
            let unread = &self.buffer[self.at..];
            let mut values = serde_json::Deserializer::from_slice(unread).into_iter::<IgnoredAny>();
            let (value, length) = (values.next(), values.byte_offset());
            // A number at the end of the buffer may go on.
            let may_go_on = length == unread.len() && unread.last().is_some_and(u8::is_ascii_digit);
            match value {
                Some(Err(error)) if error.is_eof() && self.read_more()? => {}
                Some(Err(error)) => {
                    let cause =
                        format!("the row that starts here is not JSON: {}", json_cause(&error));
                    let cause = cause + python_hint(&self.buffer[self.at..], &error);
                    return Err(self.file_name.error_at(self.line, cause));
                }
                _ if may_go_on && self.read_more()? => {}
                _ => break length,
            }
        };
        let value = self.at..self.at + length;
        self.at = value.end;
        self.line += memchr::memchr_iter(b'\n', &self.buffer[value.clone()]).count() as u64;
        Ok(value)
    }

    fn skip_to_row(&mut self) -> Result<bool, Error> {
        while let Some(byte) = self.next_mark()? {
            let depth = self.open.iter().filter(|&&open| open == Bracket::Object).count();
            match (self.open.last(), byte) {
                (Some(Bracket::Object), b'}') | (Some(Bracket::List), b']') => _ = self.open.pop(),
                (Some(Bracket::Object), _) => {
                    let name = self.take_value()?;
                    let name = &self.buffer[name];
                    let holds_rows =
                        name.get(1..name.len() - 1) == Some(self.wrapper[depth - 1].as_bytes());
                    if self.next_mark()? != Some(b'[') || !holds_rows {
                        self.take_value()?;
                        continue;
                    }
                    self.open.push(Bracket::List);
                }
                (None, b'[') => self.open.push(Bracket::List),
                (_, b'{') if depth < self.wrapper.len() => self.open.push(Bracket::Object),
                _ => return Ok(true),
            }
            self.at += 1;
        }
        Ok(false)
    }

    /// The next byte that is not a space or a separator.
    fn next_mark(&mut self) -> Result<Option<u8>, Error> {
        while self.at < self.buffer.len() || self.read_more()? {
            match self.buffer[self.at] {
                b'\n' => self.line += 1,
                b' ' | b'\t' | b',' => {}
                b':' if self.open.last() == Some(&Bracket::Object) => {}
                mark => return Ok(Some(mark)),
            }
            self.at += 1;
        }
        Ok(None)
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

/// Python writes these words for a number that is missing or infinite.
fn python_hint(text: &[u8], error: &serde_json::Error) -> &'static str {
    let line = text.split(|&byte| byte == b'\n').nth(error.line().saturating_sub(1));
    match line.and_then(|line| line.get(error.column().saturating_sub(1)..)) {
        Some([b'N', b'a', b'N', ..] | [b'I', b'n', b'f', ..]) => "; write null for NaN or Infinity",
        _ => "",
    }
}

/// The parser's message without its line and column, which are relative to the row.
pub fn json_cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).to_owned()
}

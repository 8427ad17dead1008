//! Cuts a byte stream into lines, and into server-sent events with `eventsource-stream`.

use std::borrow::Cow;
use std::convert::Infallible;

use eventsource_stream::Eventsource;
use futures_util::{FutureExt, StreamExt, stream};
use memchr::memchr2;

/// The longest line or event.
pub const MAX_EVENT_BYTES: usize = 8 << 20;
/// How much text from outside any event is kept.
const MAX_STRAY_BYTES: usize = 64 << 10;
pub(super) const BOM: &[u8] = "\u{feff}".as_bytes();

/// A line or event is longer than [`MAX_EVENT_BYTES`].
#[derive(Debug, PartialEq, Eq)]
pub struct TooLong;

#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub name: &'a str,
    pub data: &'a [u8],
    /// All that came before the data, if that is the event's last line and its only data line.
    pub prefix: Option<&'a [u8]>,
}

impl<'a> Event<'a> {
    pub(super) fn unnamed(data: &'a [u8]) -> Self {
        Self { name: "", data, prefix: None }
    }
}

/// Lines that end in LF, CRLF or CR, after at most one byte order mark.
#[derive(Default)]
pub struct Lines {
    unfinished: Vec<u8>,
    after_cr: bool,
    past_first_line: bool,
}

impl Lines {
    pub fn feed(
        &mut self,
        mut chunk: &[u8],
        mut on_line: impl FnMut(&[u8]),
    ) -> Result<(), TooLong> {
        while self.take_line(&mut chunk, &mut on_line)?.is_some() {}
        Ok(())
    }

    /// Hands over a last line that had no ending.
    pub fn finish(&mut self, on_line: impl FnMut(&[u8])) -> Result<(), TooLong> {
        self.feed(b"\n", on_line)
    }

    /// Takes one line off `rest`. If no line ends there, keeps the bytes for the next call.
    fn take_line<T>(
        &mut self,
        rest: &mut &[u8],
        on_line: impl FnOnce(&[u8]) -> T,
    ) -> Result<Option<T>, TooLong> {
        if !rest.is_empty() && std::mem::take(&mut self.after_cr) {
            *rest = rest.strip_prefix(b"\n").unwrap_or(rest);
        }
        let Some(end) = memchr2(b'\n', b'\r', rest) else {
            return extend(&mut self.unfinished, std::mem::take(rest)).map(|()| None);
        };
        let (mut line, ending) = rest.split_at(end);
        self.after_cr = ending == b"\r";
        *rest = &ending[if ending.starts_with(b"\r\n") { 2 } else { 1 }..];
        if !self.unfinished.is_empty() {
            extend(&mut self.unfinished, line)?;
            line = &self.unfinished;
        } else if line.len() > MAX_EVENT_BYTES {
            return Err(TooLong);
        }
        if !std::mem::replace(&mut self.past_first_line, true) {
            line = line.strip_prefix(BOM).unwrap_or(line);
        }
        let result = on_line(line);
        self.unfinished.clear();
        Ok(Some(result))
    }
}

/// Server-sent events.
///
/// `eventsource-stream` panics on a byte order mark, stalls on invalid UTF-8, has no size limit,
/// takes quadratic time unless it gets whole lines one by one, and drops lines that it does not
/// know. So each event's lines are gathered and checked here first.
#[derive(Default)]
pub struct Sse {
    lines: Lines,
    /// The current event's lines so far, each with a closing LF.
    fields: Vec<u8>,
    stray: Vec<u8>,
}

impl Sse {
    /// Takes bytes off `rest`, up to the next blank line if there is one.
    pub fn read(&mut self, rest: &mut &[u8], on_event: impl FnOnce(Event)) -> Result<(), TooLong> {
        let Self { lines, fields, stray } = self;
        let mut gather = |line: &[u8]| {
            match line.split(|&byte| byte == b':').next().unwrap_or_default() {
                // A comment or a blank line.
                b"" => {}
                b"data" | b"event" | b"id" | b"retry" => {
                    extend(fields, line)?;
                    fields.push(b'\n');
                }
                _ => {
                    let room = MAX_STRAY_BYTES.saturating_sub(stray.len());
                    stray.extend(line.iter().chain(b"\n").take(room));
                }
            }
            Ok(line.is_empty())
        };
        while let Some(is_blank) = lines.take_line(rest, &mut gather)? {
            if is_blank? {
                parse(&text_of(fields), on_event);
                fields.clear();
                break;
            }
        }
        Ok(())
    }

    /// Whether the next byte starts an event.
    pub(super) fn is_between_events(&self) -> bool {
        self.fields.is_empty() && self.lines.unfinished.is_empty() && !self.lines.after_cr
    }

    /// Hands over a last event that had no blank line after it.
    pub fn finish(&mut self, on_event: impl FnOnce(Event)) -> Result<(), TooLong> {
        self.read(&mut &b"\n\n"[..], on_event)
    }

    /// The lines that are not part of the format. Some servers write an error that way.
    pub fn stray(&self) -> &[u8] {
        &self.stray
    }
}

fn parse(fields: &str, on_event: impl FnOnce(Event)) {
    let lines = fields.split_inclusive('\n').chain(["\n"]).map(Ok::<_, Infallible>);
    // Every line is a field in valid UTF-8, so only an event without data gives nothing.
    let Some(Some(Ok(event))) = stream::iter(lines).eventsource().next().now_or_never() else {
        // The standard drops it, but an error is one with or without words.
        if fields.lines().any(|line| matches!(line, "event: error" | "event:error")) {
            on_event(Event { name: "error", data: &[], prefix: None });
        }
        return;
    };
    let data = event.data.as_str();
    let prefix = fields.strip_suffix('\n').and_then(|fields| fields.strip_suffix(data));
    let prefix = prefix.filter(|prefix| {
        matches!(prefix.rsplit('\n').next(), Some("data:" | "data: ")) && !data.contains('\n')
    });
    on_event(Event {
        name: &event.event,
        data: data.as_bytes(),
        prefix: prefix.map(str::as_bytes),
    });
}

/// As [`String::from_utf8_lossy`], which is several times slower on valid text.
pub(super) fn text_of(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

fn extend(buffer: &mut Vec<u8>, bytes: &[u8]) -> Result<(), TooLong> {
    if buffer.len() + bytes.len() > MAX_EVENT_BYTES {
        return Err(TooLong);
    }
    buffer.extend_from_slice(bytes);
    Ok(())
}

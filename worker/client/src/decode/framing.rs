//! Cuts a byte stream into lines and server-sent events, in one pass and mostly without copying.

use memchr::memchr2;

/// The longest line or event.
pub const MAX_EVENT_BYTES: usize = 8 << 20;
/// How much text from outside any event is kept.
const MAX_STRAY_BYTES: usize = 64 << 10;
pub(super) const BOM: &[u8] = "\u{feff}".as_bytes();

/// A line or event is longer than [`MAX_EVENT_BYTES`].
#[derive(Debug, PartialEq, Eq)]
pub struct TooLong;

/// Lines that end in LF, CRLF or CR, after at most one byte order mark.
#[derive(Default)]
pub struct Lines {
    unfinished: Vec<u8>,
    after_cr: bool,
    past_first_line: bool,
}

impl Lines {
    pub fn feed(&mut self, chunk: &[u8], mut on_line: impl FnMut(&[u8])) -> Result<(), TooLong> {
        self.split(chunk, |line, _| {
            on_line(line);
            Ok(())
        })
    }

    /// Hands over a last line that had no ending.
    pub fn finish(&mut self, on_line: impl FnMut(&[u8])) -> Result<(), TooLong> {
        self.feed(b"\n", on_line)
    }

    /// Passes each line with the bytes that follow it in this chunk.
    fn split(
        &mut self,
        mut rest: &[u8],
        mut on_line: impl FnMut(&[u8], &[u8]) -> Result<(), TooLong>,
    ) -> Result<(), TooLong> {
        if !rest.is_empty() && std::mem::take(&mut self.after_cr) {
            rest = rest.strip_prefix(b"\n").unwrap_or(rest);
        }
        while let Some(end) = memchr2(b'\n', b'\r', rest) {
            let (mut line, ending) = rest.split_at(end);
            self.after_cr = ending == b"\r";
            rest = &ending[if ending.starts_with(b"\r\n") { 2 } else { 1 }..];
            if !self.unfinished.is_empty() {
                extend(&mut self.unfinished, line)?;
                line = &self.unfinished;
            } else if line.len() > MAX_EVENT_BYTES {
                return Err(TooLong);
            }
            if !std::mem::replace(&mut self.past_first_line, true) {
                line = line.strip_prefix(BOM).unwrap_or(line);
            }
            on_line(line, rest)?;
            self.unfinished.clear();
        }
        extend(&mut self.unfinished, rest)
    }
}

/// Server-sent events, as their name and data.
#[derive(Default)]
pub struct Sse {
    lines: Lines,
    name: Vec<u8>,
    /// The event's data lines so far, each with a closing LF.
    data: Vec<u8>,
    stray: Vec<u8>,
}

impl Sse {
    pub fn feed(
        &mut self,
        chunk: &[u8],
        mut on_event: impl FnMut(&[u8], &[u8]),
    ) -> Result<(), TooLong> {
        let Self { lines, name, data, stray } = self;
        lines.split(chunk, |line, following| {
            if line.is_empty() {
                if let Some((_, joined)) = data.split_last() {
                    on_event(name, joined);
                }
                name.clear();
                data.clear();
            } else if let Some(value) = field(line, b"data") {
                let is_whole_event = data.is_empty() && matches!(following, [b'\n' | b'\r', ..]);
                if is_whole_event {
                    on_event(name, value);
                } else {
                    extend(data, value)?;
                    data.push(b'\n');
                }
            } else if let Some(value) = field(line, b"event") {
                value.clone_into(name);
            } else if [&b""[..], b"id", b"retry"].iter().all(|name| field(line, name).is_none()) {
                let room = MAX_STRAY_BYTES.saturating_sub(stray.len());
                stray.extend(line.iter().chain(b"\n").take(room));
            }
            Ok(())
        })
    }

    /// Hands over a last event that had no blank line after it.
    pub fn finish(&mut self, on_event: impl FnMut(&[u8], &[u8])) -> Result<(), TooLong> {
        self.feed(b"\n\n", on_event)
    }

    /// The lines that are not part of the format. Some servers write an error that way.
    pub fn stray(&self) -> &[u8] {
        &self.stray
    }
}

fn field<'a>(line: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    match line.strip_prefix(name)? {
        [b':', b' ', value @ ..] | [b':', value @ ..] | value @ [] => Some(value),
        _ => None,
    }
}

fn extend(buffer: &mut Vec<u8>, bytes: &[u8]) -> Result<(), TooLong> {
    if buffer.len() + bytes.len() > MAX_EVENT_BYTES {
        return Err(TooLong);
    }
    buffer.extend_from_slice(bytes);
    Ok(())
}

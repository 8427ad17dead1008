//! From a reply's bytes and their arrival times to a [`Reply`], with no I/O.

mod events;
mod framing;
mod repeat;

use std::rc::Rc;

use common::plan::Endpoint;
use common::{Ending, ErrorKind, Micros, Reply};
use serde::de::IgnoredAny;

use self::events::EventReader;
use self::framing::BOM;
pub use self::framing::{Event, Lines, MAX_EVENT_BYTES, Sse, TooLong};
use crate::api::{self, Dialect};
pub use crate::transcript::Expected;

/// The largest reply that comes in one piece.
const MAX_WHOLE_BYTES: usize = 32 << 20;
const MAX_STREAM_BYTES: usize = 1 << 30;

/// Why no more of a reply is read.
#[derive(Debug)]
pub enum Stop {
    /// The body ended as HTTP says it should, or the decoder needs no more.
    BodyEnd,
    /// This becomes the reply's ending, unless the reply was already complete.
    Early(Ending),
}

enum Framing {
    /// Too little has come to tell. `searched` bytes of it hold no line end.
    Unknown {
        start: Vec<u8>,
        searched: usize,
    },
    Events(Sse),
    Lines(Lines),
    Whole(Vec<u8>),
}

/// Decodes a successful response by what it is, whatever was asked for.
pub struct Decoder {
    framing: Framing,
    reader: EventReader,
    asked_for_stream: bool,
    labelled_as_stream: bool,
    bytes: usize,
}

impl Decoder {
    /// `None` if the endpoint's URL is invalid.
    pub fn for_endpoint(endpoint: &Endpoint, expected: Expected) -> Option<Self> {
        let url = endpoint.default_target.base_url().ok()?;
        Some(Self::new(api::dialect(endpoint, &url), expected))
    }

    pub(crate) fn new(dialect: Rc<dyn Dialect>, expected: Expected) -> Self {
        Self {
            framing: Framing::Unknown { start: Vec::new(), searched: 0 },
            reader: EventReader::new(dialect, expected),
            asked_for_stream: expected.stream,
            labelled_as_stream: false,
            bytes: 0,
        }
    }

    /// Notes that the content type is that of a stream.
    pub(crate) fn label_as_stream(&mut self) {
        self.labelled_as_stream = true;
    }

    pub fn feed(&mut self, chunk: &[u8], now: Micros) {
        self.bytes += chunk.len();
        self.frame(chunk, now);
        let is_stream = matches!(self.framing, Framing::Events(_) | Framing::Lines(_));
        let max_bytes = if is_stream { MAX_STREAM_BYTES } else { MAX_WHOLE_BYTES };
        if self.bytes > max_bytes {
            self.too_large("the reply", max_bytes);
        }
    }

    /// Whether further bytes would change nothing.
    pub fn is_done(&self) -> bool {
        self.reader.is_done()
    }

    /// Whether the API's end marker came, so that only the end of the body is left.
    pub(crate) fn has_ended(&self) -> bool {
        self.reader.transcript.has_ended()
    }

    /// When the last event came, if the reply would count as whole with no more.
    pub(crate) fn complete_since(&self) -> Option<Micros> {
        let transcript = &self.reader.transcript;
        transcript.is_complete().then(|| transcript.last_event())
    }

    /// When to stop reading a stream that has passed its limit.
    pub(crate) fn cut_at(&self) -> Option<Micros> {
        self.reader.transcript.cut_at()
    }

    pub(crate) fn last_text(&self) -> Option<Micros> {
        self.reader.transcript.last_text()
    }

    /// Whether the body is a stream, asked for or not.
    pub(crate) fn is_stream(&self) -> bool {
        match self.framing {
            Framing::Events(_) => true,
            Framing::Lines(_) => self.labelled_as_stream || self.reader.events() > 1,
            Framing::Unknown { .. } | Framing::Whole(_) => false,
        }
    }

    pub fn finish(mut self, stop: Stop, now: Micros) -> Reply {
        self.read_rest(matches!(stop, Stop::BodyEnd), now);
        let streamed = self.asked_for_stream && self.is_stream();
        let mut transcript = self.reader.transcript;
        let mut end = transcript.last_event();
        if !transcript.is_complete() && !transcript.is_abandoned() {
            end = now;
            match stop {
                Stop::Early(ending) => transcript.set_ending(ending),
                Stop::BodyEnd => {
                    let message = "the reply ended with no finish reason or end marker";
                    transcript.fail(ErrorKind::CutStream, message.into());
                }
            }
        }
        Reply { streamed, end, ..transcript.into_reply() }
    }

    fn frame(&mut self, chunk: &[u8], now: Micros) {
        let reader = &mut self.reader;
        reader.now = now;
        let framed = match &mut self.framing {
            Framing::Events(sse) => reader.read_sse(sse, chunk),
            Framing::Lines(lines) => {
                lines.feed(chunk, |line| reader.read_event(Event::unnamed(line)))
            }
            Framing::Whole(body) => {
                body.extend_from_slice(chunk);
                Ok(())
            }
            Framing::Unknown { start, searched } => {
                if !start.is_empty() {
                    start.extend_from_slice(chunk);
                }
                let seen = if start.is_empty() { chunk } else { &start[..] };
                let may_be_lines = self.labelled_as_stream || reader.dialect.streams_lines();
                match recognise(seen, searched, may_be_lines) {
                    Some(framing) => {
                        let start = std::mem::take(start);
                        self.framing = framing;
                        self.frame(if start.is_empty() { chunk } else { &start }, now);
                    }
                    // Blank space that only keeps the connection alive is not worth a rescan.
                    None if content_of(seen).is_empty() => start.clear(),
                    None if start.is_empty() => start.extend_from_slice(chunk),
                    None => {}
                }
                Ok(())
            }
        };
        if framed.is_err() {
            self.too_large("a line or event", MAX_EVENT_BYTES);
        }
    }

    fn too_large(&mut self, what: &str, max_bytes: usize) {
        if !self.is_done() {
            self.reader.transcript.begin_event(self.reader.now);
            let message = format!("{what} is over {} MiB long", max_bytes >> 20);
            self.reader.transcript.fail(ErrorKind::TooLarge, message);
        }
    }

    /// Reads what was waiting for the end of the body.
    fn read_rest(&mut self, is_body_end: bool, now: Micros) {
        let reader = &mut self.reader;
        // Whatever is unfinished fitted within the limits when it came.
        let _ = match &mut self.framing {
            Framing::Events(sse) => {
                let finished = sse.finish(|event| reader.read_last_event(event));
                reader.read_stray(sse.stray(), is_body_end && !self.labelled_as_stream);
                finished
            }
            Framing::Lines(lines) => {
                lines.finish(|line| reader.read_last_event(Event::unnamed(line)))
            }
            Framing::Unknown { start: body, .. } | Framing::Whole(body) => {
                let body = content_of(body);
                if is_body_end && !reader.is_done() && !(body.is_empty() && self.labelled_as_stream)
                {
                    reader.now = now;
                    reader.read_whole(body);
                }
                return;
            }
        };
        if is_body_end {
            reader.end_of_stream(now);
        }
    }
}

fn content_of(body: &[u8]) -> &[u8] {
    body.strip_prefix(BOM).unwrap_or(body).trim_ascii_start()
}

/// The framing of a body that starts this way, once that is certain.
fn recognise(start: &[u8], searched: &mut usize, may_be_lines: bool) -> Option<Framing> {
    if BOM.starts_with(start) {
        return None;
    }
    let content = content_of(start);
    match content.first() {
        None => None,
        Some(b'{' | b'[' | b'"') if may_be_lines => {
            let from = std::mem::replace(searched, content.len());
            let line = &content[..from + memchr::memchr(b'\n', &content[from..])?];
            Some(match serde_json::from_slice::<IgnoredAny>(line) {
                Ok(_) => Framing::Lines(Lines::default()),
                Err(_) => Framing::Whole(Vec::new()),
            })
        }
        Some(b'{' | b'[' | b'"' | b'<') => Some(Framing::Whole(Vec::new())),
        Some(_) => Some(Framing::Events(Sse::default())),
    }
}

//! Has each event parsed by its API, unless it is a repeat of the last.

use std::rc::Rc;

use common::{ErrorKind, Micros};

use super::framing::{Event, Sse, TooLong, text_of};
use super::repeat::Pattern;
use crate::api::Dialect;
use crate::transcript::{Expected, Transcript, page_title};

const MAX_QUOTED_CHARS: usize = 400;

pub struct EventReader {
    pub dialect: Rc<dyn Dialect>,
    pub transcript: Transcript,
    /// When the bytes being read arrived.
    pub now: Micros,
    /// Of the last event, if others can repeat it.
    pattern: Option<Rc<Pattern>>,
    events: u64,
    ends_mid_event: bool,
}

impl EventReader {
    pub fn new(dialect: Rc<dyn Dialect>, expected: Expected) -> Self {
        Self {
            dialect,
            transcript: Transcript::new(expected),
            now: Micros::ZERO,
            pattern: None,
            events: 0,
            ends_mid_event: false,
        }
    }

    pub fn is_done(&self) -> bool {
        self.transcript.has_ended() || self.transcript.is_abandoned()
    }

    pub fn events(&self) -> u64 {
        self.events
    }

    pub fn read_sse(&mut self, sse: &mut Sse, mut chunk: &[u8]) -> Result<(), TooLong> {
        while !chunk.is_empty() && !self.is_done() {
            if sse.is_between_events()
                && let Some((repeat, rest)) =
                    self.pattern.as_ref().and_then(|it| it.match_sse(chunk))
            {
                self.begin_event();
                self.transcript.repeat(repeat);
                self.transcript.check_length();
                chunk = rest;
            } else {
                sse.read(&mut chunk, |event| self.read_event(event))?;
            }
        }
        Ok(())
    }

    pub fn read_event(&mut self, event: Event) {
        if let Err(error) = self.try_event(event) {
            self.malformed(&error.to_string(), event.data);
        }
    }

    /// Reads an event that the body ended in. If it does not parse, it was cut, not malformed.
    pub fn read_last_event(&mut self, event: Event) {
        self.ends_mid_event |= self.try_event(event).is_err();
    }

    fn begin_event(&mut self) {
        self.events += 1;
        self.transcript.begin_event(self.now);
    }

    fn try_event(&mut self, Event { name, data, prefix }: Event) -> serde_json::Result<()> {
        let is_blank = data.trim_ascii_start().is_empty() && name != "error";
        if self.is_done() || is_blank || matches!(name, "ping" | "keepalive") {
            return Ok(());
        }
        self.begin_event();
        if name == "error" {
            self.transcript.fail_with(&String::from_utf8_lossy(data));
        } else if let Some(repeat) = self.pattern.as_ref().and_then(|it| it.match_data(data)) {
            self.transcript.repeat(repeat);
        } else {
            let event = text_of(data);
            self.pattern = None;
            self.dialect.read_event(&event, &mut self.transcript)?;
            if let Some(plain) = self.transcript.take_plain_event() {
                self.pattern = Pattern::of(prefix, &event, plain, &*self.dialect);
            }
        }
        self.transcript.check_length();
        Ok(())
    }

    pub fn read_whole(&mut self, body: &[u8]) {
        self.transcript.begin_event(self.now);
        match self.dialect.read_whole(&text_of(body), &mut self.transcript) {
            Err(_) if body.is_empty() => self.malformed("it is empty", body),
            Err(_) if body.starts_with(b"<") => self.malformed("it is a web page", body),
            Err(error) if error.is_eof() => {
                self.transcript
                    .fail(ErrorKind::CutStream, "the reply stops in the middle of its JSON".into());
            }
            Err(error) => self.malformed(&error.to_string(), body),
            Ok(()) if self.transcript.has_text() || self.transcript.is_complete() => {}
            Ok(()) => self.malformed("it has no text and no finish reason", body),
        }
    }

    /// Reads what an event stream held outside its events.
    pub fn read_stray(&mut self, stray: &[u8], may_be_plain_text: bool) {
        if stray.is_empty() || self.transcript.is_abandoned() {
            return;
        }
        let text = String::from_utf8_lossy(stray);
        let json = serde_json::from_str::<serde_json::Value>(&text).unwrap_or_default();
        if let Some(error) = text.strip_prefix("error:") {
            self.transcript.begin_event(self.now);
            self.transcript.fail_with(error);
        } else if json.get("error").is_some_and(|error| !error.is_null()) {
            self.transcript.begin_event(self.now);
            self.transcript.fail_with(&text);
        } else if self.events == 0 && may_be_plain_text {
            self.malformed("it is neither JSON nor an event stream", stray);
        }
    }

    pub fn end_of_stream(&mut self, now: Micros) {
        if self.dialect.ends_with_body() && !self.ends_mid_event && !self.is_done() {
            self.transcript.begin_event(now);
            self.transcript.end();
        }
    }

    fn malformed(&mut self, why: &str, bytes: &[u8]) {
        let text = String::from_utf8_lossy(bytes);
        let quote: String =
            page_title(&text).unwrap_or(&text).chars().take(MAX_QUOTED_CHARS).collect();
        let message = format!("the reply is not in this API's format ({why}): {quote}");
        self.transcript.begin_event(self.now);
        self.transcript.fail(ErrorKind::Malformed, message.trim_end_matches([':', ' ']).into());
    }
}

#[cfg(test)]
mod tests;

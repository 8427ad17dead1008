//! Frames events into the bytes of a response.

use std::fmt::{Display, Write};

use bytes::Bytes;
use serde_json::Value;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    Sse,
    SseWithCrlf,
    Lines,
}

impl Framing {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Sse | Self::SseWithCrlf => "text/event-stream",
            Self::Lines => "application/x-ndjson",
        }
    }
}

pub struct EventWriter {
    framing: Framing,
    unsent: String,
    /// JSON members that every event of this stream starts with, formatted once.
    envelope: String,
}

pub fn quoted(text: &str) -> String {
    serde_json::to_string(text).expect("any string can be written as JSON")
}

impl EventWriter {
    pub fn new(framing: Framing) -> Self {
        Self { framing, unsent: String::new(), envelope: String::new() }
    }

    pub fn size(&self) -> usize {
        self.unsent.len()
    }

    pub fn take(&mut self) -> Bytes {
        let bytes = Bytes::copy_from_slice(self.unsent.as_bytes());
        self.unsent.clear();
        bytes
    }

    pub fn raw(&mut self, text: impl Display) {
        write!(self.unsent, "{text}").expect("a string takes any text");
    }

    pub fn event(&mut self, data: impl Display) {
        let (before, after) = match self.framing {
            Framing::Sse => ("data: ", "\n\n"),
            Framing::SseWithCrlf => ("data: ", "\r\n\r\n"),
            Framing::Lines => ("", "\n"),
        };
        self.raw(format_args!("{before}{data}{after}"));
    }

    /// An event whose name is also its `type`. `members` are its other JSON members.
    pub fn typed(&mut self, name: &str, members: impl Display) {
        self.raw(format_args!("event: {name}\ndata: {{\"type\":\"{name}\",{members}}}\n\n"));
    }

    pub fn set_envelope(&mut self, object: Value) {
        self.envelope = members(object);
    }

    /// An event of the envelope's members and then these.
    pub fn enveloped(&mut self, members: impl Display) {
        let envelope = std::mem::take(&mut self.envelope);
        self.event(format_args!("{{{envelope},{members}}}"));
        self.envelope = envelope;
    }
}

/// A JSON object's text without its braces.
pub fn members(object: Value) -> String {
    let text = object.to_string();
    text[1..text.len() - 1].into()
}

/// The members of both objects.
pub fn merged(mut object: Value, more: Value) -> Value {
    if let (Some(object), Value::Object(more)) = (object.as_object_mut(), more) {
        object.extend(more);
    }
    object
}

//! An application's own API, read through JSON pointers.

use std::fmt;

use common::Usage;
use common::plan::{CustomApi, Framing};
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;
use url::Url;

use super::dialect::{Dialect, Format, RouteSettings};
use crate::transcript::{TextKind, Transcript};

pub struct Custom {
    framing: Framing,
    text: Pointer,
    input_tokens: Option<Pointer>,
    output_tokens: Option<Pointer>,
    error: Pointer,
    done: Option<Pointer>,
    done_marker: Option<String>,
}

impl Custom {
    pub fn new(api: CustomApi) -> Self {
        Self {
            framing: api.framing,
            text: Pointer::new(&api.text_pointer),
            input_tokens: api.input_tokens_pointer.as_deref().map(Pointer::new),
            output_tokens: api.output_tokens_pointer.as_deref().map(Pointer::new),
            error: Pointer::new(api.error_pointer.as_deref().unwrap_or("/error")),
            done: api.done_pointer.as_deref().map(Pointer::new),
            done_marker: api.done_marker,
        }
    }

    /// Returns whether there was a value at the text pointer.
    fn read(&self, json: &str, transcript: &mut Transcript) -> serde_json::Result<bool> {
        let root: &RawValue = serde_json::from_str(json)?;
        let find = |pointer: &Option<Pointer>| pointer.as_ref()?.find(root);
        transcript.error(self.error.find(root));
        let text = self.text.find(root);
        transcript.text(0, TextKind::Answer, text);
        let tokens = |pointer| Some(find(pointer)?.get().parse::<f64>().ok()? as u64);
        let (input, output) = (tokens(&self.input_tokens), tokens(&self.output_tokens));
        let earlier = transcript.usage_so_far();
        let usage = Usage {
            input: input.unwrap_or(earlier.input),
            output: output.unwrap_or(earlier.output),
            ..Usage::default()
        };
        if input.or(output).is_some() {
            transcript.usage(usage);
        }
        if find(&self.done).is_some_and(|done| done.get() != "false") {
            transcript.complete();
        }
        Ok(text.is_some())
    }
}

impl Dialect for Custom {
    fn complete_url(&self, _: &mut Url, _: RouteSettings) {}

    fn format(&self) -> Option<Box<dyn Format>> {
        None
    }

    fn streams_lines(&self) -> bool {
        self.framing == Framing::Ndjson
    }

    fn ends_with_body(&self) -> bool {
        self.done.is_none() && self.done_marker.is_none()
    }

    fn reads_field(&self, name: &str) -> bool {
        let optional = [&self.input_tokens, &self.output_tokens, &self.done].into_iter().flatten();
        let mut steps = optional.chain([&self.text, &self.error]).flat_map(|pointer| &pointer.0);
        steps.any(|step| step.ends_with(name))
    }

    fn read_event(&self, event: &str, transcript: &mut Transcript) -> serde_json::Result<()> {
        match self.done_marker.as_deref() {
            Some(marker) if event.trim_ascii() == marker => transcript.end(),
            None if event == "[DONE]" => {}
            _ => _ = self.read(event, transcript)?,
        }
        Ok(())
    }

    fn read_whole(&self, body: &str, transcript: &mut Transcript) -> serde_json::Result<()> {
        if !self.read(body, transcript)? {
            let pointer = self.text.0.join("/");
            return Err(serde::de::Error::custom(format!("nothing is at /{pointer}")));
        }
        transcript.end();
        Ok(())
    }
}

/// A JSON pointer that finds a value where it lies in the text, which repeated events rely on.
struct Pointer(Vec<String>);

impl Pointer {
    fn new(text: &str) -> Self {
        let unescape = |step: &str| step.replace("~1", "/").replace("~0", "~");
        Self(text.split('/').skip(1).map(unescape).collect())
    }

    /// Null counts as absent.
    fn find<'a>(&self, root: &'a RawValue) -> Option<&'a RawValue> {
        let found = self.0.iter().try_fold(root, |parent, step| {
            let json = parent.get();
            if json.starts_with('[') {
                let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
                items.get(step.parse::<usize>().ok()?).copied()
            } else {
                serde_json::Deserializer::from_str(json).deserialize_map(Field(step)).ok()?
            }
        });
        found.filter(|value| value.get() != "null")
    }
}

/// Picks one field out of an object.
struct Field<'a>(&'a str);

impl<'de> Visitor<'de> for Field<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some((name, value)) = map.next_entry::<String, &RawValue>()? {
            if name == self.0 {
                found = Some(value);
            }
        }
        Ok(found)
    }
}

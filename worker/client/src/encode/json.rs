//! Writes JSON straight into a body's buffer.

use common::{Image, Role};
use serde::Serialize;

use super::conversation::Turn;

#[derive(Default)]
pub struct Json {
    bytes: Vec<u8>,
}

impl Json {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes) }
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    pub fn raw(&mut self, json: &str) -> &mut Self {
        self.bytes.extend_from_slice(json.as_bytes());
        self
    }

    pub fn append(&mut self, other: &Self) -> &mut Self {
        self.bytes.extend_from_slice(&other.bytes);
        self
    }

    pub fn value(&mut self, value: &(impl Serialize + ?Sized)) -> &mut Self {
        serde_json::to_writer(&mut self.bytes, value).expect("plain data serializes into memory");
        self
    }

    pub fn string(&mut self, text: &str) -> &mut Self {
        self.value(text)
    }

    /// Starts a field of the open object, after a comma unless it is the first.
    pub fn key(&mut self, name: &str) -> &mut Self {
        if self.bytes.last() != Some(&b'{') {
            self.raw(",");
        }
        self.string(name).raw(":")
    }

    pub fn list<T>(&mut self, items: impl Iterator<Item = T>, write: impl Fn(&mut Self, T)) {
        self.raw("[");
        for (index, item) in items.enumerate() {
            write(self.raw(if index == 0 { "" } else { "," }), item);
        }
        self.raw("]");
    }

    pub fn base64(&mut self, image: &Image) -> &mut Self {
        self.raw("\"").raw(&image.base64).raw("\"")
    }

    pub fn data_url(&mut self, image: &Image) -> &mut Self {
        self.raw("\"data:").raw(image.media_type).raw(";base64,").raw(&image.base64).raw("\"")
    }

    /// Writes a message up to its content.
    pub fn open_message(&mut self, turn: Turn) -> &mut Self {
        let role = match turn.role {
            Role::System => "system",
            Role::User => "user",
            Role::Assistant => "assistant",
        };
        self.raw(r#"{"role":""#).raw(role).raw(r#"","content":"#)
    }

    /// Messages whose content is a string or, with images, a list of typed parts.
    pub fn messages<'a>(
        &mut self,
        turns: impl Iterator<Item = Turn<'a>>,
        text_type: &str,
        write_image: fn(&mut Self, &Image),
    ) {
        self.list(turns, |json, turn| {
            json.open_message(turn);
            if turn.images.is_empty() {
                json.string(turn.text).raw("}");
                return;
            }
            json.raw(r#"[{"type":"#).string(text_type).key("text").string(turn.text).raw("}");
            for image in turn.images {
                write_image(json.raw(","), image);
            }
            json.raw("]}");
        });
    }
}

//! Writes a body's JSON. Long texts are not copied into it: the body refers to them.

use bytes::Bytes;
use common::{Image, JsonText, Message, Role};
use serde::Serialize;

/// Copying fewer bytes than this costs less than sending them as a piece of their own.
const MIN_SHARED_BYTES: usize = 4096;

#[derive(Default)]
pub struct Json {
    own: Vec<u8>,
    /// Each with the place in `own` where it belongs. Each is the inside of a string, a list or an
    /// object, so `own` is valid JSON without them.
    shared: Vec<(usize, Bytes)>,
}

/// A finished body.
#[derive(Clone, Debug)]
pub struct Body {
    own: Bytes,
    shared: Vec<(usize, Bytes)>,
}

impl Body {
    /// All of it but the insides of its long values.
    pub fn outline(&self) -> &[u8] {
        &self.own
    }

    /// In order, and none empty.
    pub fn pieces(&self) -> Vec<Bytes> {
        let (mut pieces, mut from) = (Vec::with_capacity(2 * self.shared.len() + 1), 0);
        for (at, shared) in &self.shared {
            pieces.extend((from < *at).then(|| self.own.slice(from..*at)));
            pieces.push(shared.clone());
            from = *at;
        }
        pieces.push(self.own.slice(from..));
        pieces
    }
}

impl Json {
    /// With room for the short ones among these texts, and for what surrounds them all.
    pub fn with_room_for<'a>(texts: impl Iterator<Item = &'a JsonText>) -> Self {
        const SPARE_BYTES: usize = 512;
        const BYTES_PER_MESSAGE: usize = 48;
        let lengths = texts.map(|text| text.escaped().len());
        let room = lengths.map(|bytes| if bytes < MIN_SHARED_BYTES { bytes } else { 0 });
        let room = room.fold(SPARE_BYTES, |sum, bytes| sum + bytes + BYTES_PER_MESSAGE);
        Self { own: Vec::with_capacity(room), shared: Vec::new() }
    }

    /// What has been written, but for the insides of long values.
    pub fn outline_mut(&mut self) -> &mut [u8] {
        &mut self.own
    }

    pub fn into_body(self) -> Body {
        Body { own: self.own.into(), shared: self.shared }
    }

    pub fn raw(&mut self, json: &str) -> &mut Self {
        self.own.extend_from_slice(json.as_bytes());
        self
    }

    pub fn append(&mut self, other: &Self) -> &mut Self {
        let start = self.own.len();
        self.shared.extend(other.shared.iter().map(|(at, bytes)| (start + at, bytes.clone())));
        self.own.extend_from_slice(&other.own);
        self
    }

    pub fn value(&mut self, value: &(impl Serialize + ?Sized)) -> &mut Self {
        serde_json::to_writer(&mut self.own, value).expect("plain data serializes into memory");
        self
    }

    pub fn string(&mut self, text: &str) -> &mut Self {
        self.value(text)
    }

    /// Part of a string, whose quotes the caller writes.
    pub fn inside(&mut self, text: &JsonText) -> &mut Self {
        match text.escaped() {
            long if long.len() >= MIN_SHARED_BYTES => {
                self.shared.push((self.own.len(), long.clone()));
            }
            short => self.own.extend_from_slice(short),
        }
        self
    }

    pub fn text(&mut self, text: &JsonText) -> &mut Self {
        self.raw("\"").inside(text).raw("\"")
    }

    /// Part of a string: these texts, with blank lines between them.
    pub fn inside_paragraphs<'a>(
        &mut self,
        texts: impl Iterator<Item = &'a JsonText>,
    ) -> &mut Self {
        for (index, text) in texts.enumerate() {
            self.raw(if index == 0 { "" } else { r"\n\n" }).inside(text);
        }
        self
    }

    pub fn paragraphs<'a>(&mut self, texts: impl Iterator<Item = &'a JsonText>) -> &mut Self {
        self.raw("\"").inside_paragraphs(texts).raw("\"")
    }

    /// A list or an object that is already JSON.
    pub fn encoded(&mut self, json: &Bytes) -> &mut Self {
        match json[..] {
            [open, .., close] if json.len() >= MIN_SHARED_BYTES => {
                self.shared.push((self.own.len() + 1, json.slice(1..json.len() - 1)));
                self.own.extend([open, close]);
            }
            _ => self.own.extend_from_slice(json),
        }
        self
    }

    /// Starts an item of the open list or object, after a comma unless it is the first.
    pub fn item(&mut self) -> &mut Self {
        self.raw(if matches!(self.own.last(), Some(b'{' | b'[')) { "" } else { "," })
    }

    pub fn key(&mut self, name: &str) -> &mut Self {
        self.item().string(name).raw(":")
    }

    /// `write` gives one item, or several if it starts the later ones itself.
    pub fn list<T>(&mut self, items: impl Iterator<Item = T>, write: impl Fn(&mut Self, T)) {
        self.raw("[");
        items.for_each(|item| write(self.item(), item));
        self.raw("]");
    }

    /// The image's link, or a `data:` URL.
    pub fn image_url(&mut self, image: &Image) -> &mut Self {
        match image {
            Image::Inline { media_type, base64 } => {
                self.raw("\"data:").inside(media_type).raw(";base64,").inside(base64).raw("\"")
            }
            Image::Link(url) => self.text(url),
        }
    }

    /// Writes a message up to its content.
    pub fn open_message(&mut self, role: Role) -> &mut Self {
        let role = match role {
            Role::System => "system",
            Role::User => "user",
            Role::Assistant => "assistant",
            Role::Tool => "tool",
        };
        self.raw(r#"{"role":""#).raw(role).raw(r#"","content":"#)
    }

    /// A string or, with images, a list of typed parts.
    pub fn content(
        &mut self,
        message: &Message,
        text_type: &str,
        write_image: fn(&mut Self, &Image),
    ) -> &mut Self {
        if message.images.is_empty() {
            return self.text(&message.text);
        }
        self.raw("[");
        if !message.text.is_empty() {
            self.raw(r#"{"type":"#).string(text_type).key("text").text(&message.text).raw("}");
        }
        message.images.iter().for_each(|image| write_image(self.item(), image));
        self.raw("]")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn long_values_are_shared_and_the_outline_is_valid_without_them() {
        let long = "a \"b\" ".repeat(1000);
        let (text, list) = (JsonText::from(&*long), Bytes::from(json!([long]).to_string()));
        let mut json = Json::default();
        json.raw("{").key("both").paragraphs([&text, &text].into_iter());
        json.key("list").encoded(&list).key("short").text(&"c".into()).raw("}");

        let body = json.into_body();
        let parsed = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).unwrap();
        let whole = json!({"both": format!("{long}\n\n{long}"), "list": [long], "short": "c"});
        assert_eq!(parsed(&body.pieces().concat()), whole);
        assert_eq!(parsed(body.outline()), json!({"both": "\n\n", "list": [], "short": "c"}));
        assert_eq!(body.pieces()[1].as_ptr(), text.escaped().as_ptr());
    }
}

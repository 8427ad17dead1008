//! How large a prompt is, before any server has counted it.

use std::iter::Sum;
use std::ops::Add;

use serde_json::Value;

use crate::ToolCall;
use crate::plan::JsonObject;

/// Of ordinary English text, in usual vocabularies.
pub const BYTES_PER_TOKEN: u64 = 4;
/// Hardly any text has longer tokens.
const BYTES_PER_LONG_TOKEN: u64 = 6;
/// Room for a message's role markers, and for the tag that makes a prompt unique.
const TOKENS_PER_MESSAGE: u64 = 16;
/// For an image whose size we cannot see. The dearest known costs 48,169 tokens, on gpt-4o-mini.
const TOKENS_PER_UNKNOWN_IMAGE: u64 = 50_000;

/// For a document, recording or video that a body only names: the whole context of most models.
const TOKENS_PER_NAMED_FILE: u64 = 200_000;

/// Part of a prompt. Parts add up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    /// Text that we generate, by the length that was asked for.
    pub synthetic_tokens: u64,
    /// Earlier replies, as the server counted them.
    pub reply_tokens: u64,
    /// The user's own text.
    pub text_bytes: u64,
    /// The most tokens that the user's text can be, in a vocabulary that has whole words.
    pub text_pieces: u64,
    /// Set aside, but not expected.
    pub spare_tokens: u64,
}

/// One turn of a job, as far as its cost goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TurnSize {
    /// Its messages, with its history.
    pub input: Size,
    /// Its tools and its own fields.
    pub extras: Size,
    /// How many replies its own body asks for.
    pub replies: u64,
    pub output_tokens: u32,
}

impl Size {
    const MESSAGE: Self = Self {
        synthetic_tokens: 0,
        reply_tokens: 0,
        text_bytes: 0,
        text_pieces: 0,
        spare_tokens: TOKENS_PER_MESSAGE,
    };

    pub fn of_synthetic(tokens: u64) -> Self {
        Self { synthetic_tokens: tokens, ..Self::MESSAGE }
    }

    pub fn of_reply(tokens: u64) -> Self {
        Self { reply_tokens: tokens, ..Self::MESSAGE }
    }

    /// Besides the tokens of the reply that made the call: its id and name, there and in its
    /// result, and what a template puts round the two.
    pub fn around_tool_call(call: &ToolCall) -> Self {
        let named = (call.id.escaped().len() + call.name.escaped().len()) as u64;
        Self { spare_tokens: 4 * TOKENS_PER_MESSAGE + 2 * named, ..Self::default() }
    }

    pub fn of_message(text: &str) -> Self {
        Self::MESSAGE + Self::of_text(text)
    }

    /// A body in any API's format, or extra fields for one. Images count by number, not by bytes.
    pub fn of_fields(fields: &JsonObject) -> Self {
        let kind = fields.get("type").and_then(Value::as_str);
        let media_type =
            ["mimeType", "mime_type"].iter().find_map(|&name| fields.get(name)?.as_str());
        if matches!(kind, Some("image" | "image_url" | "input_image" | "computer_screenshot"))
            || media_type.is_some_and(|media_type| media_type.starts_with("image/"))
        {
            return Self::of_unknown_images(1);
        }
        let of_field = |(name, value): (&String, &Value)| match value {
            Value::Array(images) if name == "images" => Self::of_unknown_images(images.len()),
            Value::String(_) | Value::Object(_) if names_a_file(kind, name, value) => {
                Self { spare_tokens: TOKENS_PER_NAMED_FILE, ..Self::of_json(value) }
            }
            value => Self::of_item(name) + Self::of_json(value),
        };
        fields.iter().map(of_field).sum()
    }

    pub fn of_json(value: &Value) -> Self {
        match value {
            Value::Object(fields) => Self::of_fields(fields),
            Value::Array(items) => items.iter().map(Self::of_json).sum(),
            Value::String(text) => Self::of_item(text),
            other => Self::of_item(&other.to_string()),
        }
    }

    /// A name or a value, with room for the quotes and brackets that a template may put round it.
    fn of_item(text: &str) -> Self {
        Self { spare_tokens: 4, ..Self::of_text(text) }
    }

    pub fn of_unknown_images(count: usize) -> Self {
        Self { spare_tokens: TOKENS_PER_UNKNOWN_IMAGE * count as u64, ..Self::default() }
    }

    fn of_text(text: &str) -> Self {
        Self { text_bytes: text.len() as u64, text_pieces: pieces(text), ..Self::default() }
    }

    pub fn likely_tokens(self) -> u64 {
        self.synthetic_tokens + self.reply_tokens + self.text_bytes.div_ceil(BYTES_PER_TOKEN)
    }

    /// Whatever a server counts above this, it is taken to have added.
    pub fn min_tokens(self) -> u64 {
        self.synthetic_tokens + self.reply_tokens + self.text_bytes / BYTES_PER_LONG_TOKEN
    }
}

/// Whether this field, in a part of this kind, points to content that is not in the body.
fn names_a_file(kind: Option<&str>, name: &str, value: &Value) -> bool {
    let is_link = |url: &Value| url.as_str().is_some_and(|url| !url.starts_with("data:"));
    match name {
        "file_id" | "file_url" | "fileUri" | "file_uri" | "cachedContent" => value.is_string(),
        "video_url" | "audio_url" | "document_url" => is_link(value.get("url").unwrap_or(value)),
        "source" => kind == Some("document") && is_link(&value["url"]),
        _ => false,
    }
}

/// A token for each byte, except that three lower-case letters in a row take at most two, and a
/// space joins the word after it. Even random letters stay within that in the usual vocabularies.
fn pieces(text: &str) -> u64 {
    let (mut saved, mut letters, mut after_space) = (0, 0_u64, false);
    for byte in text.bytes() {
        letters = if byte.is_ascii_lowercase() { letters + 1 } else { 0 };
        saved += u64::from(letters > 0 && letters % 3 == 0);
        saved += u64::from(after_space && byte.is_ascii_alphabetic());
        after_space = byte == b' ';
    }
    text.len() as u64 - saved
}

impl Add for Size {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self {
            synthetic_tokens: self.synthetic_tokens + other.synthetic_tokens,
            reply_tokens: self.reply_tokens + other.reply_tokens,
            text_bytes: self.text_bytes + other.text_bytes,
            text_pieces: self.text_pieces + other.text_pieces,
            spare_tokens: self.spare_tokens + other.spare_tokens,
        }
    }
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_lower_case_words_take_fewer_tokens_than_bytes() {
        let texts = ["the refund policy", "A B", "12345678", "  \n", "日本語", "QUJDRA=="];
        assert_eq!(texts.map(pieces), [10, 2, 8, 3, 9, 8]);
    }

    #[test]
    fn a_file_that_is_only_named_may_fill_the_context() {
        for part in [
            json!({"type": "file", "file": {"file_id": "file-1"}}),
            json!({"type": "document", "source": {"type": "url", "url": "https://a.test/b.pdf"}}),
            json!({"fileData": {"mimeType": "video/mp4", "fileUri": "gs://a/b"}}),
        ] {
            assert_eq!(Size::of_json(&part).spare_tokens / TOKENS_PER_NAMED_FILE, 1, "{part}");
        }
    }

    #[test]
    fn an_image_in_a_body_counts_once_whatever_its_bytes() {
        let data = "A".repeat(1_000_000);
        for image in [
            json!({"content": [{"type": "image_url", "image_url": {"url": data}}]}),
            json!({"parts": [{"inlineData": {"mimeType": "image/png", "data": data}}]}),
            json!({"images": [data]}),
        ] {
            let size = Size::of_json(&image);
            assert!(size.text_bytes < 20, "{size:?}");
            assert_eq!(size.spare_tokens / TOKENS_PER_UNKNOWN_IMAGE, 1);
        }
    }
}

//! Images are billed by their size in pixels, not by the bytes that carry them.

use std::iter::Sum;
use std::ops::Add;

use common::Image;
use common::plan::JsonObject;
use serde_json::Value;

/// Above the dearest known: gpt-4o-mini bills 48,169 tokens for an image of eight tiles.
const MAX_TOKENS: u64 = 50_000;
/// Models that never scale an image down spend at most a token on each 14 by 14 patch.
const PIXELS_PER_TOKEN: u64 = 14 * 14;

#[derive(Clone, Copy, Default)]
pub struct ImageCost {
    pub data_bytes: u64,
    pub max_tokens: u64,
}

impl ImageCost {
    pub fn of(image: &Image) -> Self {
        let patches = u64::from(image.width) * u64::from(image.height) / PIXELS_PER_TOKEN;
        Self { data_bytes: image.base64.len() as u64, max_tokens: patches.max(MAX_TOKENS) }
    }

    /// Of the images in a user's own fields, inline or by URL, in any API's format.
    pub fn within(fields: &JsonObject) -> Self {
        let kind = fields.get("type").and_then(Value::as_str);
        let media_type =
            ["mimeType", "mime_type"].iter().find_map(|&name| fields.get(name)?.as_str());
        if matches!(kind, Some("image" | "image_url" | "input_image" | "computer_screenshot"))
            || media_type.is_some_and(|media_type| media_type.starts_with("image/"))
        {
            return Self::of_unknown_size(fields.values());
        }
        let of_field = |(name, value): (&String, &Value)| match value {
            Value::Array(images) if name == "images" => {
                images.iter().map(|image| Self::of_unknown_size([image])).sum()
            }
            value => Self::within_value(value),
        };
        fields.iter().map(of_field).sum()
    }

    fn within_value(value: &Value) -> Self {
        match value {
            Value::Object(fields) => Self::within(fields),
            Value::Array(items) => items.iter().map(Self::within_value).sum(),
            _ => Self::default(),
        }
    }

    /// The longest string among an image's values is its data.
    fn of_unknown_size<'a>(values: impl IntoIterator<Item = &'a Value>) -> Self {
        let bytes = |value: &Value| match value {
            Value::Object(fields) => Self::of_unknown_size(fields.values()).data_bytes,
            value => value.as_str().map_or(0, str::len) as u64,
        };
        let data_bytes = values.into_iter().map(bytes).max().unwrap_or(0);
        Self { data_bytes, max_tokens: MAX_TOKENS }
    }
}

impl Add for ImageCost {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self {
            data_bytes: self.data_bytes + other.data_bytes,
            max_tokens: self.max_tokens.saturating_add(other.max_tokens),
        }
    }
}

impl Sum for ImageCost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::default(), Add::add)
    }
}

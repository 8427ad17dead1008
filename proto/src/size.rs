//! How large requests are, before they are written.

use common::plan::{Cache, Images, JsonObject, Plan, RequestType};

use crate::generated::Turn;
use crate::generated::turn::Input;

/// A little more than a synthetic word takes, with its space and its share of full stops.
pub const BYTES_PER_WORD: f64 = 6.5;
/// Of ordinary English text, in usual vocabularies.
const BYTES_PER_TOKEN: f64 = 4.0;
const PIXELS_PER_TOKEN: f64 = 750.0;
/// The model's name, the standard fields and a prompt's tag.
const BODY_FRAME_BYTES: f64 = 300.0;
const MESSAGE_FRAME_BYTES: f64 = 40.0;

/// Part of a request's input.
#[derive(Clone, Copy, Default)]
pub struct Size {
    pub tokens: f64,
    /// In the body; a little over, if anything.
    pub bytes: f64,
}

impl std::ops::Add for Size {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self { tokens: self.tokens + other.tokens, bytes: self.bytes + other.bytes }
    }
}

impl Size {
    /// A synthetic prompt, or a reply.
    pub fn of_generated(tokens: u32) -> Self {
        let tokens = f64::from(tokens);
        Self { tokens, bytes: tokens * BYTES_PER_WORD + MESSAGE_FRAME_BYTES }
    }

    fn of_text(text: &str) -> Self {
        let length = text.len() as f64;
        // An eighth more, for JSON's escapes.
        Self { tokens: length / BYTES_PER_TOKEN, bytes: length * 1.125 + MESSAGE_FRAME_BYTES }
    }

    pub fn of_turn(turn: &Turn) -> Self {
        match &turn.input {
            Some(Input::Synthetic(synthetic)) => Self::of_generated(synthetic.tokens),
            Some(Input::Text(text) | Input::Body(text)) => Self::of_text(text),
            Some(Input::Conversation(conversation)) => {
                let entries = conversation.entries.iter();
                entries.fold(Self::default(), |sum, entry| sum + Self::of_text(&entry.text))
            }
            None => Self::default(),
        }
    }

    /// What every request of a type carries besides its turns.
    pub fn of_type(request: &RequestType) -> Self {
        let images = request.images.map_or(Self::default(), |images| {
            let pixels =
                f64::from(images.count) * f64::from(images.width) * f64::from(images.height);
            Self { tokens: pixels / PIXELS_PER_TOKEN, bytes: image_bytes(images) as f64 }
        });
        let system = request.system.as_deref().map_or(Self::default(), Self::of_text);
        Self { tokens: 0.0, bytes: BODY_FRAME_BYTES } + system + images
    }

    pub fn of_fields(fields: &JsonObject) -> Self {
        Self {
            tokens: 0.0,
            bytes: serde_json::to_string(fields).map_or(0, |json| json.len()) as f64,
        }
    }

    /// The shared prefix that goes before a user's own prompt. A synthetic one includes it.
    pub fn of_prefix(plan: &Plan, first: &Turn) -> Self {
        match (plan.cache, &first.input) {
            (_, Some(Input::Synthetic(_))) | (Cache::Cold | Cache::Repeat, _) => Self::default(),
            (Cache::SharedPrefix { tokens, .. }, _) => Self::of_generated(tokens),
        }
    }
}

/// A little more than the bytes of a turn's body, with its system prompt and without its history.
pub fn rough_bytes(request: &RequestType, turn: &Turn) -> u64 {
    (Size::of_type(request) + Size::of_turn(turn)).bytes as u64
}

/// A little more than all of these images take in a request body.
fn image_bytes(images: Images) -> u64 {
    let stored = (u64::from(images.width.div_ceil(8)) + 1) * u64::from(images.height);
    u64::from(images.count) * (stored * 27 / 20 + 300)
}

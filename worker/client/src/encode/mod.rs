//! Writes prompts as JSON, for the APIs' bodies to be built from.

mod conversation;
mod json;

pub use self::conversation::Conversation;
pub use self::json::{Body, Json};

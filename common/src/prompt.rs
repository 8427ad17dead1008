//! What one request says, before any API gives it a shape.

use crate::plan::JsonObject;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    System,
    User,
    Assistant,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub role: Role,
    pub text: String,
    pub images: Vec<Image>,
}

impl Message {
    pub fn new(role: Role, text: String) -> Self {
        Self { role, text, images: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    pub media_type: &'static str,
    pub base64: String,
    pub width: u32,
    pub height: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Prompt {
    /// A conversation that any API can carry. The request type's system prompt is not in it.
    Messages(Vec<Message>),
    /// A user's own body, in the endpoint's format. Only the model, the streaming fields and the
    /// output limit are replaced.
    Body(JsonObject),
}

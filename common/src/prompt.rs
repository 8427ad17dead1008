//! What one request says, before any API gives it a shape.
//!
//! A session's calls share their messages, and a message's text is escaped only once, so that
//! nothing reads or copies a long history again for each call.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use serde_json::Value;

use crate::plan::JsonObject;

/// Text as it stands between the quotes of a JSON string. A clone shares it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct JsonText(Bytes);

impl JsonText {
    pub fn escaped(&self) -> &Bytes {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn to_str(&self) -> Cow<'_, str> {
        let escaped = String::from_utf8_lossy(&self.0);
        if !escaped.contains('\\') {
            return escaped;
        }
        serde_json::from_str::<String>(&format!("\"{escaped}\"")).unwrap_or_default().into()
    }
}

impl From<String> for JsonText {
    fn from(text: String) -> Self {
        // With no early exit, the compiler checks many bytes at once.
        let is_special = |byte: u8| (byte < b' ') | (byte == b'"') | (byte == b'\\');
        if !text.bytes().fold(false, |found, byte| found | is_special(byte)) {
            return Self(text.into());
        }
        let quoted = Bytes::from(serde_json::to_vec(&text).expect("text serializes into memory"));
        Self(quoted.slice(1..quoted.len() - 1))
    }
}

impl From<&str> for JsonText {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    System,
    #[default]
    User,
    Assistant,
    /// A tool's result.
    Tool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    pub role: Role,
    pub text: JsonText,
    pub images: Vec<Image>,
    /// The calls that an assistant makes, or the one that a tool's result answers.
    pub tool_calls: Vec<ToolCall>,
    /// What an assistant thought before it called tools. Some APIs refuse the calls without it.
    pub reasoning: Vec<Reasoning>,
    /// Roughly its tokens, erring low.
    pub rough_tokens: u64,
    /// Its tokens by the plan's tokenizer, once they are known.
    pub counted_tokens: OnceLock<Option<u64>>,
}

impl Message {
    pub fn new(role: Role, text: String) -> Self {
        let rough_tokens = text.split_ascii_whitespace().count() as u64;
        Self { role, text: text.into(), rough_tokens, ..Self::default() }
    }

    /// Text that was written to have this many tokens.
    pub fn generated(role: Role, text: String, tokens: u64) -> Self {
        let counted_tokens = Some(tokens).into();
        Self { role, text: text.into(), rough_tokens: tokens, counted_tokens, ..Self::default() }
    }

    /// The calls that it makes.
    pub fn calls(&self) -> &[ToolCall] {
        if self.role == Role::Assistant { &self.tool_calls } else { &[] }
    }

    /// The call that it answers.
    pub fn answered(&self) -> Option<&ToolCall> {
        self.tool_calls.first().filter(|_| self.role == Role::Tool)
    }

    /// What it says, for an API that takes only text.
    pub fn texts(&self) -> impl Iterator<Item = &JsonText> {
        let own = Some(&self.text).filter(|text| !text.is_empty() || self.calls().is_empty());
        own.into_iter().chain(self.calls().iter().flat_map(|call| [&call.name, &call.arguments]))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ToolCall {
    pub id: JsonText,
    /// The server gave it that id. An API in which ids are optional gets back no others.
    pub has_own_id: bool,
    pub name: JsonText,
    /// For an API that takes them as a string.
    pub arguments: JsonText,
    /// The same as a JSON object.
    pub arguments_object: Bytes,
    /// It is to a tool that takes free text, which `arguments` holds.
    pub is_custom: bool,
    /// Gemini's signature of the reasoning that led to it.
    pub signature: JsonText,
}

impl ToolCall {
    /// Also gives back `arguments` if they are no JSON object, as when a limit cut them. Servers
    /// refuse such a call, so it then has none.
    pub fn new(id: &str, name: &str, arguments: String) -> (Self, Option<String>) {
        let is_object = arguments.trim_ascii_start().starts_with('{')
            && serde_json::from_str::<serde::de::IgnoredAny>(&arguments).is_ok();
        let object = if is_object { arguments.trim_ascii() } else { "{}" };
        let call = Self {
            id: id.into(),
            name: name.into(),
            arguments: object.into(),
            arguments_object: Bytes::copy_from_slice(object.as_bytes()),
            ..Self::default()
        };
        (call, (!is_object).then_some(arguments))
    }
}

/// Reasoning in the form of the API that gave it, to go back to the same API.
#[derive(Clone, Debug, PartialEq)]
pub enum Reasoning {
    /// With the name of the field that it came in.
    Text { field: &'static str, text: JsonText, signature: JsonText },
    /// A JSON object that only the server can read.
    Sealed(Bytes),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Image {
    Inline { media_type: JsonText, base64: JsonText },
    Link(JsonText),
}

impl Image {
    /// From a `data:` URL or a link.
    pub fn at(url: &str) -> Self {
        match url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
            Some((media_type, base64)) => {
                Self::Inline { media_type: media_type.into(), base64: base64.into() }
            }
            None => Self::Link(url.into()),
        }
    }
}

/// What a session's requests carry besides their messages.
#[derive(Debug, Default, PartialEq)]
pub struct Extras {
    /// In the form of OpenAI's chat API.
    pub tools: Vec<Value>,
    pub fields: JsonObject,
    /// The tools as a JSON list in the form of the session's API, once a body has needed them.
    pub encoded_tools: OnceLock<Bytes>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Prompt {
    /// A conversation that any API can carry. The request type's system prompt is not in it.
    Messages { messages: Vec<Arc<Message>>, extras: Option<Arc<Extras>> },
    /// A user's own body, in the endpoint's format. Only the model, the streaming fields and the
    /// output limit are replaced.
    Body(JsonObject),
}

impl Prompt {
    pub fn of(messages: impl IntoIterator<Item = Message>) -> Self {
        Self::Messages { messages: messages.into_iter().map(Arc::new).collect(), extras: None }
    }

    /// A whole body has none.
    pub fn messages(&self) -> &[Arc<Message>] {
        match self {
            Self::Messages { messages, .. } => messages,
            Self::Body(_) => &[],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_comes_back_as_it_was_whether_or_not_it_needs_escapes() {
        for text in ["", "plain 日本語", "a \"b\" \\ \n\u{1}"] {
            let kept = JsonText::from(text);
            let quoted = serde_json::to_vec(text).unwrap();
            assert_eq!(kept.escaped()[..], quoted[1..quoted.len() - 1]);
            assert_eq!(kept.to_str(), text);
        }
    }

    #[test]
    fn arguments_that_are_no_object_are_given_back() {
        let of = |arguments: &str| {
            let (call, rest) = ToolCall::new("1", "f", arguments.into());
            (call.arguments.to_str().into_owned(), rest)
        };
        assert_eq!(of(" {\"a\": 1}\n"), ("{\"a\": 1}".into(), None));
        for broken in ["{\"a\": \"b", "[1]", ""] {
            assert_eq!(of(broken), ("{}".into(), Some(broken.into())));
        }
    }
}

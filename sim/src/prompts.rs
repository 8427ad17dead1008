//! Counts a prompt's words, and hashes it for the prefix cache and for finding duplicates.

use std::hash::{Hash, Hasher};

use rustc_hash::FxHasher;
use serde_json::Value;

pub const WORDS_PER_BLOCK: usize = 16;

/// The fields, in any of the APIs, under which a prompt's text is nested.
const TEXT_FIELDS: [&str; 12] = [
    "content",
    "parts",
    "text",
    "tool_calls",
    "function",
    "arguments",
    "input",
    "functionCall",
    "args",
    "functionResponse",
    "response",
    "output",
];

#[derive(Default)]
pub struct Prompt {
    pub words: usize,
    /// Of all words so far.
    pub hash: u64,
    /// That hash at the end of each whole block.
    pub prefixes: Vec<u64>,
}

impl Prompt {
    pub fn of(fields: &[&Value]) -> Self {
        let mut prompt = Self::default();
        fields.iter().for_each(|field| prompt.read(field));
        prompt
    }

    fn read(&mut self, value: &Value) {
        match value {
            Value::String(text) if text.is_ascii() => {
                text.split_ascii_whitespace().for_each(|word| self.add(word));
            }
            Value::String(text) => text.split_whitespace().for_each(|word| self.add(word)),
            Value::Number(token_id) => self.add(token_id),
            Value::Array(items) => items.iter().for_each(|item| self.read(item)),
            Value::Object(_) => TEXT_FIELDS.iter().for_each(|field| self.read(&value[field])),
            Value::Null | Value::Bool(_) => {}
        }
    }

    fn add(&mut self, word: impl Hash) {
        let mut hasher = FxHasher::default();
        (self.hash, word).hash(&mut hasher);
        self.hash = hasher.finish();
        self.words += 1;
        if self.words.is_multiple_of(WORDS_PER_BLOCK) {
            self.prefixes.push(self.hash);
        }
    }
}

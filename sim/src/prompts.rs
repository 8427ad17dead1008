//! Counts a prompt's words, and remembers prompts by hash: the prefix cache and duplicates.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Mutex;

use serde_json::Value;

use crate::lock::lock;

const WORDS_PER_BLOCK: usize = 16;
const PROMPTS_REMEMBERED: usize = 200_000;

/// The fields, in any of the APIs, under which a prompt's text is nested.
const TEXT_FIELDS: [&str; 3] = ["content", "parts", "text"];

#[derive(Default)]
pub struct Prompt {
    pub words: usize,
    hasher: DefaultHasher,
    /// The hash of all words so far, at the end of each whole block.
    prefixes: Vec<u64>,
}

impl Prompt {
    pub fn of(fields: &[&Value]) -> Self {
        let mut prompt = Self::default();
        fields.iter().for_each(|field| prompt.read(field));
        prompt
    }

    fn read(&mut self, value: &Value) {
        match value {
            Value::String(text) => text.split_whitespace().for_each(|word| self.add(word)),
            Value::Number(token_id) => self.add(token_id),
            Value::Array(items) => items.iter().for_each(|item| self.read(item)),
            Value::Object(_) => TEXT_FIELDS.iter().for_each(|field| self.read(&value[field])),
            Value::Null | Value::Bool(_) => {}
        }
    }

    fn add(&mut self, word: impl Hash) {
        word.hash(&mut self.hasher);
        self.words += 1;
        if self.words.is_multiple_of(WORDS_PER_BLOCK) {
            self.prefixes.push(self.hasher.finish());
        }
    }
}

pub struct Prompts {
    blocks: Mutex<Recent>,
    whole: Mutex<Recent>,
}

impl Prompts {
    pub fn new(cache_words: usize) -> Self {
        Self {
            blocks: Mutex::new(Recent::new(cache_words / WORDS_PER_BLOCK)),
            whole: Mutex::new(Recent::new(PROMPTS_REMEMBERED)),
        }
    }

    /// Caches the prompt, and returns how many of its leading words were cached already.
    pub fn cache(&self, prompt: &Prompt) -> usize {
        let mut blocks = lock(&self.blocks);
        let hits = prompt.prefixes.iter().take_while(|prefix| blocks.contains(**prefix)).count();
        prompt.prefixes.iter().for_each(|prefix| blocks.insert(*prefix));
        hits * WORDS_PER_BLOCK
    }

    /// Remembers the prompt, and returns whether it was known already.
    pub fn repeats(&self, prompt: &Prompt) -> bool {
        let (mut whole, hash) = (lock(&self.whole), prompt.hasher.finish());
        let known = whole.contains(hash);
        whole.insert(hash);
        known
    }
}

/// A bounded set that forgets its older half when it is full.
struct Recent {
    half: usize,
    newer: HashSet<u64>,
    older: HashSet<u64>,
}

impl Recent {
    fn new(capacity: usize) -> Self {
        Self { half: capacity / 2, newer: HashSet::new(), older: HashSet::new() }
    }

    fn contains(&self, hash: u64) -> bool {
        self.newer.contains(&hash) || self.older.contains(&hash)
    }

    fn insert(&mut self, hash: u64) {
        if self.half > 0 && self.newer.insert(hash) && self.newer.len() >= self.half {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_keeps_a_prefix_in_use_and_forgets_the_rest() {
        let prompts = Prompts::new(20 * WORDS_PER_BLOCK);
        let prompt =
            |n| Prompt::of(&[&("shared ".repeat(32) + &format!("w{n} ").repeat(16)).into()]);
        assert_eq!(prompts.cache(&prompt(0)), 0);
        assert_eq!(prompts.cache(&prompt(0)), 48);
        (1..100).for_each(|n| assert_eq!(prompts.cache(&prompt(n)), 32));
        assert_eq!(prompts.cache(&prompt(0)), 32);
    }
}

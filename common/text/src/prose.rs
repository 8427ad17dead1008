//! Generated English of a given length. Each piece is tokenized once up front, so writing a prompt
//! only copies text.

use std::ops::Range;

use common::random::{Generator, Key};
use rand::seq::IndexedRandom;

use super::tokenizer::Tokenizer;
use super::words;

const CACHED_SENTENCES: usize = 1024;

/// A *cost* is a length: in tokens if there is a tokenizer, and otherwise in words.
#[derive(Clone, Copy)]
struct Word {
    text: &'static str,
    cost: u32,
    /// With no space before it.
    cost_at_start: u32,
}

/// The choices for each word of a sentence.
type Pattern = Vec<Vec<Word>>;

pub struct Prose {
    opening: Pattern,
    patterns: Vec<Pattern>,
    closings: Vec<(u32, Closing)>,
    full_stop_cost: u32,
    /// Costs 1 however often it is repeated. It fills a gap too small for the next word.
    filler: &'static str,
    sentence_text: String,
    sentences: Vec<(Range<usize>, u32)>,
}

/// A sentence that asks for a long answer, with the space before it.
pub struct Closing {
    pub text: String,
    pub cost: u32,
}

impl Prose {
    pub fn new(tokenizer: Option<&Tokenizer>) -> Self {
        let measure = |text: &str| Some(tokenizer?.count(text)? as u32);
        let added = |text: &str| {
            Some(
                tokenizer.and_then(|_| measure(&format!("the house{text}")))?
                    - measure("the house")?,
            )
        };
        let word = |text: &'static str| Word {
            text,
            cost: tokenizer.and_then(|_| added(&format!(" {text}"))).unwrap_or(1).max(1),
            cost_at_start: measure(text).unwrap_or(1).max(1),
        };
        let pattern = |text: &'static str| -> Pattern {
            let choices = |slot| words::choices(slot).split_ascii_whitespace().map(word).collect();
            text.split(' ').map(choices).collect()
        };
        let closing = |(room, text): (u32, &str)| {
            let word_count = text.split(' ').count() as u32;
            let text = format!(" {text}.");
            let cost = added(&text).unwrap_or(word_count);
            (room * cost / word_count, Closing { text, cost })
        };
        let fillers = [" and", " a", ".", "a"];
        let filler = fillers.into_iter().find(|filler| added(&filler.repeat(4)) == Some(4));
        let mut prose = Self {
            opening: pattern(words::OPENING),
            patterns: words::PATTERNS.map(pattern).into(),
            closings: words::CLOSINGS.map(closing).into(),
            full_stop_cost: added(".").unwrap_or(0),
            filler: filler.unwrap_or(fillers[0]),
            sentence_text: String::new(),
            sentences: Vec::new(),
        };
        prose.cache_sentences();
        prose
    }

    fn cache_sentences(&mut self) {
        let mut generator = Key(0).generator();
        // Not empty, so that the first sentence has a space before it like the rest.
        let mut text = String::from(".");
        for _ in 0..CACHED_SENTENCES {
            let (start, mut left) = (text.len(), u32::MAX);
            self.random_sentence(&mut text, &mut left, &mut generator);
            self.sentences.push((start..text.len(), u32::MAX - left));
        }
        self.sentence_text = text;
    }

    /// The longest closing that leaves enough of `room` for text that tells prompts apart.
    pub fn closing(&self, room: u32) -> Option<&Closing> {
        self.closings.iter().find(|(needed, _)| room >= *needed).map(|(_, closing)| closing)
    }

    /// Appends text that costs exactly `cost`. The choice of its first words encodes `number`,
    /// lowest digit first, so that consecutive numbers differ in the very first word.
    pub fn passage(&self, text: &mut String, number: u64, cost: u32) {
        let mut left = cost;
        let (mut digits, mut scramble) = (number, Key(0));
        let opening = self.opening.iter().map(|choices| {
            let base = choices.len() as u64;
            let digit = digits % base;
            let word = choices[((digit + (scramble.0 >> 1)) % base) as usize];
            (digits, scramble) = (digits / base, scramble.with(digit));
            word
        });
        let mut whole = self.sentence(text, &mut left, opening);
        let mut generator = Key(number).generator();
        while whole && left > 0 {
            match self.sentences.choose(&mut generator) {
                Some((range, cost)) if *cost <= left => {
                    text.push_str(&self.sentence_text[range.clone()]);
                    left -= cost;
                }
                _ => whole = self.random_sentence(text, &mut left, &mut generator),
            }
        }
        (0..left).for_each(|_| text.push_str(self.filler));
    }

    fn random_sentence(
        &self,
        text: &mut String,
        left: &mut u32,
        generator: &mut Generator,
    ) -> bool {
        let pattern = self.patterns.choose(generator).into_iter().flatten();
        self.sentence(text, left, pattern.filter_map(|choices| choices.choose(generator).copied()))
    }

    /// Appends as many of the words as fit in `left`, and says whether that was all of them.
    fn sentence(
        &self,
        text: &mut String,
        left: &mut u32,
        mut words: impl Iterator<Item = Word>,
    ) -> bool {
        let start = text.len();
        let whole = words.all(|word| {
            let cost = if text.is_empty() { word.cost_at_start } else { word.cost };
            let reserved = if text.len() > start { self.full_stop_cost } else { 0 };
            let fits = cost + reserved <= *left;
            if fits {
                if !text.is_empty() {
                    text.push(' ');
                }
                text.push_str(word.text);
                *left -= cost;
            }
            fits
        });
        if text.len() > start && self.full_stop_cost <= *left {
            text.push('.');
            *left -= self.full_stop_cost;
        }
        whole
    }
}

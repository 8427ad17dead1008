//! What the model says to one request, apart from how each API frames it.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::Timings;

const WORDS: [&str; 31] = [
    " The",
    " river",
    " runs",
    " past",
    " the",
    " old",
    " mill",
    " and",
    " under",
    " a",
    " stone",
    " bridge,",
    " where",
    " small",
    " boats",
    " wait",
    " for",
    " morning.",
    " People",
    " come",
    " down",
    " to",
    " trade",
    " bread,",
    " salt",
    " or",
    " news",
    " before",
    " work",
    " begins",
    " again.",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Reasoning,
    Answer,
    ToolCall,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Finish {
    Stop,
    Length,
    ToolCall,
    Filtered,
}

#[derive(Default)]
pub struct PhaseTimes {
    pub queue: Duration,
    pub prefill: Duration,
    pub decode: Duration,
}

pub struct Reply {
    pub number: u64,
    pub created: SystemTime,
    pub model: String,
    pub prompt_tokens: u64,
    pub cached_tokens: u64,
    /// Tokens in each choice, of which the first `reasoning_tokens` are reasoning.
    pub tokens: u64,
    pub reasoning_tokens: u64,
    pub choices: u64,
    pub tool: Option<String>,
    pub finish: Finish,
    pub has_text: bool,
    pub has_usage: bool,
    pub timings: Timings,
    pub times: PhaseTimes,
}

/// The tokens of one streamed event.
pub struct Delta<'a> {
    pub part: Part,
    /// The text, as a JSON string with its quotes.
    pub quoted: &'a str,
    pub opens_part: bool,
    pub closes_part: bool,
}

impl Reply {
    pub fn output_tokens(&self) -> u64 {
        self.tokens.saturating_mul(self.choices)
    }

    pub fn total_tokens(&self) -> u64 {
        self.prompt_tokens.saturating_add(self.output_tokens())
    }

    pub fn created_seconds(&self) -> u64 {
        self.created.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
    }

    pub fn part_at(&self, token: u64) -> Part {
        match self.tool {
            _ if token < self.reasoning_tokens => Part::Reasoning,
            Some(_) => Part::ToolCall,
            None => Part::Answer,
        }
    }

    pub fn span(&self, part: Part) -> Range<u64> {
        match part {
            Part::Reasoning => 0..self.reasoning_tokens,
            Part::Answer | Part::ToolCall => self.reasoning_tokens..self.tokens,
        }
    }

    /// The parts that have text, in order.
    pub fn parts(&self) -> impl Iterator<Item = Part> {
        [Part::Reasoning, self.part_at(self.reasoning_tokens)]
            .into_iter()
            .filter(|part| self.has_text && !self.span(*part).is_empty())
    }

    /// The position of `part` among `parts`.
    pub fn index_of(&self, part: Part) -> usize {
        usize::from(part != Part::Reasoning && self.reasoning_tokens > 0)
    }

    /// Appends one word for each token. A tool call's words add up to a JSON object.
    pub fn write_text(&self, text: &mut String, part: Part, tokens: Range<u64>) {
        let span = self.span(part);
        for token in tokens {
            let word = WORDS[((token - span.start) % WORDS.len() as u64) as usize];
            if token == span.start && part == Part::ToolCall {
                text.push_str(r#"{"text":""#);
            }
            text.push_str(if token == span.start { word.trim_start() } else { word });
            if token + 1 == span.end && part == Part::ToolCall {
                text.push_str(r#""}"#);
            }
        }
    }

    pub fn text(&self, part: Part) -> String {
        let mut text = String::new();
        self.write_text(&mut text, part, self.span(part));
        text
    }

    /// The answer's text, which is empty when the reply has none.
    pub fn answer(&self) -> String {
        self.parts().filter(|part| *part == Part::Answer).map(|part| self.text(part)).collect()
    }

    pub fn tool_arguments(&self) -> Value {
        serde_json::from_str(&self.text(Part::ToolCall)).unwrap_or_else(|_| json!({}))
    }
}

//! Why a recording cannot be played.

use crate::error::quoted;
use crate::files::{NumberError, json_cause};

#[derive(Debug, thiserror::Error)]
pub enum RowError {
    #[error("{}", json_cause(.0))]
    Json(#[from] serde_json::Error),
    #[error(
        "this is not a recorded session in Weka's, Mooncake's, Bailian's, AIPerf's or \
         OpenTelemetry's format; its fields are {0}. Prompts go in `dataset`, and a log of \
         requests in `trace`"
    )]
    UnknownFormat(String),
    #[error("`{0}` is missing")]
    Missing(&'static str),
    #[error("`{name}` must be {wanted}, and is {}", quoted(.found))]
    Wrong { name: &'static str, wanted: &'static str, found: String },
    #[error("`{name}`: {cause}")]
    Tokens { name: &'static str, cause: NumberError },
    #[error("its messages are not a list of objects, each with a role and its content")]
    NotMessages,
    #[error("it has neither `gen_ai.input.messages` nor `gen_ai.usage.input_tokens`")]
    NoPrompt,
    #[error("span {}: {cause}", quoted(.id))]
    InSpan { id: String, cause: Box<RowError> },
    #[error("{count} hash_ids are too many for {tokens} tokens in blocks of {size}; {advice}")]
    TooManyBlocks { count: usize, tokens: u32, size: u32, advice: &'static str },
    #[error("a row has one of `input_length`, `text_input`, `messages` and `payload`")]
    NotOneInput,
    #[error(
        "the row's hash_ids begin like those of the row before it in its session, so is its \
         `input_length` the whole prompt, or only the new text? Set load.input_length to \
         \"whole\" or \"new\""
    )]
    AmbiguousLength,
    #[error("a row that adds to the history cannot follow one with `payload`, which has none")]
    FollowsPayload,
    #[error("the turn has no text to send")]
    NoText,
    #[error("the session has no call")]
    NoCalls,
    #[error("{} is already on line {line}", quoted(.id))]
    Repeated { id: String, line: u64 },
    #[error(
        "the row's parent {} is not in the file; add it, or set `parent_chat_id` to -1",
        quoted(.0)
    )]
    NoParent(String),
    #[error("it starts session {}, which is not in the file", quoted(.0))]
    NoChild(String),
    #[error("{} descends from itself", quoted(.0))]
    Cycle(String),
    #[error("sessions start one another more than {0} deep")]
    TooDeep(usize),
    #[error("`join_at` must be a later turn of the session, counted from 0, and is {0}")]
    Join(usize),
    #[error("a fork ends its session, but turns follow; give it \"background\": true")]
    TurnsAfterFork,
    #[error("the session has a pause of {0}; check the unit of its times, or set load.max_idle")]
    AbsurdPause(common::Micros),
    #[error(transparent)]
    Price(#[from] common::PriceError),
    #[error(transparent)]
    Tree(#[from] proto::TreeError),
    #[error("{part} {number}: {cause}")]
    Within { part: &'static str, number: usize, cause: Box<RowError> },
}

impl RowError {
    /// Names the item of a row's list in which it is, as a row may be a whole file.
    pub fn within(self, part: &'static str, position: usize) -> Self {
        Self::Within { part, number: position + 1, cause: self.into() }
    }
}

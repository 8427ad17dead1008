//! Why a row of a dataset cannot be used.

use crate::error::quoted;
use crate::files::{NumberError, json_cause};

#[derive(Debug, thiserror::Error)]
pub enum RowError {
    #[error("{}", json_cause(.0))]
    Json(#[from] serde_json::Error),
    #[error("a row must be an object or a string")]
    WrongJsonType,
    #[error("there is no {} among {found}", quoted(.name))]
    NoNamedColumn { name: String, found: String },
    #[error("none of {found} is known to hold a prompt; set prompt_column")]
    NoPromptColumn { found: String },
    #[error("{} is not text or a list of messages", quoted(.column))]
    NotAPrompt { column: String },
    #[error("the cell is not a JSON list of text messages; use JSONL")]
    NotMessages,
    #[error(transparent)]
    Price(#[from] common::PriceError),
    #[error(transparent)]
    OutputLimit(#[from] NumberError),
}

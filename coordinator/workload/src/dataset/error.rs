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
    #[error("{} is not a JSON list of messages; save it with json.dumps, or use JSONL", quoted(.column))]
    NotMessages { column: String },
    #[error("the row has no expected answer to check; fill it in, or set expected_column")]
    NoExpectedAnswer,
    #[error("the image {} cannot be sent: {cause}; to go without it, use skip_columns", quoted(.name))]
    Image { name: String, cause: String },
    #[error("the row has an image, and the {0} API takes none")]
    TakesNoImages(common::plan::Api),
    #[error("{} is not a number; if {} is no setting, use skip_columns", quoted(.text), quoted(.column))]
    NotANumber { column: String, text: String },
    #[error("{} is not a pause in milliseconds", quoted(.0))]
    NotAPause(String),
    #[error(transparent)]
    Price(#[from] common::PriceError),
    #[error(transparent)]
    Number(#[from] NumberError),
    #[error(transparent)]
    TooLarge(#[from] proto::TreeError),
}

//! Why a tokenizer cannot be loaded.

use std::io;

use text::{Tokenizer, TokenizerError};

use crate::hub::HubError;

/// Several times the largest in use, and small enough to send to a worker.
pub const MAX_BUNDLE_BYTES: usize = 128 << 20;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Unusable(#[from] TokenizerError),
    #[error("it is larger than {} MiB", MAX_BUNDLE_BYTES >> 20)]
    TooLarge,
    #[error("it cannot encode English text")]
    NoEnglish,
    #[error("the OpenAI vocabularies are {}", Tokenizer::vocabulary_names().join(", "))]
    UnknownVocabulary,
    #[error("a Hugging Face name looks like owner/model or owner/model@revision")]
    MalformedName,
    #[error(transparent)]
    Hub(#[from] HubError),
}

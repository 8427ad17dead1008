//! Why a tokenizer cannot be loaded.

use std::io;

use reqwest::StatusCode;
use text::{Tokenizer, TokenizerError};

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
    #[error("HF_ENDPOINT must be a URL such as https://huggingface.co")]
    MalformedEndpoint,
    #[error(
        "it is not in the cache, and HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE forbids a download"
    )]
    Offline,
    #[error("Hugging Face answered {status}; {advice}")]
    Status { status: StatusCode, advice: &'static str },
    /// Holds only the root cause, since the others may repeat a URL with a credential in it.
    #[error("the download failed ({0}); without a network, name a tokenizer.json on disk")]
    Download(String),
}

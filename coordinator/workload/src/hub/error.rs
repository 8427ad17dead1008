//! Why a file cannot be had from the hub.

use std::io;

use reqwest::StatusCode;

#[derive(Debug, thiserror::Error)]
pub enum HubError {
    #[error("HF_ENDPOINT must be a URL such as https://huggingface.co")]
    MalformedEndpoint,
    #[error(
        "it is not in the cache, and HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE forbids a download"
    )]
    Offline,
    #[error("Hugging Face answered {status}; {advice}")]
    Status { status: StatusCode, advice: String },
    /// Holds only the root cause, since the others may repeat a URL with a credential in it.
    #[error("the download failed ({0}); without a network, name a file on disk")]
    Download(String),
    #[error("the download is larger than {0} bytes")]
    TooLarge(u64),
    #[error("the download cannot be saved: {0}; set HF_HOME to a directory with room")]
    Save(#[from] io::Error),
}

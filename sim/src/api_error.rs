//! Why a request gets an error, apart from how each API words it.

use std::time::Duration;

use hyper::StatusCode;

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{0}")]
    Invalid(String),
    #[error("This model's maximum context length is {limit} tokens, but the prompt has {prompt}.")]
    ContextExceeded { limit: u64, prompt: u64 },
    #[error("Incorrect API key provided.")]
    Unauthorized,
    #[error("The model `{0}` does not exist.")]
    UnknownModel(String),
    #[error("Rate limit reached. Try again in {}.", humantime::format_duration(*.0))]
    RateLimited(Duration),
    #[error("You exceeded your current quota.")]
    QuotaSpent,
    #[error("The server had an error while processing your request.")]
    Internal,
    #[error("The server is overloaded.")]
    Overloaded,
}

impl ApiError {
    pub fn usual_status(&self) -> StatusCode {
        match self {
            Self::Invalid(_) | Self::ContextExceeded { .. } => StatusCode::BAD_REQUEST,
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::UnknownModel(_) => StatusCode::NOT_FOUND,
            Self::RateLimited(_) | Self::QuotaSpent => StatusCode::TOO_MANY_REQUESTS,
            Self::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            Self::Overloaded => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

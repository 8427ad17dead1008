//! Why a plan's requests cannot be sent at all.

use common::plan::{Api, UrlError};

#[derive(Debug, thiserror::Error)]
#[error("endpoint {endpoint:?}: {problem}")]
pub struct SetupError {
    pub(crate) endpoint: String,
    pub(crate) problem: ConfigError,
}

/// What is wrong with one endpoint's settings.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error(transparent)]
    Url(#[from] UrlError),
    #[error("{0} must be an http://, https:// or socks5:// URL")]
    Proxy(&'static str),
    #[error("its `client_cert_file` holds no certificate in PEM format")]
    ClientCertificate,
    #[error(
        "its client certificate needs `client_key_file`: an RSA, ECDSA or Ed25519 key in PEM format, with no passphrase"
    )]
    ClientKey,
    #[error("its `client_key_file` is not the key of its `client_cert_file`")]
    ClientKeyMismatch,
    #[error("its CA file holds no certificate in PEM format")]
    CaFile,
    #[error("TLS cannot be set up: {0}")]
    Tls(#[from] rustls::Error),
    #[error("its HTTP client cannot be set up: {0}")]
    Client(#[from] reqwest::Error),
    #[error("{0:?} is not a valid header name")]
    HeaderName(String),
    #[error("header {0:?} has a line break or control character")]
    HeaderValue(String),
    #[error("its Host header must be a host, with or without a port")]
    HostHeader,
    #[error("{0} holds no credential")]
    NoCredential(String),
    #[error("{0} has a line break or control character; it must hold the credential alone")]
    InvalidCredential(String),
    #[error("api \"custom\" needs a body template")]
    NoTemplate,
    #[error("api \"{api}\" has no place for the images of request {request:?}")]
    Images { api: Api, request: String },
}

//! Why the server cannot start.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {0}: {1}; choose another address with --listen")]
    Listen(SocketAddr, io::Error),
    #[error("cannot write the certificate to {0:?}: {1}; choose another file with --ca-out")]
    WriteCertificate(PathBuf, io::Error),
    #[error("--backend {0:?} cannot go in a header; leave out control characters")]
    BackendName(String),
    #[error("cannot make a certificate")]
    Certificate(#[from] rcgen::Error),
    #[error("cannot set up TLS")]
    Tls(#[from] rustls::Error),
    #[error("cannot print the server's URL: {0}")]
    Print(io::Error),
}

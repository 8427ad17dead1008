//! Why telemetry cannot start.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It never holds the value, which may be a secret.
    #[error("{setting} {problem}")]
    Setting { setting: String, problem: String },
    #[error(
        "cannot serve Prometheus metrics on {address}: {cause}; give another host and port, such as 127.0.0.1:9464"
    )]
    Listen { address: String, cause: std::io::Error },
    #[error("cannot prepare the connection to the collector: {0}")]
    Connection(String),
}

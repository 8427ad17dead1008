//! Why a worker cannot go on.

use proto::DialError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error("the coordinator refused this worker: {0}")]
    Refused(String),
    #[error("the coordinator did not come back, so this worker's last results count as unknown")]
    Undelivered,
}

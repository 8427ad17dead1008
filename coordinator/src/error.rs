//! Why a coordinator cannot go on.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Journal(#[from] journal::Error),
    #[error("the cluster key cannot be used: {0}")]
    Key(#[from] tonic::transport::Error),
}

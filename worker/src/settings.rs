//! How a worker is set up.

use std::num::NonZeroUsize;

use proto::ClusterKey;

pub struct Settings {
    /// The coordinator, as `HOST:PORT`.
    pub join: String,
    pub key: ClusterKey,
    pub name: String,
    pub region: String,
    pub cores: NonZeroUsize,
}

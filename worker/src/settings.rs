//! How a worker is set up.

use std::num::NonZeroUsize;

use proto::{Address, ClusterKey};

pub struct Settings {
    pub join: Address,
    pub key: ClusterKey,
    pub name: String,
    pub region: String,
    pub cores: NonZeroUsize,
}

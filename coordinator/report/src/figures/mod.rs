//! From a journal's totals to the figures that a report shows.

mod attempts;
mod baseline;
mod breakdown;
mod cache;
mod capacity;
mod config;
mod cost;
mod drift;
mod gpus;
mod group;
mod load;
mod named;
mod quota;
mod ratio;
mod server;
mod sessions;
mod timeline;

pub use self::attempts::Attempts;
pub use self::cache::Cache;
pub use self::quota::{Quota, quotas};
pub use self::server::{Engine, GpuGap, GpuUse};
pub use self::{
    baseline::*, breakdown::*, capacity::*, config::*, cost::*, drift::*, group::*, load::*,
    named::*, ratio::*, sessions::*, timeline::*,
};

//! The run's workers: who they are, what they report and what they are told.

mod frame_check;
mod link;
mod member;
mod membership;
mod readiness;

pub use self::link::{LinkId, Outgoing};
pub use self::member::{Member, Members, SILENCE, Undelivered};
pub use self::membership::Cluster;
pub use self::readiness::{is_ready, joined, short_of_files};

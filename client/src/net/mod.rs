//! Connections, and what HTTP itself says about a request.

mod dns;
mod failures;
mod headers;
mod lane;
mod pool;
mod tls;
mod upload;

pub use self::failures::{
    cause_of, is_refused_stream, is_reset_stream, status_failure, transport_failure,
};
pub use self::headers::Head;
pub use self::pool::{Lease, Pool};
pub use self::upload::{Rest, Upload};

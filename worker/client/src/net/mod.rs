//! HTTP through reqwest: how it is set up, and what its responses and errors say.

mod connector;
mod dns;
mod failures;
mod headers;
mod hooks;
mod proxy;
mod rate_limits;
mod stream_limit;
mod tls;
mod transport;

pub use self::connector::Connector;
pub use self::failures::{TransportError, status_failure};
pub use self::headers::ResponseHead;
pub use self::tls::Identity;
pub use self::transport::{Attempt, Transport};

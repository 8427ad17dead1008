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
pub use self::upload::Upload;

/// Lets hyper's tasks that are ready run: tasks run in order, so they are done when a new one is.
async fn run_ready_tasks() {
    let _ = tokio::spawn(async {}).await;
}

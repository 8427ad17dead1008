//! What goes into a journal.

use common::{Event, MemberLog, Results, RunLog, ServerSample};

/// Stored whole or not at all.
#[derive(Clone, Debug, Default)]
pub struct Commit {
    pub log: RunLog,
    /// Only those that have changed.
    pub members: Vec<MemberLog>,
    pub frames: Vec<AcceptedFrame>,
    pub events: Vec<Event>,
    pub server_samples: Vec<ServerSample>,
}

/// A frame that was checked and is no duplicate.
#[derive(Clone, Debug)]
pub struct AcceptedFrame {
    /// The name of its worker; empty for the requests that the coordinator itself skipped.
    pub worker: String,
    pub frame: proto::Frame,
    /// `frame.results`, decoded. The coordinator may leave `frame.results` out of its own frames.
    pub results: Results,
}

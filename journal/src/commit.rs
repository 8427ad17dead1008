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
    /// The name of its worker.
    pub worker: String,
    pub frame: proto::Frame,
    /// `frame.results`, decoded.
    pub results: Results,
}

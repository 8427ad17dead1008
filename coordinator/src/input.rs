//! What reaches the driver: from workers, and from the rest of the process.

use common::{Secrets, ServerSample};
use proto::{ToWorker, from_worker};
use tokio::sync::mpsc;

use crate::machine::LinkId;

pub type LinkSender = mpsc::UnboundedSender<Result<ToWorker, tonic::Status>>;

pub enum Command {
    Stop {
        detail: String,
        at_once: bool,
    },
    /// Stops the run so that `--resume-if-exists` carries it on when a supervisor restarts us.
    Suspend {
        detail: String,
    },
    Secrets(Secrets),
    ServerSample(ServerSample),
    /// A line for whoever is watching the run.
    Show(String),
}

pub enum Input {
    Opened(LinkId, LinkSender),
    Message(LinkId, Box<from_worker::Message>),
    Unreadable(LinkId, String),
    Closed(LinkId),
    Command(Command),
}

//! Connections to workers, and the messages that wait to go out on them.

use std::collections::BTreeMap;

use common::MemberId;
use proto::Lease;

/// One connection of one worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkId(pub u64);

/// The last three end the link.
#[derive(Clone, Debug, PartialEq)]
pub enum Outgoing {
    Prepare,
    Secrets,
    Lease(Lease),
    Goodbye(Option<String>),
    Refused(String),
    Close,
}

#[derive(Default)]
pub struct Links {
    pub members: BTreeMap<LinkId, MemberId>,
    pub outgoing: Vec<(LinkId, Outgoing)>,
}

impl Links {
    pub fn send(&mut self, link: LinkId, message: Outgoing) {
        self.outgoing.push((link, message));
    }

    /// Ends a member's link, if it has one, with this message.
    pub fn detach(&mut self, link: &mut Option<LinkId>, last_message: Outgoing) {
        if let Some(link) = link.take() {
            self.members.remove(&link);
            self.send(link, last_message);
        }
    }
}

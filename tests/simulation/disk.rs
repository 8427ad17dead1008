//! A journal in memory: all that survives a coordinator.

use common::{Event, Results, RunSpec};
use journal::{Commit, RunState};

pub struct Disk {
    pub state: RunState,
    pub events: Vec<Event>,
}

impl Disk {
    pub fn new(spec: RunSpec) -> Self {
        Self { state: RunState { spec, ..RunState::default() }, events: Vec::new() }
    }

    pub fn store(&mut self, commit: Commit) {
        self.state.log = commit.log;
        self.events.extend(commit.events);
        for member in commit.members {
            match self.state.members.get_mut(member.id.index()) {
                Some(stored) => *stored = member,
                None => self.state.members.push(member),
            }
        }
        for Results { pieces, .. } in commit.frames.into_iter().map(|accepted| accepted.results) {
            pieces.iter().for_each(|(key, totals)| {
                self.state.cells.entry(key.cell).or_default().merge(totals)
            });
        }
    }

    /// Requests that were assigned and have no outcome.
    pub fn open_requests(&self, wanted: impl Fn(common::Cell) -> bool) -> u64 {
        let open = self.state.members.iter().flat_map(|member| member.open_requests());
        open.filter(|(cell, _)| wanted(*cell)).map(|(_, count)| count).sum()
    }
}

//! What a script needs of the world, besides running it and injecting faults.

use std::path::Path;

use common::{Micros, Money, StopReason};
use journal::Journal;

use super::World;
use crate::endpoint::{Endpoint, Script};
use crate::scenario::Scenario;

impl World {
    pub fn scripted(scenario: Scenario, script: Script) -> Self {
        let endpoint = Endpoint::scripted(scenario.spec.plan.load.replicate, script);
        Self::build(scenario, endpoint, true)
    }

    pub fn now(&self) -> Micros {
        self.now
    }

    pub fn has_ended(&self) -> bool {
        self.disk.state.log.ended
    }

    /// When the first load starts, once the coordinator has chosen that.
    pub fn load_start(&self) -> Option<Micros> {
        let mut steps = self.disk.state.log.steps.iter();
        steps.find(|logged| logged.step.is_load()).map(|logged| logged.clock.start)
    }

    pub fn bill(&self) -> Money {
        self.endpoint.bill
    }

    /// As the `stop` command does.
    pub fn stop(&mut self) {
        let run_time = Micros(self.now.0.saturating_add_signed(self.run_ahead_us));
        let coordinator = self.coordinator.as_mut().expect("the coordinator is alive");
        coordinator.stop(run_time, StopReason::Interrupted, String::new());
        self.turns_at = self.now;
    }

    /// Stores the run in a real journal, which the real report can read.
    pub fn write_journal(&self, dir: &Path) {
        let mut journal = Journal::create(dir, &self.disk.state.spec).unwrap();
        self.commits.iter().for_each(|commit| journal.commit(commit).unwrap());
        journal.close().unwrap();
    }
}

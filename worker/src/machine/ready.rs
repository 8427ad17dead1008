//! The turns and sessions that wait for the machine, and no longer for a turn of their own.

use std::collections::VecDeque;

use common::{EndpointId, StepId};
use rustc_hash::FxHashMap;

use super::job::Claimed;

/// The turns that may go, and that no task has yet.
pub struct Ready {
    /// For each core.
    turns: Vec<VecDeque<Claimed>>,
    count: usize,
}

impl Ready {
    pub fn new(cores: usize) -> Self {
        Self { turns: (0..cores).map(|_| VecDeque::new()).collect(), count: 0 }
    }

    pub fn push(&mut self, claimed: Claimed) {
        self.count += 1;
        self.turns[claimed.core].push_back(claimed);
    }

    pub fn pop(&mut self, core: usize) -> Option<Claimed> {
        self.turns[core].pop_front().inspect(|_| self.count -= 1)
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn has_any_for(&self, core: usize) -> bool {
        !self.turns[core].is_empty()
    }
}

/// Sessions that start midway wait for each other's priming. Otherwise their first calls would
/// queue behind a wave of cold prompts, which no steady load has.
#[derive(Default)]
pub struct Priming {
    pub in_progress: usize,
    pub done: Vec<usize>,
}

pub type Primings = FxHashMap<(StepId, EndpointId), Priming>;

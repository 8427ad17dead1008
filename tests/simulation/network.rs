//! Links that behave as TCP does: in order and whole, but late, stalled or broken off.

use std::collections::VecDeque;

use common::Micros;
use coordinator::machine::Outgoing;
use proto::from_worker;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;

/// One direction. `None` in it is the end of the stream.
pub struct Pipe<T> {
    queue: VecDeque<(Micros, Option<T>)>,
    pub stalled_until: Micros,
}

impl<T: Clone> Pipe<T> {
    fn new(stalled_until: Micros) -> Self {
        Self { queue: VecDeque::new(), stalled_until }
    }

    pub fn send(&mut self, arrives: Micros, message: Option<T>) {
        self.queue.push_back((arrives, message));
    }

    pub fn next_arrival(&self) -> Micros {
        self.queue.front().map_or(Micros::NEVER, |(arrives, _)| self.stalled_until.max(*arrives))
    }

    pub fn receive(&mut self, now: Micros) -> Option<Option<T>> {
        (self.next_arrival() <= now).then(|| self.queue.pop_front())?.map(|(_, message)| message)
    }

    /// Loses some of what is on its way, and tells the far end only later.
    fn break_off(&mut self, now: Micros, rng: &mut ChaCha8Rng) {
        self.queue.truncate(rng.random_range(0..=self.queue.len()));
        self.send(now + Micros(rng.random_range(0..4_000_000)), None);
    }
}

pub struct Link {
    pub up: Pipe<from_worker::Message>,
    pub down: Pipe<Outgoing>,
    pub worker: usize,
    /// The coordinator's end is still open.
    pub accepted: bool,
}

impl Link {
    pub fn new(worker: usize, route: &Route) -> Self {
        Self {
            up: Pipe::new(route.up_stalled_until),
            down: Pipe::new(route.down_stalled_until),
            worker,
            accepted: true,
        }
    }

    pub fn break_off(&mut self, now: Micros, rng: &mut ChaCha8Rng) {
        self.up.break_off(now, rng);
        self.down.break_off(now, rng);
    }
}

/// The state of the path between one machine and the coordinator.
#[derive(Clone, Default)]
pub struct Route {
    pub delay: Micros,
    pub slow_until: Micros,
    pub up_stalled_until: Micros,
    pub down_stalled_until: Micros,
}

impl Route {
    pub fn arrival(&self, now: Micros, rng: &mut ChaCha8Rng) -> Micros {
        let spread = if now < self.slow_until { 2_000_000 } else { self.delay.0 / 4 };
        now + self.delay + Micros(rng.random_range(0..=spread))
    }
}

//! Frames, from when they are numbered until the coordinator has stored them.

use std::collections::VecDeque;

use common::Micros;
use proto::Frame;

/// With this many unacknowledged, results coalesce instead of making new frames.
const WINDOW: usize = 4;
const MIN_GAP: Micros = Micros::from_millis(2);

#[derive(Default)]
pub struct Outbox {
    unacknowledged: VecDeque<Frame>,
    /// How many of them the current link has carried.
    carried: usize,
    last_number: u64,
    last_numbered_at: Micros,
    next_regular: Micros,
    pub has_news: bool,
}

impl Outbox {
    pub fn acknowledge(&mut self, mark: u64) {
        while self.unacknowledged.pop_front_if(|frame| frame.number <= mark).is_some() {
            self.carried = self.carried.saturating_sub(1);
        }
    }

    pub fn relink(&mut self) {
        self.carried = 0;
        self.has_news = true;
    }

    pub fn next_frame_at(&self) -> Micros {
        match self.unacknowledged.len() {
            WINDOW.. => Micros::NEVER,
            0 if self.has_news => self.next_regular.min(self.last_numbered_at + MIN_GAP),
            _ => self.next_regular,
        }
    }

    pub fn number(&mut self, now: Micros, next_regular: Micros, frame: Frame) {
        self.last_number += 1;
        self.unacknowledged.push_back(Frame { number: self.last_number, ..frame });
        (self.last_numbered_at, self.next_regular, self.has_news) = (now, next_regular, false);
    }

    pub fn next_to_carry(&mut self, now: Micros) -> Option<Frame> {
        let frame = self.unacknowledged.get(self.carried)?;
        self.carried += 1;
        Some(Frame { sent_us: now.0, ..frame.clone() })
    }
}

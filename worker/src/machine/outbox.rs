//! Frames, from when they get a sequence number until the coordinator has stored them.

use std::collections::VecDeque;

use common::Micros;
use proto::Frame;

/// With this many unacknowledged, results coalesce instead of making new frames.
const WINDOW: usize = 4;
const MIN_GAP: Micros = Micros::from_millis(2);

#[derive(Default)]
pub struct Outbox {
    unacknowledged: VecDeque<Frame>,
    /// How many of them the current link has sent.
    sent: usize,
    last_sequence: u64,
    last_pushed_at: Micros,
    next_regular: Micros,
    /// The next frame should go as soon as it may.
    pub has_news: bool,
}

impl Outbox {
    pub fn acknowledge(&mut self, sequence: u64) {
        while self.unacknowledged.pop_front_if(|frame| frame.sequence <= sequence).is_some() {
            self.sent = self.sent.saturating_sub(1);
        }
    }

    pub fn relink(&mut self) {
        self.sent = 0;
        self.has_news = true;
    }

    pub fn next_frame_at(&self) -> Micros {
        match self.unacknowledged.len() {
            WINDOW.. => Micros::NEVER,
            0 if self.has_news => self.next_regular.min(self.last_pushed_at + MIN_GAP),
            _ => self.next_regular,
        }
    }

    pub fn push(&mut self, now: Micros, next_regular: Micros, frame: Frame) {
        self.last_sequence += 1;
        self.unacknowledged.push_back(Frame { sequence: self.last_sequence, ..frame });
        (self.last_pushed_at, self.next_regular, self.has_news) = (now, next_regular, false);
    }

    pub fn next_to_send(&mut self, now: Micros) -> Option<Frame> {
        let frame = self.unacknowledged.get(self.sent)?;
        self.sent += 1;
        Some(Frame { sent_us: now.0, ..frame.clone() })
    }
}

//! Progress.

use common::Status;

pub struct Screen(f64);

pub fn describe(status: &Status) -> String {
    format!("{:.0}s {}", status.elapsed_s, status.phase)
}

impl Screen {
    pub fn open() -> Self {
        Self(0.0)
    }

    pub fn show(&mut self, status: &Status) {
        if status.elapsed_s > self.0 + 5.0 {
            self.0 = status.elapsed_s;
            crate::terminal::say(describe(status));
        }
    }
}

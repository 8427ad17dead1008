//! A run's progress on standard error: a dashboard on a terminal, and plain lines elsewhere.

mod canvas;
mod dashboard;
mod lines;
#[cfg(test)]
mod tests;
mod words;

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use common::Status;

use self::canvas::Canvas;
use self::dashboard::Dashboard;
use self::lines::Log;
pub use self::lines::describe;
use crate::terminal::say;

/// The statuses that may wait for a slow terminal. Later ones are dropped.
const BACKLOG: usize = 4;
const MAX_WAIT_TO_CLOSE: Duration = Duration::from_secs(1);

/// Writes on a thread of its own, so that a terminal that has stopped reading holds nothing up.
pub struct Screen {
    statuses: Option<SyncSender<Status>>,
    closed: Receiver<()>,
}

impl Screen {
    pub fn open() -> Self {
        let (statuses, inbox) = mpsc::sync_channel(BACKLOG);
        let (closing, closed) = mpsc::channel();
        std::thread::spawn(move || {
            show_all(inbox);
            drop(closing);
        });
        Self { statuses: Some(statuses), closed }
    }

    pub fn show(&mut self, status: &Status) {
        if let Some(statuses) = &self.statuses {
            let _ = statuses.try_send(status.clone());
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.statuses = None;
        let _ = self.closed.recv_timeout(MAX_WAIT_TO_CLOSE);
    }
}

fn show_all(statuses: Receiver<Status>) {
    let (mut canvas, mut dashboard, mut log) =
        (Canvas::default(), Dashboard::default(), Log::default());
    for status in statuses {
        dashboard.observe(&status);
        let lines = log.news(&status);
        // Asked each time, as a window is resized and a job moves to the background and back.
        match canvas::room() {
            Some(room) => canvas.draw(&dashboard.render(&status, room)),
            None => {
                canvas.erase();
                lines.into_iter().for_each(say);
            }
        }
    }
    canvas.erase();
}

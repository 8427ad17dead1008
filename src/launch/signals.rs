//! The signals that end a process. A closed terminal's is not one of them.

use tokio::signal::unix::{self, SignalKind, signal};

pub enum Signal {
    Interrupt,
    Terminate,
}

pub struct Signals {
    interrupt: unix::Signal,
    terminate: unix::Signal,
}

impl Signals {
    pub fn listen() -> std::io::Result<Self> {
        // Listening once is enough to replace the default, which is to die.
        drop(signal(SignalKind::hangup())?);
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
        })
    }

    pub async fn next(&mut self) -> Signal {
        tokio::select! {
            _ = self.interrupt.recv() => Signal::Interrupt,
            _ = self.terminate.recv() => Signal::Terminate,
        }
    }
}

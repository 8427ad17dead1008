//! Wakes a request when it is due. tokio's own timer is up to two milliseconds late.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;

use common::Micros;
use tokio::sync::{Notify, oneshot};

use crate::shared::Clock;

/// One core's waiting requests. A wait cannot be called off, so it should be short.
pub struct Alarms {
    clock: Clock,
    /// By time, then by order of arrival.
    waiting: RefCell<BTreeMap<(Micros, u64), oneshot::Sender<()>>>,
    count: Cell<u64>,
    sooner: Notify,
}

impl Alarms {
    pub fn new(clock: Clock) -> Self {
        Self { clock, waiting: RefCell::default(), count: Cell::new(0), sooner: Notify::new() }
    }

    pub fn next(&self) -> Option<Micros> {
        self.waiting.borrow().keys().next().map(|&(time, _)| time)
    }

    pub async fn until(&self, time: Micros) {
        if self.next().is_none_or(|next| time < next) {
            self.sooner.notify_one();
        }
        let (ring, rung) = oneshot::channel();
        self.waiting.borrow_mut().insert((time, self.count.replace(self.count.get() + 1)), ring);
        let _ = rung.await;
    }

    /// Rings each alarm at its time. It ends only if the timer fails.
    pub async fn ring(&self, timer: Timer) -> io::Error {
        loop {
            let now = self.clock.now();
            while let Some(due) =
                self.waiting.borrow_mut().first_entry().filter(|first| first.key().0 <= now)
            {
                let _ = due.remove().send(());
            }
            let Some(next) = self.next() else {
                self.sooner.notified().await;
                continue;
            };
            tokio::select! {
                biased;
                () = self.sooner.notified() => {}
                slept = timer.sleep((next - now).into()) => if let Err(error) = slept {
                    return error;
                }
            }
        }
    }
}

#[cfg(target_os = "linux")]
pub use self::exact::Timer;

#[cfg(target_os = "linux")]
mod exact {
    use std::io;
    use std::os::fd::AsFd;
    use std::time::Duration;

    use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
    use tokio::net::unix::pipe::Receiver;

    pub struct Timer {
        timer: TimerFd,
        /// The same timer, passed off as a pipe: tokio has no other safe way to watch a file.
        expiry: Receiver,
    }

    impl Timer {
        pub fn new() -> io::Result<Self> {
            let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
            let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?;
            let file = timer.as_fd().try_clone_to_owned()?;
            Ok(Self { timer, expiry: Receiver::from_owned_fd_unchecked(file)? })
        }

        /// May end early, at the time of a sleep that was dropped.
        pub async fn sleep(&self, time: Duration) -> io::Result<()> {
            self.timer.set(Expiration::OneShot(time.into()), TimerSetTimeFlags::empty())?;
            self.expiry.readable().await?;
            // Setting the timer clears its count, so tokio need only be told that nothing is left.
            let _ = self.expiry.try_io::<()>(|| Err(io::ErrorKind::WouldBlock.into()));
            Ok(())
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub struct Timer;

#[cfg(not(target_os = "linux"))]
impl Timer {
    pub fn new() -> io::Result<Self> {
        Ok(Self)
    }

    pub async fn sleep(&self, time: std::time::Duration) -> io::Result<()> {
        tokio::time::sleep(time).await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn no_alarm_rings_early_or_waits_for_a_later_one() {
        let clock = Clock::start();
        let alarms = Alarms::new(clock);
        let wait = async |micros| {
            tokio::task::yield_now().await;
            alarms.until(Micros(micros)).await;
            assert!(clock.now() >= Micros(micros));
        };
        tokio::select! {
            error = alarms.ring(Timer::new().unwrap()) => panic!("{error}"),
            () = alarms.until(Micros::from_secs(60)) => panic!("the others never rang"),
            _ = async { tokio::join!(wait(9000), wait(3000), wait(3000), wait(0)) } => {}
        }
    }
}

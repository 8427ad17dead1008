//! One request's stopwatch and its single timer.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use common::Micros;
use tokio::time::{Sleep, sleep_until};

/// Keeps a deadline of "never" within what an `Instant` can hold.
const FARTHEST: Micros = Micros::from_secs(365 * 24 * 3600);

pub struct Timer {
    started: Instant,
    sleep: Option<Pin<Box<Sleep>>>,
    set_for: Micros,
    /// The task that `sleep` will wake.
    waker: Option<Waker>,
}

impl Timer {
    pub fn new(started: Instant) -> Self {
        Self { started, sleep: None, set_for: Micros::NEVER, waker: None }
    }

    pub fn now(&self) -> Micros {
        self.started.elapsed().into()
    }

    /// Waits for `work`, or gives `None` at the deadline. A deadline that moves later, as the idle
    /// one does with each token, leaves the timer alone until it fires.
    pub async fn until<T>(&mut self, deadline: Micros, work: impl Future<Output = T>) -> Option<T> {
        self.until_from(Micros::NEVER, deadline, work).await
    }

    /// As [`Self::until`], for a caller that has just read the time. If the timer is set for after
    /// `now` it cannot have fired, so it is not polled, which saves a cache miss for each token.
    pub async fn until_from<T>(
        &mut self,
        mut now: Micros,
        deadline: Micros,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut work = pin!(work);
        let deadline = deadline.min(FARTHEST);
        poll_fn(|context| {
            if let Poll::Ready(value) = work.as_mut().poll(context) {
                return Poll::Ready(Some(value));
            }
            let is_running = std::mem::replace(&mut now, Micros::NEVER) < self.set_for;
            if deadline < self.set_for {
                self.set(deadline);
            } else if is_running
                && self.waker.as_ref().is_some_and(|waker| waker.will_wake(context.waker()))
            {
                return Poll::Pending;
            }
            self.waker = Some(context.waker().clone());
            while self.sleep.as_mut().is_some_and(|sleep| sleep.as_mut().poll(context).is_ready()) {
                if self.set_for == deadline {
                    return Poll::Ready(None);
                }
                self.set(deadline);
            }
            Poll::Pending
        })
        .await
    }

    fn set(&mut self, deadline: Micros) {
        let instant = (self.started + Duration::from(deadline)).into();
        match &mut self.sleep {
            Some(sleep) => sleep.as_mut().reset(instant),
            None => self.sleep = Some(Box::pin(sleep_until(instant))),
        }
        self.set_for = deadline;
    }
}

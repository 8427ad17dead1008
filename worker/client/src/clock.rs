//! One request's stopwatch and its single timer.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use common::Micros;
use tokio::time::{Sleep, sleep_until};

/// Keeps a deadline of "never" within what an `Instant` can hold.
const FARTHEST: Micros = Micros::from_secs(365 * 24 * 3600);

pub struct Clock {
    pub started: Instant,
    timer: Option<Pin<Box<Sleep>>>,
    set_for: Micros,
    /// Whom the timer will wake.
    waker: Option<Waker>,
}

impl Clock {
    pub fn new(started: Instant) -> Self {
        Self { started, timer: None, set_for: Micros::NEVER, waker: None }
    }

    pub fn now(&self) -> Micros {
        self.started.elapsed().into()
    }

    /// Waits for `work`, or gives `None` at the deadline. A deadline that moves later, as the idle
    /// one does with each token, leaves the timer alone until it fires.
    pub async fn until<T>(&mut self, deadline: Micros, work: impl Future<Output = T>) -> Option<T> {
        self.until_from(Micros::NEVER, deadline, work).await
    }

    /// The same, for a caller that has read the time since it last waited. A timer that is set for
    /// after `now` has not fired, so it need not even be looked at, which would be a cache miss.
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
            while self.timer.as_mut().is_some_and(|timer| timer.as_mut().poll(context).is_ready()) {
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
        match &mut self.timer {
            Some(timer) => timer.as_mut().reset(instant),
            None => self.timer = Some(Box::pin(sleep_until(instant))),
        }
        self.set_for = deadline;
    }
}

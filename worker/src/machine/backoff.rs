//! A closed loop's users wait after failures, as real clients do.

use common::random::Key;
use common::{Cell, EndpointId, Micros, Reply, Span};
use rustc_hash::FxHashMap;

/// After the second failure in a row. It doubles with each one after that.
const FIRST_WAIT: Micros = Micros::from_millis(100);
const MAX_WAIT: Micros = Micros::SECOND;

/// An endpoint, and a slot on it.
pub type User = (EndpointId, u32);

#[derive(Default)]
struct Streak {
    failures: u32,
    /// The cell that the wait counts in, and the part not yet counted, as offsets into the step.
    uncounted: Option<(Cell, Span)>,
}

/// The users whose latest request failed, in the current step.
#[derive(Default)]
pub struct Backoffs(FxHashMap<User, Streak>);

impl Backoffs {
    /// How long the user waits after this reply. `limit` bounds what a server can ask for.
    pub fn after(&mut self, user: User, reply: &Reply, jitter: Key, limit: Micros) -> Micros {
        if reply.failure().is_none() {
            self.0.remove(&user);
            return Micros::ZERO;
        }
        let streak = self.0.entry(user).or_default();
        streak.failures += 1;
        let own = streak.failures.checked_sub(2).map_or(Micros::ZERO, |doublings| {
            let longest = FIRST_WAIT.times(1 << doublings.min(16)).min(MAX_WAIT);
            Micros(longest.0 - jitter.0 % (longest.0 / 2))
        });
        reply
            .retry_after
            .filter(|&asked| asked > Micros::ZERO)
            .map_or(own, |asked| asked.min(limit))
    }

    /// The user sends nothing during `wait` only because it is backing off.
    pub fn begin(&mut self, user: User, cell: Cell, wait: Span) {
        if let Some(streak) = self.0.get_mut(&user).filter(|_| wait.from < wait.until) {
            streak.uncounted = Some((cell, wait));
        }
    }

    /// The part of one user's wait that has passed by `offset` and has not been taken before.
    pub fn take_of(&mut self, user: User, offset: Micros) -> Option<(Cell, Span)> {
        self.0.get_mut(&user)?.take(offset)
    }

    /// The same for every user.
    pub fn take_all(&mut self, offset: Micros) -> Vec<(User, Cell, Span)> {
        let waits = self.0.iter_mut().filter_map(|(&user, streak)| {
            streak.take(offset).map(|(cell, passed)| (user, cell, passed))
        });
        waits.collect()
    }
}

impl Streak {
    fn take(&mut self, offset: Micros) -> Option<(Cell, Span)> {
        let (cell, wait) = self.uncounted.as_mut()?;
        let passed = Span { until: wait.until.min(offset), ..*wait };
        wait.from = wait.from.max(passed.until);
        (passed.from < passed.until).then_some((*cell, passed))
    }
}

#[cfg(test)]
mod tests {
    use common::{Ending, ErrorKind, Failure};

    use super::*;

    const USER: User = (EndpointId(0), 0);

    fn wait_ms(
        backoffs: &mut Backoffs,
        failed: bool,
        retry_after_s: Option<u64>,
        jitter: u64,
    ) -> u64 {
        let failure = Failure { kind: ErrorKind::RateLimited, message: String::new() };
        let ending = if failed { Ending::Failed(failure) } else { Ending::Stopped };
        let reply =
            Reply { ending, retry_after: retry_after_s.map(Micros::from_secs), ..Reply::default() };
        backoffs.after(USER, &reply, Key(jitter), Micros::from_secs(600)).0 / 1000
    }

    #[test]
    fn waits_double_from_the_second_failure_up_to_a_second_and_a_success_ends_them() {
        let backoffs = &mut Backoffs::default();
        let waits = [(); 7].map(|()| wait_ms(backoffs, true, None, 0));
        assert_eq!(waits, [0, 100, 200, 400, 800, 1000, 1000]);
        assert_eq!(wait_ms(backoffs, true, None, 499_000), 501);
        assert_eq!([false, true].map(|failed| wait_ms(backoffs, failed, None, 0)), [0, 0]);
    }

    #[test]
    fn retry_after_is_obeyed_from_the_first_failure_unless_it_is_zero() {
        let backoffs = &mut Backoffs::default();
        let waits = [3, 0, 86_400].map(|asked| wait_ms(backoffs, true, Some(asked), 0));
        assert_eq!(waits, [3000, 100, 600_000]);
    }
}

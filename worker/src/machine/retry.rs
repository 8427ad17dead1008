//! Sending a request again: after a closed connection, or as an SDK would. Each attempt is under the cap.

use common::random::{Key, Stream};
use common::{Cost, Count, ErrorKind, Micros, Money, Reply};

use super::billing::Charge;
use super::figures::Observation;
use super::job::InFlight;
use super::settlement::MAX_WAIT_FOR_MONEY;
use super::state::Machine;

// As in OpenAI's and Anthropic's SDKs.
const FIRST_WAIT: Micros = Micros::from_millis(500);
const MAX_WAIT: Micros = Micros::from_secs(8);
/// A server that asks for a longer wait gets no retry.
const MAX_RETRY_AFTER: Micros = Micros::from_secs(120);

/// The answer to sending a request again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resend {
    Send,
    /// Ask again by then, or when something changes.
    Wait(Micros),
    /// Finish it with its latest reply.
    Never,
}

/// How long an SDK would wait to retry after this reply. `None` if it would not retry.
fn sdk_wait(reply: &Reply, retries_so_far: u32, jitter: Key) -> Option<Micros> {
    let kind = reply.failure()?.kind;
    let is_worth_it = match reply.status {
        None => true,
        // A stream's reader has the reply by now. A whole reply is still being read inside the SDK.
        Some(200..300) => {
            let broke = matches!(kind, ErrorKind::CutStream | ErrorKind::Timeout);
            broke && !reply.asked_for_stream
        }
        Some(status) => reply.should_retry.unwrap_or(matches!(status, 408 | 409 | 429 | 500..)),
    };
    let own = FIRST_WAIT.times(1 << retries_so_far.min(16)).min(MAX_WAIT);
    let asked = reply.retry_after.filter(|&asked| asked > Micros::ZERO);
    let wait = asked.unwrap_or(Micros(own.0 - jitter.0 % (own.0 / 4)));
    (is_worth_it && wait <= MAX_RETRY_AFTER).then_some(wait)
}

impl Machine {
    /// Asks to send a request once more, as it met a closed connection. That attempt may have been
    /// billed in full.
    pub fn admit_resend(&mut self, now: Micros, flight: &mut InFlight, closed: Micros) -> Resend {
        let cost = Cost::estimated(Money::ZERO, flight.quote.worst_case);
        let answer = self.admit_attempt(now, flight, closed, cost);
        if answer == Resend::Send {
            self.recorder.tally(self.clock.to_run(now), &flight.claimed).add(Count::Resent, 1);
        }
        answer
    }

    /// Asks to retry a request whose latest attempt ended at `ended`.
    pub fn admit_retry(
        &mut self,
        now: Micros,
        flight: &mut InFlight,
        ended: Micros,
        observation: &Observation,
    ) -> Resend {
        self.refresh(&mut flight.claimed);
        let (claimed, reply) = (&flight.claimed, &observation.reply);
        let jitter = Key(self.plan.seed)
            .stream(Stream::Backoff)
            .with(claimed.job.index)
            .with(flight.retries.into());
        let may_retry = flight.retries < self.plan.of(claimed.step()).load.retries
            && claimed.step().probe().is_none();
        let Some(wait) = sdk_wait(reply, flight.retries, jitter).filter(|_| may_retry) else {
            return Resend::Never;
        };
        let tariff = self.pricing.tariff(claimed.tariff_key());
        let cost = Charge::of(tariff, &flight.quote, flight.quote.worst_case, observation).cost;
        let answer = match claimed.current.clock().stopped_at {
            Some(_) => Resend::Never,
            None => self.admit_attempt(now, flight, ended + wait, cost.unwrap_or_default()),
        };
        match answer {
            Resend::Send => {
                flight.retries += 1;
                self.quotas.note(
                    self.clock.to_run(now),
                    &flight.claimed,
                    reply,
                    &mut self.recorder,
                );
            }
            Resend::Never => flight.is_cut_short = true,
            Resend::Wait(_) => {}
        }
        answer
    }

    /// The request's reservation stays for the next attempt, so the last one's cost is paid beside it.
    fn admit_attempt(
        &mut self,
        now: Micros,
        flight: &mut InFlight,
        due: Micros,
        last: Cost,
    ) -> Resend {
        if self.overrun || now - due >= MAX_WAIT_FOR_MONEY {
            return Resend::Never;
        }
        if now < due {
            return Resend::Wait(due);
        }
        if now >= self.lease_end || !self.reserve(&mut flight.claimed, last.possible()) {
            return Resend::Wait(due + MAX_WAIT_FOR_MONEY);
        }
        self.budget.settle(last.possible(), last.possible());
        let tally = self.recorder.tally(self.clock.to_run(now), &flight.claimed);
        tally.add_cost(last);
        tally.add(Count::WithoutUsage, (last.possible() > Money::ZERO).into());
        Resend::Send
    }
}

#[cfg(test)]
mod tests {
    use common::{Ending, Failure};

    use super::*;

    fn failed(kind: ErrorKind, status: Option<u16>) -> Reply {
        let ending = Ending::Failed(Failure { kind, message: String::new() });
        Reply { ending, status, asked_for_stream: true, ..Reply::default() }
    }

    fn wait_ms(reply: &Reply, retries_so_far: u32) -> Option<u64> {
        sdk_wait(reply, retries_so_far, Key(0)).map(|wait| wait.0 / 1000)
    }

    #[test]
    fn only_what_an_sdk_retries_is_retried() {
        let retried = |status| wait_ms(&failed(ErrorKind::ServerError, status), 0).is_some();
        assert_eq!([408, 409, 429, 500, 529].map(Some).map(retried), [true; 5]);
        assert_eq!([301, 400, 401, 404, 422].map(Some).map(retried), [false; 5]);
        assert!(retried(None));

        let cut = failed(ErrorKind::CutStream, Some(200));
        assert_eq!(wait_ms(&cut, 0), None);
        assert_eq!(wait_ms(&Reply { asked_for_stream: false, ..cut }, 0), Some(500));
        for (status, should_retry) in [(400, true), (503, false)] {
            let reply = Reply {
                should_retry: Some(should_retry),
                ..failed(ErrorKind::ServerError, Some(status))
            };
            assert_eq!(wait_ms(&reply, 0).is_some(), should_retry);
        }
    }

    #[test]
    fn waits_double_up_to_eight_seconds_unless_the_server_names_one() {
        let reply = failed(ErrorKind::RateLimited, Some(429));
        assert_eq!(
            [0, 1, 2, 4, 9].map(|retries| wait_ms(&reply, retries)),
            [500, 1000, 2000, 8000, 8000].map(Some)
        );
        assert_eq!(sdk_wait(&reply, 0, Key(124_999)), Some(Micros(375_001)));
        let asking = |seconds| {
            wait_ms(&Reply { retry_after: Some(Micros::from_secs(seconds)), ..reply.clone() }, 0)
        };
        assert_eq!([0, 30, 121].map(asking), [Some(500), Some(30_000), None]);
    }
}

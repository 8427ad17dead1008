//! One request, from the first byte out to the last byte in.

use std::future::poll_fn;
use std::time::Duration;

use common::plan::{CancelAfter, Timeouts};
use common::{Ending, ErrorKind, Failure, Micros, Reply};
use http::HeaderValue;
use tokio::task::spawn_local;
use tokio::time::timeout;

use crate::clock::Clock;
use crate::decode::{Decoder, Expected, Part, Stop};
use crate::net::{
    Head, Origin, Pool, Progress, Request, Transfer, Trouble, header, status_failure,
};
use crate::route::Route;
use crate::{Prepared, SendOptions};

/// How long usage and the end marker may take after the finish reason.
const TRAILER_WAIT: Micros = Micros::from_secs(10);
const ERROR_BODY_WAIT: Micros = Micros::from_secs(5);
const MAX_ERROR_BYTES: usize = 64 << 10;
/// How long the caller waits for the body to end after the end marker. A user's next request
/// then finds its connection free.
const BRIEF_DRAIN: Micros = Micros::from_millis(5);
/// How long the connection is given after that, with nobody waiting.
const MAX_DRAIN: Duration = Duration::from_secs(2);
const MAX_DRAINED_BYTES: usize = 64 << 10;
/// A connection that dies later than this was alive when the request came.
const STALE_WITHIN: Micros = Micros::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Alarm {
    Cancel,
    FirstToken,
    Idle,
    Total,
}

/// Why reading stopped.
enum Halt {
    BodyEnd,
    /// More bytes would change nothing.
    Enough,
    Alarm(Alarm),
    Trouble(Trouble),
}

pub struct Exchange<'a> {
    route: &'a Route,
    prepared: &'a Prepared,
    timeouts: &'a Timeouts,
    traceparent: Option<HeaderValue>,
    fresh_connection: bool,
    cancel_at: Micros,
    clock: Clock,
    decoder: Decoder,
    head: Option<Head>,
    /// When a status that is no success came, and the body so far.
    refusal: Option<(Micros, Vec<u8>)>,
    connect: Option<Micros>,
    stale_connection: bool,
    stop: Stop,
    stopped_at: Micros,
}

impl<'a> Exchange<'a> {
    pub fn new(
        route: &'a Route,
        prepared: &'a Prepared,
        options: SendOptions,
        timeouts: &'a Timeouts,
    ) -> Self {
        let (cancel_at, cancel_after) = match options.cancel {
            Some(CancelAfter::Time(time)) => (time, None),
            Some(CancelAfter::TextEvents(count)) => (Micros::NEVER, Some(count as usize)),
            None => (Micros::NEVER, None),
        };
        let expected = Expected {
            stream: route.stream,
            keep_text: options.keep_text,
            output_limit: prepared.bound.output,
            max_text_events: options.max_text_events,
            cancel_after,
        };
        Self {
            route,
            prepared,
            timeouts,
            traceparent: options.traceparent.and_then(|value| value.try_into().ok()),
            fresh_connection: options.fresh_connection,
            cancel_at,
            clock: Clock::new(options.started),
            decoder: Decoder::new(route.dialect.clone(), expected),
            head: None,
            refusal: None,
            connect: None,
            stale_connection: false,
            stop: Stop::BodyEnd,
            stopped_at: Micros::ZERO,
        }
    }

    pub async fn run(&mut self, pool: &Pool) {
        // Goes round again only for a request that the server never took, each time with a lower
        // stream limit, and a request that is alone on its connection never does.
        loop {
            let (mut transfer, origin) = match self.begin(pool).await {
                Ok(begun) => begun,
                Err(ending) => return self.stop(Stop::Early(ending)),
            };
            if let Origin::Opened(time) = origin {
                self.connect = Some(time);
            }
            let halt = self.read(&mut transfer).await;
            if matches!(halt, Halt::Trouble(Trouble::Crowded)) {
                continue;
            }
            let stop = self.stop_for(&halt, &transfer, origin);
            self.stop(stop);
            let was_stream = self.decoder.is_stream();
            return match halt {
                Halt::BodyEnd => transfer.release(was_stream),
                Halt::Enough if self.decoder.has_ended() => self.drain(transfer, was_stream).await,
                _ => {}
            };
        }
    }

    pub fn into_reply(self) -> Reply {
        let is_stream = self.decoder.is_stream();
        let mut reply = self.decoder.finish(self.stop, self.stopped_at);
        reply.connect = self.connect;
        reply.stale_connection = self.stale_connection;
        if let Some(head) = self.head {
            head.add_to(&mut reply, is_stream);
        }
        reply
    }

    fn stop(&mut self, stop: Stop) {
        (self.stop, self.stopped_at) = (stop, self.clock.now());
    }

    async fn begin(&mut self, pool: &Pool) -> Result<(Transfer, Origin), Ending> {
        let head = self.route.head.borrow().clone();
        let (deadline, alarm) = self.deadline();
        let request = Request {
            head: &head,
            traceparent: self.traceparent.as_ref(),
            body: &self.prepared.body,
            fresh_connection: self.fresh_connection,
        };
        let begun = self.clock.until(deadline, pool.begin(request)).await;
        let url = || self.route.shown_url();
        match begun {
            Some(begun) => begun.map_err(|trouble| Ending::Failed(trouble.before_reply(url()))),
            None if alarm == Alarm::Cancel => Err(Ending::Cancelled),
            None => {
                let message = format!("cannot connect to {}: no answer in {deadline}", url());
                Err(Ending::Failed(Failure { kind: ErrorKind::Connect, message }))
            }
        }
    }

    async fn read(&mut self, transfer: &mut Transfer) -> Halt {
        let started = self.clock.started;
        let mut last_read = None;
        loop {
            let (deadline, alarm) = self.deadline();
            // A server that never pauses would never let the timer be looked at.
            if last_read > Some(deadline) {
                return Halt::Alarm(alarm);
            }
            let Self { clock, decoder, head, refusal, route, .. } = self;
            let had_head = head.is_some();
            // All that one read brings came at once, however long it takes to decode.
            let mut arrived = None;
            let mut on_part = |part: Part| {
                let now = *arrived.get_or_insert_with(|| Micros::from(started.elapsed()));
                match (part, &mut *refusal) {
                    (Part::Data(bytes), None) if !decoder.is_done() => decoder.feed(bytes, now),
                    (Part::Data(_), None) => {}
                    (Part::Data(bytes), Some((_, body))) => body.extend_from_slice(bytes),
                    (Part::Head(status, headers), refusal) => {
                        decoder
                            .set_content_type(&header(headers, "content-type").unwrap_or_default());
                        *head = Some(Head::new(status, headers, route.backend_header.as_ref()));
                        *refusal = (!status.is_success()).then(|| (now, Vec::new()));
                    }
                }
            };
            let read = poll_fn(|context| transfer.poll_read(context, &mut on_part));
            let progress =
                clock.until_from(last_read.unwrap_or(Micros::NEVER), deadline, read).await;
            last_read = arrived.or_else(|| Some(clock.now()));
            if let Some(head) = head.as_ref().filter(|_| !had_head) {
                transfer.note_head(head);
            }
            let has_enough = match refusal {
                Some((_, body)) => body.len() >= MAX_ERROR_BYTES,
                None => decoder.is_done(),
            };
            match progress {
                Some(Ok(Progress::More)) if has_enough => return Halt::Enough,
                Some(Ok(Progress::More)) => {}
                Some(Ok(Progress::BodyEnd)) => return Halt::BodyEnd,
                Some(Err(trouble)) => return Halt::Trouble(trouble),
                None => return Halt::Alarm(alarm),
            }
        }
    }

    fn stop_for(&mut self, halt: &Halt, transfer: &Transfer, origin: Origin) -> Stop {
        let failed = |failure| Stop::Early(Ending::Failed(failure));
        if let (Some(head), Some((_, body))) = (&self.head, &self.refusal) {
            return failed(status_failure(head, body, self.route.shown_url()));
        }
        match halt {
            Halt::BodyEnd | Halt::Enough => Stop::BodyEnd,
            Halt::Alarm(alarm) => {
                if self.head.is_none() && *alarm != Alarm::Cancel {
                    transfer.note_silence();
                }
                Stop::Early(self.ending_for(*alarm))
            }
            Halt::Trouble(_) if self.decoder.is_done() => Stop::BodyEnd,
            Halt::Trouble(trouble) if self.head.is_some() => failed(trouble.mid_reply()),
            Halt::Trouble(trouble) => {
                self.stale_connection = origin == Origin::Reused
                    && matches!(trouble, Trouble::Broken(_))
                    && self.clock.now() < STALE_WITHIN;
                if self.stale_connection {
                    transfer.note_stale();
                }
                failed(trouble.before_reply(self.route.shown_url()))
            }
        }
    }

    /// Reads to the end of the body, without which the connection would close.
    async fn drain(&mut self, mut transfer: Transfer, was_stream: bool) {
        let deadline = self.stopped_at + BRIEF_DRAIN;
        match self.clock.until(deadline, reaches_end(&mut transfer)).await {
            Some(true) => transfer.release(was_stream),
            Some(false) => {}
            None => drop(spawn_local(async move {
                if timeout(MAX_DRAIN, reaches_end(&mut transfer)).await == Ok(true) {
                    transfer.release(was_stream);
                }
            })),
        }
    }

    /// The next moment at which to give up, and why.
    fn deadline(&self) -> (Micros, Alarm) {
        let timeouts = self.timeouts;
        let total = (timeouts.total, Alarm::Total);
        if let Some((since, _)) = self.refusal {
            return total.min((since + ERROR_BODY_WAIT, Alarm::Total));
        }
        if let Some(since) = self.decoder.complete_since() {
            let wait = timeouts.idle.map_or(TRAILER_WAIT, |idle| idle.min(TRAILER_WAIT));
            return total.min((since + wait, Alarm::Idle));
        }
        let of_text = match self.decoder.last_text() {
            Some(last) => timeouts.idle.map(|idle| (last + idle, Alarm::Idle)),
            None if self.route.stream => timeouts.first_token.map(|time| (time, Alarm::FirstToken)),
            None => None,
        };
        total.min(of_text.unwrap_or(total)).min((self.cancel_at, Alarm::Cancel))
    }

    fn ending_for(&self, alarm: Alarm) -> Ending {
        let Timeouts { total, first_token, idle, .. } = *self.timeouts;
        let message = match alarm {
            Alarm::Cancel => return Ending::Cancelled,
            Alarm::FirstToken => format!("no first token in {}", first_token.unwrap_or_default()),
            Alarm::Idle => format!("no further token for {}", idle.unwrap_or_default()),
            Alarm::Total => format!("the reply was not complete in {total}"),
        };
        Ending::Failed(Failure { kind: ErrorKind::Timeout, message })
    }
}

async fn reaches_end(transfer: &mut Transfer) -> bool {
    let mut bytes = 0;
    while bytes < MAX_DRAINED_BYTES {
        let mut count = |part: Part| {
            if let Part::Data(data) = part {
                bytes += data.len();
            }
        };
        match poll_fn(|context| transfer.poll_read(context, &mut count)).await {
            Ok(Progress::More) => {}
            Ok(Progress::BodyEnd) => return true,
            Err(_) => break,
        }
    }
    false
}

//! One request, from the first byte out to the last byte in.

use std::time::Duration;

use bytes::Bytes;
use common::plan::{CancelAfter, Timeouts};
use common::{Ending, ErrorKind, Failure, Micros, Reply};
use futures_util::{Stream, StreamExt};
use http::{HeaderValue, Method};
use reqwest::Request;
use tokio::task::spawn_local;
use tokio::time::timeout;

use crate::decode::{Decoder, Expected, Stop};
use crate::net::{Attempt, ResponseHead, Transport, TransportError, status_failure};
use crate::request::{Prepared, SendOptions};
use crate::route::{RequestHead, Route};
use crate::timer::Timer;

/// How long usage and the end marker may take after the finish reason.
const TRAILER_WAIT: Micros = Micros::from_secs(10);
const ERROR_BODY_WAIT: Micros = Micros::from_secs(5);
const MAX_ERROR_BYTES: usize = 64 << 10;
/// How long the caller waits for the body to end after the end marker, so that the user's next
/// request finds the connection free.
const BRIEF_DRAIN: Micros = Micros::from_millis(5);
/// How long draining goes on in the background after that.
const MAX_DRAIN: Duration = Duration::from_secs(2);
const MAX_DRAINED_BYTES: usize = 64 << 10;
/// For a stream that HTTP/2 refuses. The last try has a connection of its own.
const MAX_TRIES: u32 = 3;

trait Body: Stream<Item = reqwest::Result<Bytes>> + Unpin + 'static {}
impl<T: Stream<Item = reqwest::Result<Bytes>> + Unpin + 'static> Body for T {}

/// Which of a request's deadlines has passed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Expiry {
    Cancel,
    FirstToken,
    Idle,
    Total,
}

/// Why reading the body stopped.
enum ReadEnd {
    BodyEnd,
    /// More bytes would change nothing.
    Done,
    Expired(Expiry),
    Failed(TransportError),
}

pub struct Exchange<'a> {
    route: &'a Route,
    prepared: &'a Prepared,
    timeouts: &'a Timeouts,
    traceparent: Option<HeaderValue>,
    fresh_connection: bool,
    cancel_at: Micros,
    timer: Timer,
    decoder: Decoder,
    head: Option<ResponseHead>,
    /// For a status that is not a success: when it came, and the body so far.
    error_body: Option<(Micros, Vec<u8>)>,
    connect: Option<Micros>,
    held_back: bool,
    stale_connection: bool,
    refused_stream: bool,
    refused_tries: u32,
    local_shortage: bool,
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
            output_limit: prepared.output_limit,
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
            timer: Timer::new(options.started),
            decoder: Decoder::new(route.dialect.clone(), expected),
            head: None,
            error_body: None,
            connect: None,
            held_back: false,
            stale_connection: false,
            refused_stream: false,
            refused_tries: 0,
            local_shortage: false,
            stop: Stop::BodyEnd,
            stopped_at: Micros::ZERO,
        }
    }

    pub async fn run(&mut self, transport: &Transport) {
        // Boxed, so that an open stream does not keep the memory that sending took.
        let Some((attempt, mut body)) = Box::pin(self.send(transport)).await else { return };
        let end = self.read(&mut body).await;
        self.stop(self.stop_for(&end));
        match end {
            ReadEnd::BodyEnd => attempt.finish(self.decoder.is_stream()).await,
            ReadEnd::Done if self.decoder.has_ended() => self.drain(attempt, body).await,
            _ => {}
        }
    }

    pub fn into_reply(self) -> Reply {
        let is_stream = self.decoder.is_stream();
        let mut reply = Reply {
            asked_for_stream: self.route.stream,
            connect: self.connect,
            held_back: self.held_back,
            stale_connection: self.stale_connection,
            refused_stream: self.refused_stream,
            refused_tries: self.refused_tries,
            local_shortage: self.local_shortage,
            ..self.decoder.finish(self.stop, self.stopped_at)
        };
        if let Some(head) = self.head {
            head.add_to(&mut reply, is_stream);
        }
        reply
    }

    fn stop(&mut self, stop: Stop) {
        (self.stop, self.stopped_at) = (stop, self.timer.now());
    }

    fn request(&self) -> Request {
        let RequestHead { url, mut headers } = self.route.head_for(self.prepared.ids);
        if let Some(traceparent) = self.traceparent.clone() {
            headers.insert("traceparent", traceparent);
        }
        let mut request = Request::new(Method::POST, url);
        *request.headers_mut() = headers;
        request
    }

    /// Gives the response's body, or stops the exchange if no response comes.
    async fn send(&mut self, transport: &Transport) -> Option<(Attempt, impl Body + use<>)> {
        let (deadline, expiry) = self.deadline();
        let mut tries = 0;
        let (attempt, response) = loop {
            tries += 1;
            let (attempt, client) = transport.begin(self.fresh_connection || tries == MAX_TRIES);
            let body = self.prepared.body.pieces();
            let sending = transport.send(&attempt, client, self.request(), body);
            let response = self.timer.until(deadline, sending).await;
            self.connect = attempt.connect_time().or(self.connect);
            self.held_back |= attempt.is_held_back();
            self.refused_stream = matches!(&response, Some(Err(error)) if error.is_unprocessed());
            self.refused_tries += u32::from(self.refused_stream);
            if !self.refused_stream || tries == MAX_TRIES {
                break (attempt, response);
            }
        };
        let url = &self.route.shown_url;
        let ending = match response {
            Some(Ok(response)) => {
                let head = ResponseHead::new(&response, self.route.backend_header.as_ref());
                transport.note_response(&attempt, &head);
                if let Some(name) =
                    head.unknown_encoding.as_ref().filter(|_| head.status.is_success())
                {
                    let message = format!(
                        "the reply is compressed with {name}; only plain `gzip` and `deflate` are read"
                    );
                    self.stop(Stop::Early(Ending::Failed(Failure {
                        kind: ErrorKind::Malformed,
                        message,
                    })));
                    return None;
                }
                if head.is_labelled_as_stream {
                    self.decoder.label_as_stream();
                }
                self.error_body = (!head.status.is_success()).then(|| (self.timer.now(), vec![]));
                self.head = Some(head);
                return Some((attempt, response.bytes_stream()));
            }
            Some(Err(error)) => {
                self.local_shortage = matches!(error, TransportError::LocalShortage(_));
                self.stale_connection = transport.note_failure(&attempt, &error).await;
                Ending::Failed(error.before_reply(url))
            }
            None if attempt.is_sent() || self.held_back || expiry == Expiry::Cancel => {
                self.ending_for(expiry)
            }
            None => {
                let message = format!("cannot connect to {url}: no answer in {deadline}");
                Ending::Failed(Failure { kind: ErrorKind::Connect, message })
            }
        };
        self.stop(Stop::Early(ending));
        None
    }

    async fn read(&mut self, body: &mut impl Body) -> ReadEnd {
        let mut now = self.timer.now();
        loop {
            let (deadline, expiry) = self.deadline();
            // If data is always ready the timer is never polled, so the time is checked here too.
            if now > deadline {
                return ReadEnd::Expired(expiry);
            }
            let chunk = match self.timer.until_from(now, deadline, body.next()).await {
                Some(Some(Ok(chunk))) => chunk,
                Some(Some(Err(error))) => {
                    let error =
                        self.head.as_ref().and_then(|it| TransportError::of_body(error, it));
                    return error.map_or(ReadEnd::BodyEnd, ReadEnd::Failed);
                }
                Some(None) => return ReadEnd::BodyEnd,
                None => return ReadEnd::Expired(expiry),
            };
            now = self.timer.now();
            let is_done = match &mut self.error_body {
                Some((_, bytes)) => {
                    bytes.extend_from_slice(&chunk);
                    bytes.len() >= MAX_ERROR_BYTES
                }
                None => {
                    self.decoder.feed(&chunk, now);
                    self.decoder.is_done()
                }
            };
            if is_done {
                return ReadEnd::Done;
            }
        }
    }

    fn stop_for(&self, end: &ReadEnd) -> Stop {
        let failed = |failure| Stop::Early(Ending::Failed(failure));
        if let (Some(head), Some((_, body))) = (&self.head, &self.error_body) {
            return failed(status_failure(head, body, &self.route.shown_url));
        }
        match end {
            ReadEnd::BodyEnd | ReadEnd::Done => Stop::BodyEnd,
            ReadEnd::Expired(expiry) => Stop::Early(self.ending_for(*expiry)),
            ReadEnd::Failed(error) => failed(error.mid_reply()),
        }
    }

    /// Reads to the end of the body, without which an HTTP/1.1 connection would close.
    async fn drain(&mut self, attempt: Attempt, mut body: impl Body) {
        let was_stream = self.decoder.is_stream();
        match self.timer.until(self.stopped_at + BRIEF_DRAIN, discard(&mut body)).await {
            Some(()) => attempt.finish(was_stream).await,
            None => drop(spawn_local(async move {
                let _ = timeout(MAX_DRAIN, discard(&mut body)).await;
                attempt.finish(was_stream).await;
            })),
        }
    }

    /// The next moment at which to give up, and why.
    fn deadline(&self) -> (Micros, Expiry) {
        let timeouts = self.timeouts;
        let total = (timeouts.total, Expiry::Total);
        if let Some((since, _)) = self.error_body {
            return total.min((since + ERROR_BODY_WAIT, Expiry::Total));
        }
        if let Some(cut_at) = self.decoder.cut_at() {
            return (cut_at, Expiry::Cancel);
        }
        if let Some(since) = self.decoder.complete_since() {
            let wait = timeouts.idle.map_or(TRAILER_WAIT, |idle| idle.min(TRAILER_WAIT));
            return total.min((since + wait, Expiry::Idle));
        }
        let of_text = match self.decoder.last_text() {
            Some(last) => timeouts.idle.map(|idle| (last + idle, Expiry::Idle)),
            None if self.route.stream => {
                timeouts.first_token.map(|time| (time, Expiry::FirstToken))
            }
            None => None,
        };
        total.min(of_text.unwrap_or(total)).min((self.cancel_at, Expiry::Cancel))
    }

    fn ending_for(&self, expiry: Expiry) -> Ending {
        let Timeouts { total, first_token, idle, .. } = *self.timeouts;
        let message = match expiry {
            Expiry::Cancel => return Ending::Cancelled,
            Expiry::FirstToken => format!("no first token in {}", first_token.unwrap_or_default()),
            Expiry::Idle => format!("no further token for {}", idle.unwrap_or_default()),
            Expiry::Total => format!("the reply was not complete in {total}"),
        };
        Ending::Failed(Failure { kind: ErrorKind::Timeout, message })
    }
}

async fn discard(body: &mut impl Body) {
    let mut bytes = 0;
    while bytes < MAX_DRAINED_BYTES
        && let Some(Ok(chunk)) = body.next().await
    {
        bytes += chunk.len();
    }
}

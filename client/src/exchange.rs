//! One request, from the first byte out to the last byte in.

use std::rc::Rc;
use std::time::Duration;

use common::plan::{CancelAfter, Timeouts};
use common::{Ending, ErrorKind, Failure, Micros, Reply};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method};
use reqwest::{Body, Request, Response};
use tokio::task::spawn_local;
use tokio::time::timeout;

use crate::clock::Clock;
use crate::decode::{Decoder, Expected, Stop};
use crate::net::{
    Head, Lease, Pool, Upload, cause_of, is_refused_stream, is_reset_stream, status_failure,
    transport_failure,
};
use crate::route::{Address, Route};
use crate::{Prepared, SendOptions};

/// How long usage and the end marker may take after the finish reason.
const TRAILER_WAIT: Micros = Micros::from_secs(10);
const ERROR_BODY_WAIT: Micros = Micros::from_secs(5);
const MOST_ERROR_BYTES: usize = 64 << 10;
/// How long the caller waits for the body to end after the end marker. A user's next request
/// then finds its connection free.
const BRIEF_DRAIN: Micros = Micros::from_millis(5);
/// How long the connection is given after that, with nobody waiting.
const LONGEST_DRAIN: Duration = Duration::from_secs(2);
const MOST_DRAINED_BYTES: usize = 64 << 10;
/// An HTTP/2 request that has not started to go out by now is waiting for a free stream.
const HELD_BACK: Micros = Micros::from_millis(20);
/// A connection that dies later than this was alive when the request came.
const STALE_WITHIN: Micros = Micros::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Alarm {
    Cancel,
    FirstToken,
    Idle,
    Total,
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
            most_text_events: options.most_text_events,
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
            connect: None,
            stale_connection: false,
            stop: Stop::BodyEnd,
            stopped_at: Micros::ZERO,
        }
    }

    pub async fn run(&mut self, pool: &Rc<Pool>) {
        let (lease, mut response) = match self.open(pool).await {
            Ok(opened) => opened,
            Err(ending) => return self.stop(Stop::Early(ending)),
        };
        let head = self.take_head(&mut response);
        if head.is_llama_cpp {
            lease.note_closes_after_streams();
        }
        if head.status.is_success() {
            self.head = Some(head);
            let reached_end = self.read_reply(&mut response).await;
            let was_stream = self.decoder.is_stream();
            if reached_end {
                lease.release(was_stream).await;
            } else if self.decoder.has_ended() {
                self.drain(lease, response, was_stream).await;
            }
        } else {
            let (body, reached_end) = self.read_error(&mut response).await;
            let failure = status_failure(&head, &body, self.route.shown_url());
            self.stop(Stop::Early(Ending::Failed(failure)));
            self.head = Some(head);
            if reached_end {
                lease.release(false).await;
            }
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

    /// Sends the request and waits for the response's headers.
    async fn open(&mut self, pool: &Rc<Pool>) -> Result<(Lease, Response), Ending> {
        let url = self.route.shown_url();
        // Goes round again only for a request that the server never took, each time with a lower
        // stream limit, and a request that is alone on its connection never does.
        loop {
            let lease = pool.lease(self.fresh_connection);
            let lease = lease.map_err(|error| Ending::Failed(transport_failure(&error, url)))?;
            let Some(outcome) = self.try_on(&lease).await? else {
                lease.note_stream_limit();
                continue;
            };
            let is_reused = lease.is_reused();
            self.connect = lease.claim_connect_time();

            let error = match outcome {
                Ok(response) => {
                    if is_reused {
                        lease.note_reuse_worked();
                    }
                    return Ok((lease, response));
                }
                Err(error) => error,
            };
            let failure = transport_failure(&error, url);
            if !is_reset_stream(&error) {
                lease.retire();
                if is_reused && failure.kind == ErrorKind::Reset && self.clock.now() < STALE_WITHIN
                {
                    self.stale_connection = true;
                    lease.note_reuse_failed();
                }
            }
            return Err(Ending::Failed(failure));
        }
    }

    /// `None` if the connection has no stream free, and so the server did not get the request.
    async fn try_on(&mut self, lease: &Lease) -> Result<Option<reqwest::Result<Response>>, Ending> {
        let body = self.prepared.body.clone();
        let (body, mut may_be_held) = if lease.is_shared() {
            let (upload, rest) = Upload::new(body);
            (Body::wrap(upload), Some(rest))
        } else {
            (body.into(), None)
        };
        let mut response = std::pin::pin!(lease.client().execute(self.request(body)));
        let (deadline, alarm) = self.deadline();

        loop {
            let was_connected = may_be_held.is_some() && lease.has_connected();
            let check_at =
                may_be_held.as_ref().map_or(Micros::NEVER, |_| self.clock.now() + HELD_BACK);
            match self.clock.until(deadline.min(check_at), &mut response).await {
                Some(Err(error)) if lease.is_shared() && is_refused_stream(&error) => {
                    return Ok(None);
                }
                Some(outcome) => return Ok(Some(outcome)),
                None if deadline <= check_at => break,
                None => {
                    if let Some(rest) = may_be_held.take_if(|_| was_connected)
                        && rest.withdraw_if_held().await
                    {
                        return Ok(None);
                    }
                }
            }
        }
        self.connect = lease.claim_connect_time();
        if alarm == Alarm::Cancel {
            return Err(Ending::Cancelled);
        }
        // The connection may be dead, and an HTTP/2 one would take further requests down too.
        lease.retire();
        if lease.has_connected() {
            return Err(self.ending_for(alarm));
        }
        let message =
            format!("cannot connect to {}: no answer in {deadline}", self.route.shown_url());
        Err(Ending::Failed(Failure { kind: ErrorKind::Connect, message }))
    }

    fn request(&self, body: Body) -> Request {
        let Address { url, mut headers } = self.route.signed.borrow().clone();
        if let Some(traceparent) = &self.traceparent {
            headers.insert("traceparent", traceparent.clone());
        }
        let mut request = Request::new(Method::POST, url);
        *request.headers_mut() = headers;
        *request.body_mut() = Some(body);
        request
    }

    /// The headers are dropped here, as they keep a whole read buffer alive.
    fn take_head(&mut self, response: &mut Response) -> Head {
        let headers = std::mem::take(response.headers_mut());
        let content_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        self.decoder.set_content_type(content_type.unwrap_or_default());
        Head::new(response.status(), &headers, self.route.backend_header.as_ref())
    }

    /// Returns whether the body was read to its end.
    async fn read_reply(&mut self, response: &mut Response) -> bool {
        let mut now = Micros::ZERO;
        let (stop, reached_end) = loop {
            let (deadline, alarm) = self.deadline();
            // A server that never pauses would never let the timer be looked at.
            if now > deadline {
                break (Stop::Early(self.ending_for(alarm)), false);
            }
            match self.clock.until(deadline, response.chunk()).await {
                Some(Ok(Some(chunk))) => {
                    now = self.clock.now();
                    self.decoder.feed(&chunk, now);
                    if self.decoder.is_done() {
                        break (Stop::BodyEnd, false);
                    }
                }
                Some(Ok(None)) => break (Stop::BodyEnd, true),
                Some(Err(error)) => {
                    let message = format!("the connection broke mid-reply: {}", cause_of(&error));
                    let failure = Failure { kind: ErrorKind::CutStream, message };
                    break (Stop::Early(Ending::Failed(failure)), false);
                }
                None => break (Stop::Early(self.ending_for(alarm)), false),
            }
        };
        self.stop(stop);
        reached_end
    }

    /// Returns as much of the body as came in time, and whether that was all of it.
    async fn read_error(&mut self, response: &mut Response) -> (Vec<u8>, bool) {
        let deadline = self.timeouts.total.min(self.clock.now() + ERROR_BODY_WAIT);
        let mut body = Vec::new();
        while body.len() < MOST_ERROR_BYTES {
            match self.clock.until(deadline, response.chunk()).await {
                Some(Ok(Some(chunk))) => body.extend_from_slice(&chunk),
                Some(Ok(None)) => return (body, true),
                Some(Err(_)) | None => break,
            }
        }
        (body, false)
    }

    /// Reads to the end of the body, without which the connection would close.
    async fn drain(&mut self, lease: Lease, mut response: Response, was_stream: bool) {
        let deadline = self.stopped_at + BRIEF_DRAIN;
        match self.clock.until(deadline, reaches_end(&mut response)).await {
            Some(true) => lease.release(was_stream).await,
            Some(false) => {}
            None => drop(spawn_local(async move {
                if timeout(LONGEST_DRAIN, reaches_end(&mut response)).await == Ok(true) {
                    lease.release(was_stream).await;
                }
            })),
        }
    }

    /// The next moment at which to give up, and why.
    fn deadline(&self) -> (Micros, Alarm) {
        let timeouts = self.timeouts;
        let total = (timeouts.total, Alarm::Total);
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

async fn reaches_end(response: &mut Response) -> bool {
    let mut bytes = 0;
    while bytes < MOST_DRAINED_BYTES {
        match response.chunk().await {
            Ok(Some(chunk)) => bytes += chunk.len(),
            Ok(None) => return true,
            Err(_) => break,
        }
    }
    false
}

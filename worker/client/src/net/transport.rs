//! Chooses the reqwest client for each request to one endpoint.
//!
//! A client pools its connections for ever, and puts all its HTTP/2 streams on one. So a client is
//! replaced when the connection lifetime is up, and HTTP/2 has one for each connection.

use std::cell::{Cell, OnceCell, RefCell};
use std::future::{pending, poll_fn};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::{Duration, Instant};

use bytes::Bytes;
use common::Micros;
use reqwest::{Request, Response};
use tokio::time::sleep;

use super::connector::Connector;
use super::failures::TransportError;
use super::headers::ResponseHead;
use super::hooks::{CONNECT, Connect, UploadState};
use super::stream_limit::StreamLimit;
use crate::error::ConfigError;

/// A server that closes a connection without reading from it does so within this time.
const CLOSE_DELAY: Duration = Duration::from_millis(50);
/// A stream is held back if it is still waiting at this many checks. Each check lets the
/// connection's tasks run, so a busy thread is not mistaken for the server's limit.
const HELD_BACK_CHECKS: u32 = 8;
const CHECK_INTERVAL: Duration = Duration::from_millis(4);

/// What an HTTP/1.1 endpoint does with a connection once it has streamed a reply on it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum AfterStream {
    Unknown,
    KeepsOpen,
    Closes,
}

/// What the requests on one client share.
#[derive(Default)]
struct ClientState {
    in_flight: Cell<usize>,
    is_connected: Arc<AtomicBool>,
    /// When the last reply ended, if it was a stream.
    stream_ended: Cell<Option<Instant>>,
}

struct PoolingClient {
    client: reqwest::Client,
    created: Instant,
    state: Rc<ClientState>,
}

pub struct Transport {
    pub connector: Connector,
    lifetime: Duration,
    stream_limit: Cell<StreamLimit>,
    after_stream: Cell<AfterStream>,
    /// A connect takes at least one round trip.
    least_connect_time: Cell<Option<Micros>>,
    /// Measured when it is first needed.
    round_trip: tokio::sync::OnceCell<Option<Micros>>,
    pooling: RefCell<Vec<PoolingClient>>,
    /// Opens a connection for each request.
    single_use: RefCell<OnceCell<reqwest::Client>>,
}

impl Transport {
    pub fn new(connector: Connector, lifetime: Option<Micros>) -> Result<Self, ConfigError> {
        let after_stream =
            if connector.http2 { AfterStream::KeepsOpen } else { AfterStream::Unknown };
        Ok(Self {
            single_use: RefCell::new(connector.client(0, Arc::default())?.into()),
            connector,
            lifetime: lifetime.map_or(Duration::MAX, Duration::from),
            stream_limit: StreamLimit::new().into(),
            after_stream: after_stream.into(),
            least_connect_time: Cell::default(),
            round_trip: tokio::sync::OnceCell::new(),
            pooling: RefCell::default(),
        })
    }

    /// Connections that logged in with another password take no more requests.
    pub fn set_proxy_login(&self, login: Option<String>) {
        if self.connector.proxy_login.replace(login.clone()) != login {
            self.pooling.take();
            self.single_use.take();
        }
    }

    /// Chooses a client for one request, which counts against it until the attempt is dropped.
    pub fn begin(&self, fresh_connection: bool) -> (Attempt, reqwest::Client) {
        let may_reuse = !fresh_connection && !self.lifetime.is_zero();
        let pooling = if may_reuse { self.pooling_client() } else { None };
        let (client, state) = pooling.unwrap_or_else(|| {
            let single_use = self.single_use.borrow();
            (single_use.get_or_init(|| self.new_client(0, Arc::default())).clone(), Rc::default())
        });
        let attempt = Attempt {
            ahead: state.in_flight.replace(state.in_flight.get() + 1),
            was_connected: state.is_connected.load(Relaxed) || !self.connector.http2,
            stream_ended: state.stream_ended.get(),
            state,
            connect: Rc::default(),
            upload: UploadState::default(),
            is_held_back: Cell::new(false),
        };
        (attempt, client)
    }

    fn pooling_client(&self) -> Option<(reqwest::Client, Rc<ClientState>)> {
        let (mut clients, now) = (self.pooling.borrow_mut(), Instant::now());
        clients.retain(|client| now - client.created < self.lifetime);
        let max_streams =
            if self.connector.http2 { self.stream_limit.get().get() } else { usize::MAX };
        let with_room = clients.iter().position(|it| it.state.in_flight.get() < max_streams);
        let index = with_room.unwrap_or_else(|| {
            let state = Rc::<ClientState>::default();
            let client = self.new_client(usize::MAX, state.is_connected.clone());
            clients.push(PoolingClient { client, created: now, state });
            clients.len() - 1
        });
        let PoolingClient { client, state, .. } = &clients[index];
        // With a server that closes, reuse is tried only when any close has had time to arrive.
        // If the connection is still open then, the server keeps them open after all.
        let is_safe = self.after_stream.get() != AfterStream::Closes
            || state.in_flight.get() == 0
                && state.stream_ended.get().is_none_or(|ended| now - ended >= CLOSE_DELAY);
        is_safe.then(|| (client.clone(), state.clone()))
    }

    fn new_client(&self, max_idle: usize, is_connected: Arc<AtomicBool>) -> reqwest::Client {
        self.connector.client(max_idle, is_connected).expect("these settings have built one before")
    }

    /// Sends the request and waits for the response's head.
    pub async fn send(
        &self,
        attempt: &Attempt,
        client: reqwest::Client,
        mut request: Request,
        body: Vec<Bytes>,
    ) -> Result<Response, TransportError> {
        *request.body_mut() = Some(attempt.upload.track(body));
        let response = CONNECT.scope(attempt.connect.clone(), client.execute(request));
        if !self.connector.http2 {
            return Ok(response.await?);
        }
        let error = tokio::select! {
            biased;
            response = response => match response {
                Ok(response) => return Ok(response),
                Err(error) => error.into(),
            },
            error = self.watch_stream(attempt), if attempt.ahead > 0 => error,
        };
        Err(match error {
            TransportError::Closed(cause) if !attempt.is_sent() => TransportError::NotTaken(cause),
            TransportError::RefusedStream => {
                self.stream_limit.update(|limit| limit.after_refusal(attempt.ahead));
                error
            }
            error => error,
        })
    }

    /// Notices if the server makes a stream wait behind the others on its connection. Returns only
    /// if that connection does not open in time, as hyper would give each stream its own timeout.
    async fn watch_stream(&self, attempt: &Attempt) -> TransportError {
        let (started, mut checks) = (Instant::now(), 0);
        while attempt.upload.is_waiting() {
            if checks == HELD_BACK_CHECKS {
                attempt.is_held_back.set(true);
                self.stream_limit.update(|limit| limit.after_wait(attempt.ahead));
                break;
            }
            if attempt.is_sent() || attempt.state.is_connected.load(Relaxed) {
                checks += 1;
            } else if started.elapsed() > self.connector.timeout {
                return TransportError::connect_timeout();
            }
            sleep(CHECK_INTERVAL).await;
        }
        pending().await
    }

    /// Learns from a response whether the server keeps connections open after streams.
    pub fn note_response(&self, attempt: &Attempt, head: &ResponseHead) {
        if let Connect::Took(time) = attempt.connect.get() {
            self.least_connect_time.update(|least| Some(least.unwrap_or(time).min(time)));
        }
        self.stream_limit.update(|limit| limit.after_response(attempt.ahead));
        if attempt.is_reused() && attempt.stream_ended.is_some() {
            self.after_stream.set(AfterStream::KeepsOpen);
        } else if head.is_llama_cpp_stream {
            self.note_closes_after_streams();
        }
    }

    /// Returns whether the request met a connection that the server had already closed.
    ///
    /// Such a close is on its way when the request leaves, so it arrives within a round trip.
    /// After a later one, the server has read the request and dropped it.
    pub async fn note_failure(&self, attempt: &Attempt, error: &TransportError) -> bool {
        if !matches!(error, TransportError::Closed(_)) || !attempt.is_reused() {
            return false;
        }
        let now = Instant::now();
        let is_stale =
            self.is_within_round_trip(now - attempt.upload.started().unwrap_or(now)).await;
        if is_stale
            && let Some(ended) = attempt.stream_ended
            && self.is_within_round_trip(now - ended).await
        {
            self.note_closes_after_streams();
        }
        is_stale
    }

    /// Allows [`CLOSE_DELAY`] besides. Through a proxy, a whole connect stands for the round trip.
    async fn is_within_round_trip(&self, time: Duration) -> bool {
        let time = Micros::from(time.saturating_sub(CLOSE_DELAY));
        if time == Micros::ZERO || Some(time) > self.least_connect_time.get() {
            return time == Micros::ZERO;
        }
        let round_trip = self.round_trip.get_or_init(|| self.connector.round_trip()).await;
        round_trip.is_none_or(|round_trip| time <= round_trip)
    }

    fn note_closes_after_streams(&self) {
        if self.after_stream.get() == AfterStream::Unknown {
            self.after_stream.set(AfterStream::Closes);
            self.pooling.take();
        }
    }
}

/// One request's use of a client.
pub struct Attempt {
    state: Rc<ClientState>,
    /// How many requests the client already had.
    ahead: usize,
    /// False if the request may have joined an HTTP/2 connection that was still opening.
    was_connected: bool,
    /// As [`ClientState::stream_ended`] was when the request began.
    stream_ended: Option<Instant>,
    connect: Rc<Cell<Connect>>,
    upload: UploadState,
    is_held_back: Cell<bool>,
}

impl Attempt {
    pub fn is_sent(&self) -> bool {
        self.upload.started().is_some()
    }

    /// How long it waited for a connection, if it had to open one.
    pub fn connect_time(&self) -> Option<Micros> {
        match self.connect.get() {
            Connect::NotNeeded => None,
            Connect::Began(began) => Some(self.upload.started()?.duration_since(began).into()),
            Connect::Took(time) => Some(time),
        }
    }

    /// Whether the request went out on a connection that was not opened for it.
    fn is_reused(&self) -> bool {
        self.was_connected && !matches!(self.connect.get(), Connect::Took(_))
    }

    pub fn is_held_back(&self) -> bool {
        self.is_held_back.get()
    }

    /// Ends an attempt whose whole response was read.
    pub async fn finish(self, was_stream: bool) {
        self.state.stream_ended.set(was_stream.then(Instant::now));
        // hyper returns the connection to its pool in a task that is queued behind this one.
        // Without this turn, the user's next request would open another connection.
        let mut has_yielded = false;
        poll_fn(|context| {
            if std::mem::replace(&mut has_yielded, true) {
                return Poll::Ready(());
            }
            context.waker().wake_by_ref();
            Poll::Pending
        })
        .await
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        self.state.in_flight.update(|count| count - 1);
    }
}

//! HTTP/2: requests share connections, but never more of them than the server takes at once.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use common::Micros;
use h2::client::{Builder, ResponseFuture, SendRequest};
use h2::{Reason, RecvStream};
use httparse::Header;
use tokio::sync::Notify;
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::{Dialer, Origin, Progress, Request, Trouble};
use crate::decode::{MAX_HEAD_BYTES, Part};

/// Below the 100 that HTTP/2 advises servers to allow.
const MAX_STREAMS: usize = 64;
/// Bytes are taken as they come, so wide windows cost no memory and never slow the server.
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 32 << 20;
/// Stands for the stream limit until the server's settings come. No server can state it.
const UNSTATED: usize = usize::MAX - 1;

struct Connection {
    opened: Instant,
    sender: OnceCell<SendRequest<Bytes>>,
    /// How long it took to open, until a request claims that.
    connect_time: Cell<Option<Micros>>,
    /// Why it could not be opened, or ended.
    trouble: OnceCell<Trouble>,
    /// Wakes those who wait for the sender, the server's settings or trouble.
    changed: Notify,
    streams: Cell<usize>,
    idle_since: Cell<Instant>,
    is_listed: Cell<bool>,
    is_retired: Cell<bool>,
}

pub struct Pool {
    dialer: Rc<Dialer>,
    /// The lowest limit that the endpoint has stated or shown.
    most_streams: Cell<usize>,
    /// The connections with room for a request, the latest at the back.
    listed: RefCell<VecDeque<Rc<Connection>>>,
}

impl Pool {
    pub fn new(dialer: Rc<Dialer>) -> Rc<Self> {
        Rc::new(Self { dialer, most_streams: Cell::new(MAX_STREAMS), listed: RefCell::default() })
    }

    pub async fn begin(
        self: &Rc<Self>,
        request: Request<'_>,
    ) -> Result<(Transfer, Origin), Trouble> {
        loop {
            let place = self.take_place(request.fresh_connection);
            let connection = &place.connection;
            let was_open = connection.sender.get().is_some();
            let mut sender = place.sender().await?;
            if place.ahead >= self.most_streams.get() {
                continue;
            }
            let (response, mut upload) = sender.send_request(request.for_http2(), false)?;
            upload.send_data(request.body.clone(), true)?;
            let origin = match was_open {
                true => Origin::Reused,
                false => connection.connect_time.take().map_or(Origin::Joined, Origin::Opened),
            };
            return Ok((Transfer { awaiting: Awaiting::Head(response), place }, origin));
        }
    }

    fn take_place(self: &Rc<Self>, fresh: bool) -> Place {
        let now = Instant::now();
        let listed = if fresh { None } else { self.take_listed(now) };
        let connection = listed.unwrap_or_else(|| self.open(now));
        let ahead = connection.streams.replace(connection.streams.get() + 1);
        self.list(&connection, now);
        Place { pool: self.clone(), connection, ahead }
    }

    fn take_listed(&self, now: Instant) -> Option<Rc<Connection>> {
        let mut listed = self.listed.borrow_mut();
        while let Some(oldest) = listed.pop_front_if(|oldest| !self.has_room(oldest, now)) {
            oldest.is_listed.set(false);
        }
        std::iter::from_fn(|| listed.pop_back())
            .inspect(|connection| connection.is_listed.set(false))
            .find(|connection| self.has_room(connection, now) && takes_streams(connection))
    }

    fn list(&self, connection: &Rc<Connection>, now: Instant) {
        if self.has_room(connection, now) && !connection.is_listed.replace(true) {
            self.listed.borrow_mut().push_back(connection.clone());
        }
    }

    fn has_room(&self, connection: &Connection, now: Instant) -> bool {
        let streams = connection.streams.get();
        let idle = if streams == 0 { now - connection.idle_since.get() } else { Duration::ZERO };
        streams < self.most_streams.get()
            && !connection.is_retired.get()
            && self.dialer.may_reuse(connection.opened, idle, now)
    }

    fn lower_limit(&self, streams: usize) {
        self.most_streams.set(self.most_streams.get().min(streams.max(1)));
    }

    fn open(&self, now: Instant) -> Rc<Connection> {
        let connection = Rc::new(Connection {
            opened: now,
            sender: OnceCell::new(),
            connect_time: Cell::new(None),
            trouble: OnceCell::new(),
            changed: Notify::new(),
            streams: Cell::new(0),
            idle_since: Cell::new(now),
            is_listed: Cell::new(false),
            is_retired: Cell::new(false),
        });
        let (dialer, weak) = (self.dialer.clone(), Rc::downgrade(&connection));
        spawn_local(async move {
            let trouble = drive(&dialer, &weak).await.err();
            let trouble = trouble.unwrap_or_else(|| Trouble::Broken("the server closed it".into()));
            update(&weak, |connection| {
                connection.is_retired.set(true);
                connection.trouble.get_or_init(|| trouble);
            });
        });
        connection
    }
}

/// False once the server has said that it is going away.
fn takes_streams(connection: &Connection) -> bool {
    connection.sender.get().is_none_or(|sender| {
        let ready = sender.clone().poll_ready(&mut Context::from_waker(Waker::noop()));
        !matches!(ready, Poll::Ready(Err(_)))
    })
}

/// Opens the connection and moves its frames, until it ends or nobody holds it.
async fn drive(dialer: &Dialer, connection: &Weak<Connection>) -> Result<(), Trouble> {
    let (sender, mut frames) = Builder::new()
        .initial_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .initial_max_send_streams(UNSTATED)
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        .enable_push(false)
        .handshake(Box::pin(dialer.connect()).await?)
        .await?;
    update(connection, |connection| {
        connection.connect_time.set(Some(connection.opened.elapsed().into()));
        connection.sender.get_or_init(|| sender);
    });
    let mut has_settings = false;
    poll_fn(|context| {
        let ended = Pin::new(&mut frames).poll(context);
        if !has_settings && frames.max_concurrent_send_streams() != UNSTATED {
            has_settings = true;
            update(connection, |_| {});
        }
        ended.map_err(Trouble::from)
    })
    .await
}

fn update(connection: &Weak<Connection>, change: impl FnOnce(&Connection)) {
    if let Some(connection) = connection.upgrade() {
        change(&connection);
        connection.changed.notify_waiters();
    }
}

/// One request's share of a connection.
struct Place {
    pool: Rc<Pool>,
    connection: Rc<Connection>,
    /// How many requests the connection already had.
    ahead: usize,
}

impl Place {
    /// Past the server's limit a request would be queued unseen, so only a connection's first
    /// goes out before the limit is known.
    async fn sender(&self) -> Result<SendRequest<Bytes>, Trouble> {
        let Self { pool, connection, ahead } = self;
        loop {
            if let Some(trouble) = connection.trouble.get() {
                return Err(trouble.clone());
            }
            let changed = connection.changed.notified();
            let Some(sender) = connection.sender.get() else {
                changed.await;
                continue;
            };
            let limit = sender.current_max_send_streams();
            if limit != UNSTATED || *ahead == 0 {
                pool.lower_limit(limit);
                return Ok(sender.clone());
            }
            if timeout(pool.dialer.timeout, changed).await.is_err() {
                connection.is_retired.set(true);
                return Err(pool.dialer.timed_out());
            }
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let (connection, now) = (&self.connection, Instant::now());
        connection.streams.set(connection.streams.get() - 1);
        connection.idle_since.set(now);
        self.pool.list(connection, now);
    }
}

enum Awaiting {
    Head(ResponseFuture),
    Data(RecvStream),
}

pub struct Transfer {
    awaiting: Awaiting,
    place: Place,
}

impl Transfer {
    pub fn poll_read(
        &mut self,
        context: &mut Context,
        mut on_part: impl FnMut(Part),
    ) -> Poll<Result<Progress, Trouble>> {
        match &mut self.awaiting {
            Awaiting::Head(response) => {
                let response = ready!(Pin::new(response).poll(context));
                let (head, body) = response.map_err(|error| self.unanswered(error))?.into_parts();
                let headers = head.headers.iter();
                let headers: Vec<_> = headers
                    .map(|(name, value)| Header { name: name.as_str(), value: value.as_bytes() })
                    .collect();
                on_part(Part::Head(head.status, &headers));
                self.awaiting = Awaiting::Data(body);
            }
            Awaiting::Data(body) => match ready!(body.poll_data(context)) {
                Some(Ok(data)) => {
                    on_part(Part::Data(&data));
                    body.flow_control().release_capacity(data.len())?;
                }
                // A server that has answered may stop the upload with a reset for no error.
                Some(Err(error))
                    if !error.is_reset() || error.reason() != Some(Reason::NO_ERROR) =>
                {
                    return Poll::Ready(Err(error.into()));
                }
                Some(Err(_)) | None => return Poll::Ready(Ok(Progress::BodyEnd)),
            },
        }
        Poll::Ready(Ok(Progress::More))
    }

    pub fn retire_connection(&self) {
        self.place.connection.is_retired.set(true);
    }

    fn unanswered(&self, error: h2::Error) -> Trouble {
        let Place { pool, ahead, .. } = &self.place;
        if error.reason() == Some(Reason::REFUSED_STREAM) && *ahead > 0 {
            pool.lower_limit(*ahead);
            return Trouble::Crowded;
        }
        if !error.is_reset() {
            self.retire_connection();
        }
        error.into()
    }
}

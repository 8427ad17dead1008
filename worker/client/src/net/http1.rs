//! HTTP/1.1: a request has a connection to itself, and reads it in its own task.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::task::unconstrained;

use super::dial::Socket;
use super::{Dialer, Head, Origin, Progress, Request, Trouble};
use crate::decode::{Part, ResponseReader};

/// A server that closes a connection after a stream does so within this time.
const RIGHT_AFTER: Duration = Duration::from_millis(50);
const READ_BYTES: usize = 64 << 10;

/// What the endpoint does with a connection once it has streamed a reply.
#[derive(Clone, Copy, PartialEq, Eq)]
enum AfterStream {
    Unknown,
    KeepsOpen,
    Closes,
}

struct Parked {
    socket: Socket,
    opened: Instant,
    since: Instant,
    after_stream: bool,
}

impl Parked {
    /// Whether the server has neither closed it nor spoken out of turn.
    fn is_quiet(&mut self) -> bool {
        let mut byte = [0];
        let read = pin!(unconstrained(self.socket.read(&mut byte)));
        read.poll(&mut Context::from_waker(Waker::noop())).is_pending()
    }
}

pub struct Pool {
    dialer: Rc<Dialer>,
    /// The latest is at the back.
    parked: RefCell<VecDeque<Parked>>,
    after_stream: Cell<AfterStream>,
    /// Every read is decoded before the next, so a waiting stream needs no buffer of its own.
    buffer: RefCell<Box<[u8]>>,
}

impl Pool {
    pub fn new(dialer: Rc<Dialer>) -> Rc<Self> {
        Rc::new(Self {
            dialer,
            parked: RefCell::default(),
            after_stream: Cell::new(AfterStream::Unknown),
            buffer: RefCell::new(vec![0; READ_BYTES].into()),
        })
    }

    pub async fn begin(
        self: &Rc<Self>,
        request: Request<'_>,
    ) -> Result<(Transfer, Origin), Trouble> {
        let now = Instant::now();
        let parked = if request.fresh_connection { None } else { self.take_parked(now) };
        let (socket, opened, idle_after_stream, origin) = match parked {
            Some(Parked { socket, opened, since, after_stream }) => {
                (socket, opened, after_stream.then(|| now - since), Origin::Reused)
            }
            None => {
                let socket = Box::pin(self.dialer.connect()).await?;
                (socket, now, None, Origin::Opened(now.elapsed().into()))
            }
        };
        let transfer = Transfer {
            pool: self.clone(),
            socket,
            opened,
            idle_after_stream,
            unsent: Some(request.for_http1()),
            must_close: request.asks_to_close(),
            reader: ResponseReader::default(),
        };
        Ok((transfer, origin))
    }

    fn take_parked(&self, now: Instant) -> Option<Parked> {
        let is_usable = |parked: &mut Parked| {
            self.dialer.may_reuse(parked.opened, now - parked.since, now) && parked.is_quiet()
        };
        let mut parked = self.parked.borrow_mut();
        while parked.pop_front_if(|oldest| !is_usable(oldest)).is_some() {}
        if self.after_stream.get() == AfterStream::Closes {
            // By now a close has been noticed, so trying is safe, and shows if the lesson was wrong.
            return parked
                .pop_front_if(|oldest| !oldest.after_stream || now - oldest.since >= RIGHT_AFTER);
        }
        while parked.len() > 1 && parked.pop_back_if(|latest| !is_usable(latest)).is_some() {}
        parked.pop_back()
    }

    fn note_closes_after_streams(&self) {
        if self.after_stream.get() == AfterStream::Unknown {
            self.after_stream.set(AfterStream::Closes);
        }
    }
}

pub struct Transfer {
    pool: Rc<Pool>,
    socket: Socket,
    opened: Instant,
    idle_after_stream: Option<Duration>,
    unsent: Option<[Bytes; 2]>,
    must_close: bool,
    reader: ResponseReader,
}

impl Transfer {
    pub fn poll_read(
        &mut self,
        context: &mut Context,
        on_part: impl FnMut(Part),
    ) -> Poll<Result<Progress, Trouble>> {
        // A server may refuse a large body, and even close, before it has all gone out. So reading
        // neither waits for the write nor stops if that fails.
        if let Some(unsent) = &mut self.unsent
            && let Poll::Ready(written) = poll_write(&mut self.socket, context, unsent)
        {
            self.unsent = None;
            self.must_close |= written.is_err();
        }
        let mut buffer = self.pool.buffer.borrow_mut();
        let mut read = ReadBuf::new(&mut buffer);
        ready!(Pin::new(&mut self.socket).poll_read(context, &mut read))
            .map_err(|error| Trouble::Broken(error.to_string()))?;
        Poll::Ready(match read.filled() {
            [] if self.reader.ends_with_close() => Ok(Progress::BodyEnd),
            [] => Err(Trouble::Broken("the server closed it".into())),
            bytes => match self.reader.feed(bytes, on_part) {
                Ok(()) if self.reader.has_ended() => Ok(Progress::BodyEnd),
                Ok(()) => Ok(Progress::More),
                Err(error) => Err(Trouble::NotHttp(error.to_string())),
            },
        })
    }

    pub fn note_head(&self, head: &Head) {
        if self.idle_after_stream.is_some() {
            self.pool.after_stream.set(AfterStream::KeepsOpen);
        } else if head.is_llama_cpp {
            self.pool.note_closes_after_streams();
        }
    }

    pub fn note_stale(&self) {
        if self.idle_after_stream.is_some_and(|idle| idle < RIGHT_AFTER) {
            self.pool.note_closes_after_streams();
        }
    }

    pub fn release(self, after_stream: bool) {
        let Self { pool, socket, opened, .. } = self;
        let now = Instant::now();
        if self.reader.leaves_connection_open()
            && self.unsent.is_none()
            && !self.must_close
            && pool.dialer.may_reuse(opened, Duration::ZERO, now)
        {
            pool.parked.borrow_mut().push_back(Parked { socket, opened, since: now, after_stream });
        }
    }
}

fn poll_write(
    socket: &mut Socket,
    context: &mut Context,
    unsent: &mut [Bytes; 2],
) -> Poll<io::Result<()>> {
    for bytes in unsent {
        while !bytes.is_empty() {
            match ready!(Pin::new(&mut *socket).poll_write(context, bytes))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => bytes.advance(written),
            }
        }
    }
    Pin::new(socket).poll_flush(context)
}

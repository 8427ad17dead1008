//! A request body that can be taken back until its stream is open.
//!
//! Past a server's HTTP/2 stream limit, a request is held without a word. So the body is handed
//! over in two parts, the rest only once the start has been written. While the rest is still here,
//! the request is waiting, and the server cannot have acted on it.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use tokio::sync::oneshot;

const MOST_START_BYTES: usize = 512;

pub struct Upload {
    start: Option<Bytes>,
    start_written: oneshot::Receiver<()>,
    rest: Rest,
    bytes_left: usize,
}

#[derive(Clone)]
pub struct Rest(Arc<Mutex<Option<Bytes>>>);

/// The connection drops these bytes once it has written them.
struct Start {
    bytes: Bytes,
    _written: oneshot::Sender<()>,
}

impl AsRef<[u8]> for Start {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Upload {
    pub fn new(mut body: Bytes) -> (Self, Rest) {
        let bytes_left = body.len();
        let (_written, start_written) = oneshot::channel();
        let bytes = body.split_to(MOST_START_BYTES.min(bytes_left / 2));
        let start = Some(Bytes::from_owner(Start { bytes, _written }));
        let rest = Rest(Arc::new(Mutex::new(Some(body))));
        (Self { start, start_written, rest: rest.clone(), bytes_left }, rest)
    }
}

impl Rest {
    /// Returns whether it was in time, so that the body will never be complete.
    pub fn withdraw(self) -> bool {
        self.take().is_some()
    }

    fn take(&self) -> Option<Bytes> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if self.is_end_stream() {
            return Poll::Ready(None);
        }
        let part = match self.start.take() {
            Some(start) => Some(start),
            None => {
                let _ = ready!(Pin::new(&mut self.start_written).poll(context));
                self.rest.take()
            }
        };
        self.bytes_left -= part.as_ref().map_or(self.bytes_left, Bytes::len);
        Poll::Ready(Some(part.map(Frame::data).ok_or_else(|| io::Error::other("withdrawn"))))
    }

    fn is_end_stream(&self) -> bool {
        self.bytes_left == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.bytes_left as u64)
    }
}

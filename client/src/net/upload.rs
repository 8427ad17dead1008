//! A request body that can be taken back until its stream is open.
//!
//! Past a server's HTTP/2 stream limit, a request is held without a word. So the body is handed
//! over in two parts, the rest only once the start has been written. While the rest is still here,
//! the request is waiting, and the server cannot have acted on it.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use tokio::sync::oneshot;

use super::run_ready_tasks;

const MOST_START_BYTES: usize = 512;
/// Several times the number of tasks that a request passes through on its way to the socket.
const ROUNDS_TO_WRITE: usize = 16;

pub struct Upload {
    start: Option<Bytes>,
    start_written: oneshot::Receiver<()>,
    rest: Rest,
    bytes_left: usize,
}

#[derive(Clone)]
pub struct Rest {
    bytes: Arc<Mutex<Option<Bytes>>>,
    unwritten_start: Weak<oneshot::Sender<()>>,
}

/// The connection drops these bytes once it has written them.
struct Start {
    bytes: Bytes,
    _written: Arc<oneshot::Sender<()>>,
}

impl AsRef<[u8]> for Start {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Upload {
    pub fn new(mut body: Bytes) -> (Self, Rest) {
        let bytes_left = body.len();
        let (written, start_written) = oneshot::channel();
        let written = Arc::new(written);
        let unwritten_start = Arc::downgrade(&written);
        let bytes = body.split_to(MOST_START_BYTES.min(bytes_left / 2));
        let start = Some(Bytes::from_owner(Start { bytes, _written: written }));
        let rest = Rest { bytes: Arc::new(Mutex::new(Some(body))), unwritten_start };
        (Self { start, start_written, rest: rest.clone(), bytes_left }, rest)
    }
}

impl Rest {
    /// Takes the rest back if the start is stuck. True means that the body will never be complete.
    pub async fn withdraw_if_held(&self) -> bool {
        // A busy thread delays a request too, so the connection first gets every chance to write.
        for _ in 0..ROUNDS_TO_WRITE {
            if self.unwritten_start.strong_count() == 0 {
                return false;
            }
            run_ready_tasks().await;
        }
        self.unwritten_start.strong_count() > 0 && self.take().is_some()
    }

    fn take(&self) -> Option<Bytes> {
        self.bytes.lock().unwrap_or_else(PoisonError::into_inner).take()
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

//! A request body that can be taken back until it starts to go out.
//!
//! Past a server's HTTP/2 stream limit, hyper holds a request without a word. It reads the body
//! only once the stream is open, so an unread body shows that the request is waiting, and that
//! the server cannot have acted on it.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};

#[derive(Clone)]
pub struct Upload {
    unread: Arc<Mutex<Option<Bytes>>>,
    length: u64,
    is_sent: bool,
}

impl Upload {
    pub fn new(bytes: Bytes) -> Self {
        Self {
            length: bytes.len() as u64,
            unread: Arc::new(Mutex::new(Some(bytes))),
            is_sent: false,
        }
    }

    /// Returns whether it was in time, so that none of the body will ever be sent.
    pub fn withdraw(&self) -> bool {
        self.take().is_some()
    }

    fn take(&self) -> Option<Bytes> {
        self.unread.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if std::mem::replace(&mut self.is_sent, true) {
            return Poll::Ready(None);
        }
        Poll::Ready(Some(self.take().map(Frame::data).ok_or_else(|| io::Error::other("withdrawn"))))
    }

    fn is_end_stream(&self) -> bool {
        self.is_sent
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(if self.is_sent { 0 } else { self.length })
    }
}

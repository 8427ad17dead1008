//! Hooks into reqwest, for what its responses do not tell and its options cannot do.

use std::cell::Cell;
use std::collections::VecDeque;
use std::future::pending;
use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use common::Micros;
use futures_util::{FutureExt, TryFutureExt};
use hyper::body::{Body, Frame, SizeHint};
use reqwest::ClientBuilder;
use tower::layer::layer_fn;
use tower::service_fn;
use tower::util::{MapFutureLayer, MapRequestLayer};
use url::Url;

tokio::task_local! {
    /// Set while a request is polled. A connection that opens meanwhile is that request's own.
    pub static CONNECT: Rc<Cell<Connect>>;
}

/// How far a request has got with a connection of its own.
#[derive(Clone, Copy, Default)]
pub enum Connect {
    #[default]
    NotNeeded,
    /// It stays so if another connection comes free first, and takes the request.
    Began(Instant),
    Took(Micros),
}

/// Records each connect in [`CONNECT`] and in `is_connected`.
pub fn time_connects(builder: ClientBuilder, is_connected: Arc<AtomicBool>) -> ClientBuilder {
    builder.connector_layer(MapFutureLayer::new(move |connecting| {
        let (started, is_connected) = (Instant::now(), is_connected.clone());
        is_connected.store(false, Relaxed);
        let _ = CONNECT.try_with(|connect| connect.set(Connect::Began(started)));
        TryFutureExt::inspect_ok(connecting, move |_: &_| {
            is_connected.store(true, Relaxed);
            // If another connection came free first, this one finishes outside any request.
            let _ =
                CONNECT.try_with(|connect| connect.set(Connect::Took(started.elapsed().into())));
        })
    }))
}

/// Makes the client connect to `url`, and check its certificate, whatever host a request names.
///
/// HTTP/2 has no `Host` header, so a virtual host has to go into the request's URL. A layer may
/// replace the connector's destination, but only reqwest can make a value of that type. So a
/// `spare` client begins a request to `url`, and hands over its destination instead of connecting.
pub fn always_connect_to(
    url: &Url,
    builder: ClientBuilder,
    spare: ClientBuilder,
) -> reqwest::Result<ClientBuilder> {
    let taken = Arc::new(Mutex::new(None));
    let given = taken.clone();
    let hand_over = service_fn(move |destination| {
        *given.lock().expect("no holder panics") = Some(destination);
        pending()
    });
    let spare = spare.pool_max_idle_per_host(0);
    let spare = spare.connector_layer(layer_fn(move |_| hand_over.clone())).build()?;
    let url = url.clone();
    Ok(builder.connector_layer(MapRequestLayer::new(move |_| {
        spare.get(url.clone()).send().now_or_never();
        taken.lock().expect("no holder panics").take().expect("the first poll calls the connector")
    })))
}

/// Tells how far a request's body has got. Once this is dropped, an unsent body stays unsent.
#[derive(Default)]
pub struct UploadState(Arc<OnceLock<Instant>>);

impl UploadState {
    pub fn track(&self, pieces: Vec<Bytes>) -> reqwest::Body {
        reqwest::Body::wrap(Upload {
            pieces: pieces.into(),
            room: UPLOAD_BURST_BYTES,
            started: Arc::downgrade(&self.0),
            has_begun: false,
        })
    }

    /// Until then, the server cannot have acted on the request.
    pub fn started(&self) -> Option<Instant> {
        self.0.get().copied()
    }

    /// On HTTP/2, hyper keeps the body until the server lets its stream open and send.
    pub fn is_waiting(&self) -> bool {
        Arc::weak_count(&self.0) > 0
    }
}

/// After writing this much, an upload lets the thread read the other streams.
const UPLOAD_BURST_BYTES: usize = 256 << 10;

struct Upload {
    pieces: VecDeque<Bytes>,
    /// What is left of the current burst.
    room: usize,
    started: Weak<OnceLock<Instant>>,
    has_begun: bool,
}

impl Body for Upload {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if !self.has_begun {
            let Some(started) = std::mem::take(&mut self.started).upgrade() else {
                return Poll::Ready(Some(Err(io::Error::other("the request was given up"))));
            };
            started.get_or_init(Instant::now);
            self.has_begun = true;
        }
        let Some(mut piece) = self.pieces.pop_front() else { return Poll::Ready(None) };
        if piece.len() > self.room {
            let rest = piece.split_off(self.room);
            self.pieces.push_front(rest);
        }
        if self.room == 0 {
            self.room = UPLOAD_BURST_BYTES;
            // Its first poll has the task woken once the sockets have been looked at.
            let _ = pin!(tokio::task::yield_now()).poll(context);
            return Poll::Pending;
        }
        self.room -= piece.len();
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.pieces.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.pieces.iter().map(|piece| piece.len() as u64).sum())
    }
}

//! Connections, and what HTTP itself says about a request.

mod dial;
mod dns;
mod failures;
mod headers;
mod http1;
mod http2;
mod request;
mod tls;

use std::rc::Rc;
use std::task::{Context, Poll};

use common::Micros;
use common::plan::Connection;
use url::Url;

pub use self::dial::Dialer;
pub use self::failures::{Trouble, status_failure};
pub use self::headers::{Head, header};
pub use self::request::{Request, RequestHead};
use crate::decode::Part;

/// One endpoint's connections.
pub struct Pool {
    pub dialer: Rc<Dialer>,
    protocol: Protocol,
}

enum Protocol {
    Http1(Rc<http1::Pool>),
    Http2(Rc<http2::Pool>),
}

impl Pool {
    pub fn new(url: &Url, connection: &Connection, timeout: Micros) -> Result<Self, String> {
        let dialer = Rc::new(Dialer::new(url, connection, timeout)?);
        let protocol = match connection.http2 {
            false => Protocol::Http1(http1::Pool::new(dialer.clone())),
            true => Protocol::Http2(http2::Pool::new(dialer.clone())),
        };
        Ok(Self { dialer, protocol })
    }

    /// Finds the request a connection. Until this returns, nothing of it has been sent.
    pub async fn begin(&self, request: Request<'_>) -> Result<(Transfer, Origin), Trouble> {
        Ok(match &self.protocol {
            Protocol::Http1(pool) => {
                let (transfer, origin) = pool.begin(request).await?;
                (Transfer::Http1(transfer), origin)
            }
            Protocol::Http2(pool) => {
                let (transfer, origin) = Box::pin(pool.begin(request)).await?;
                (Transfer::Http2(transfer), origin)
            }
        })
    }
}

/// How a request came by its connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// It was opened for this request, which took so long.
    Opened(Micros),
    /// It was being opened for another request.
    Joined,
    Reused,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    More,
    BodyEnd,
}

/// A request on its connection. Dropping it hangs up.
pub enum Transfer {
    Http1(http1::Transfer),
    Http2(http2::Transfer),
}

impl Transfer {
    /// Sends what is left of the request, and passes on what one read brings.
    pub fn poll_read(
        &mut self,
        context: &mut Context,
        on_part: impl FnMut(Part),
    ) -> Poll<Result<Progress, Trouble>> {
        match self {
            Self::Http1(transfer) => transfer.poll_read(context, on_part),
            Self::Http2(transfer) => transfer.poll_read(context, on_part),
        }
    }

    pub fn note_head(&self, head: &Head) {
        if let Self::Http1(transfer) = self {
            transfer.note_head(head);
        }
    }

    /// No response came, so the connection may be dead.
    pub fn note_silence(&self) {
        if let Self::Http2(transfer) = self {
            transfer.retire_connection();
        }
    }

    /// The connection that an earlier request left closed under this one.
    pub fn note_stale(&self) {
        if let Self::Http1(transfer) = self {
            transfer.note_stale();
        }
    }

    /// The whole body was read, so the connection can carry another request.
    pub fn release(self, was_stream: bool) {
        if let Self::Http1(transfer) = self {
            transfer.release(was_stream);
        }
    }
}

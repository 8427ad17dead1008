//! Sorts what went wrong by type and status, and says it in words that name the fix.

use std::error::Error;
use std::io;

use common::{ErrorKind, Failure};
use h2::Reason;

use super::headers::ResponseHead;
use crate::transcript::server_failure;

/// `ENFILE` and `EMFILE`, which have no [`io::ErrorKind`].
const OUT_OF_FILES: [i32; 2] = [23, 24];
/// `ENOBUFS`, likewise.
const OUT_OF_BUFFERS: i32 = if cfg!(target_os = "linux") { 105 } else { 55 };
const CONNECT_TIMEOUT: &str = "no answer within the connect timeout";

/// What kept a connection from carrying a request or its response.
#[derive(Debug, thiserror::Error)]
pub enum TransportError {
    #[error("{cause}")]
    Connect { cause: String, through_proxy: bool },
    /// This machine lacks what a connection takes.
    #[error("{0}")]
    LocalShortage(&'static str),
    #[error(transparent)]
    Tls(rustls::Error),
    #[error("{cause}")]
    Protocol { name: &'static str, cause: String },
    #[error("{0}")]
    Closed(String),
    /// An HTTP/2 server ended this request alone, on a connection that stays open.
    #[error("{0}")]
    StreamReset(String),
    /// An HTTP/2 connection ended without taking this request.
    #[error("{0}")]
    NotTaken(String),
    /// HTTP/2's `REFUSED_STREAM`.
    #[error("the server refused the stream")]
    RefusedStream,
}

impl From<reqwest::Error> for TransportError {
    fn from(error: reqwest::Error) -> Self {
        // reqwest's own message is left out, as it holds the URL with its query.
        let cause = causes(&error).last().map_or("no cause is known".into(), ToString::to_string);
        if error.is_connect() || error.is_builder() {
            return Self::of_connect(&error, cause);
        }
        // In TLS 1.3 a server refuses a client's certificate only after the handshake seems done.
        if let Some(tls) = find::<rustls::Error>(&error).filter(|tls| refuses_our_certificate(tls))
        {
            return Self::Tls(tls.clone());
        }
        match find::<h2::Error>(&error) {
            Some(h2) if h2.is_library() => Self::Protocol { name: "HTTP/2", cause },
            Some(h2) if h2.is_reset() && h2.reason() == Some(Reason::REFUSED_STREAM) => {
                Self::RefusedStream
            }
            Some(h2) if h2.is_reset() => Self::StreamReset(cause),
            // h2 passes a GOAWAY only to the streams above its last id.
            Some(h2) if h2.is_go_away() && h2.is_remote() => Self::NotTaken(cause),
            _ if find::<hyper::Error>(&error).is_some_and(hyper::Error::is_parse) => {
                Self::Protocol { name: "HTTP", cause }
            }
            _ => Self::Closed(cause),
        }
    }
}

impl TransportError {
    fn of_connect(error: &reqwest::Error, cause: String) -> Self {
        if let Some(tls) = find::<rustls::Error>(error) {
            return Self::Tls(tls.clone());
        }
        let mut io_errors = causes(error).filter_map(|cause| cause.downcast_ref());
        let cause = match io_errors.find_map(local_shortage) {
            Some(shortage) => return Self::LocalShortage(shortage),
            None if error.is_dns() => format!("its name did not resolve ({cause})"),
            None if error.is_timeout() => CONNECT_TIMEOUT.into(),
            None => cause,
        };
        Self::Connect { cause, through_proxy: error.proxy_url().is_some() }
    }

    pub(super) fn connect_timeout() -> Self {
        Self::Connect { cause: CONNECT_TIMEOUT.into(), through_proxy: false }
    }

    /// The error in reading a body, unless it only marks the body's end.
    pub fn of_body(error: reqwest::Error, head: &ResponseHead) -> Option<Self> {
        // Many servers close TLS without `close_notify`. A cut reply still shows in its content.
        let is_bare_close = head.body_ends_with_close
            && find::<io::Error>(&error)
                .is_some_and(|io| io.kind() == io::ErrorKind::UnexpectedEof);
        // An HTTP/2 server that has answered may stop the upload with a reset for no error.
        let is_clean_reset = find::<h2::Error>(&error)
            .is_some_and(|h2| h2.is_reset() && h2.reason() == Some(Reason::NO_ERROR));
        (!is_bare_close && !is_clean_reset).then(|| error.into())
    }

    /// Whether HTTP/2 guarantees that the server did not process the request.
    pub fn is_unprocessed(&self) -> bool {
        matches!(self, Self::NotTaken(_) | Self::RefusedStream)
    }

    /// The failure of a request that got no response.
    pub fn before_reply(&self, url: &str) -> Failure {
        let (kind, message) = match self {
            Self::Connect { through_proxy, .. } => {
                let through = if *through_proxy { " through the proxy" } else { "" };
                (ErrorKind::Connect, format!("cannot connect to {url}{through}: {self}"))
            }
            Self::LocalShortage(_) => {
                (ErrorKind::Connect, format!("cannot connect to {url}: {self}"))
            }
            Self::Tls(error) => {
                let advice = tls_advice(error);
                (ErrorKind::Tls, format!("TLS with {url} failed: {self}{advice}"))
            }
            Self::Protocol { name, .. } => {
                (ErrorKind::Malformed, format!("{url} did not answer in {name}: {self}"))
            }
            Self::Closed(_) | Self::StreamReset(_) | Self::NotTaken(_) | Self::RefusedStream => {
                (ErrorKind::Reset, format!("the connection ended before any reply: {self}"))
            }
        };
        Failure { kind, message }
    }

    pub fn mid_reply(&self) -> Failure {
        let message = format!("the connection broke mid-reply: {self}");
        Failure { kind: ErrorKind::CutStream, message }
    }
}

fn refuses_our_certificate(error: &rustls::Error) -> bool {
    use rustls::AlertDescription::*;
    matches!(
        error,
        rustls::Error::AlertReceived(
            CertificateRequired
                | BadCertificate
                | UnknownCA
                | CertificateExpired
                | CertificateRevoked
                | CertificateUnknown
                | UnsupportedCertificate
                | AccessDenied
                | DecryptError
                | HandshakeFailure
        )
    )
}

fn tls_advice(error: &rustls::Error) -> &'static str {
    use rustls::CertificateError::{BadSignature, UnknownIssuer};
    match error {
        rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature) => {
            "; set `ca_file` to the certificate of the CA that signed it, or to the server's own if it is self-signed"
        }
        rustls::Error::InvalidCertificate(_) => {
            "; to trust it as it is, set `ca_file` to the server's own certificate"
        }
        rustls::Error::InvalidMessage(_) => "; if it serves plain HTTP, use http://",
        rustls::Error::AlertReceived(rustls::AlertDescription::HandshakeFailure) => {
            "; it may want a `client_cert_file`, or have a key that we cannot check, such as P-521"
        }
        _ if refuses_our_certificate(error) => {
            "; it may want a client certificate, or another one: see `client_cert_file`"
        }
        _ => "",
    }
}

fn find<T: Error + 'static>(error: &reqwest::Error) -> Option<&T> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

/// An I/O error's `source` skips the error that it wraps, so that one is asked for directly.
fn causes(error: &reqwest::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(error.source(), |&cause| match cause.downcast_ref::<io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as _),
        None => cause.source(),
    })
}

fn local_shortage(error: &io::Error) -> Option<&'static str> {
    if error.raw_os_error().is_some_and(|code| OUT_OF_FILES.contains(&code)) {
        return Some("this worker is out of open files; raise `ulimit -n` or add workers");
    }
    if error.raw_os_error() == Some(OUT_OF_BUFFERS) || error.kind() == io::ErrorKind::OutOfMemory {
        return Some("this worker is out of memory for connections; add machines");
    }
    matches!(error.kind(), io::ErrorKind::AddrNotAvailable | io::ErrorKind::AddrInUse)
        .then_some("this worker is out of local ports; reuse connections or add machines")
}

pub fn status_failure(head: &ResponseHead, body: &[u8], url: &str) -> Failure {
    let status = head.status;
    let Failure { kind, message } = server_failure(status.as_u16(), &String::from_utf8_lossy(body));
    let words = if message.is_empty() {
        status.canonical_reason().unwrap_or("no message")
    } else {
        &message
    };
    let code = status.as_u16();
    let message = match (code, &head.location) {
        (300..400, Some(location)) => {
            format!("HTTP {code}: {url} redirects to {location}; redirects are not followed")
        }
        (407, _) => "HTTP 407: the proxy wants another user or password; see `proxy_auth`".into(),
        (404 | 405, _) => format!("HTTP {code} from {url}: {words}"),
        _ => format!("HTTP {code}: {words}"),
    };
    Failure { kind, message }
}

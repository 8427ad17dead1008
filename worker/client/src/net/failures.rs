//! Sorts what went wrong by type and status, and says it in words that name the fix.

use std::io;

use common::{ErrorKind, Failure};

use super::Head;
use crate::decode::server_failure;

/// `ENFILE` and `EMFILE`, which have no [`io::ErrorKind`].
const OUT_OF_FILES: [i32; 2] = [23, 24];

/// What kept a connection from carrying a request or its response. Each holds the cause in words.
#[derive(Clone, Debug)]
pub enum Trouble {
    Connect {
        cause: String,
        through_proxy: bool,
    },
    Tls(rustls::Error),
    NotHttp(String),
    NotHttp2(String),
    Broken(String),
    /// An HTTP/2 server ended this request alone, on a connection that lives on.
    StreamReset(String),
    /// An HTTP/2 server turned the request away unread, as the connection had others.
    Crowded,
}

impl Trouble {
    pub(super) fn connecting(error: &io::Error, through_proxy: bool) -> Self {
        if let Some(tls) = error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) {
            return Self::Tls(tls.clone());
        }
        let cause = local_shortage(error).map_or_else(|| error.to_string(), String::from);
        Self::Connect { cause, through_proxy }
    }

    /// The failure of a request that got no response.
    pub fn before_reply(&self, url: &str) -> Failure {
        let cause = self.cause();
        let (kind, message) = match self {
            Self::Connect { through_proxy, .. } => {
                let through = if *through_proxy { " through the proxy" } else { "" };
                (ErrorKind::Connect, format!("cannot connect to {url}{through}: {cause}"))
            }
            Self::Tls(error) => {
                let advice = match error {
                    rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer) => {
                        "; if a private CA signed it, set `ca_file` to that CA's certificate"
                    }
                    rustls::Error::InvalidMessage(_) => "; if it serves plain HTTP, use http://",
                    _ => "",
                };
                (ErrorKind::Tls, format!("TLS with {url} failed: {cause}{advice}"))
            }
            Self::NotHttp(_) => {
                (ErrorKind::Malformed, format!("{url} did not answer in HTTP: {cause}"))
            }
            Self::NotHttp2(_) => {
                (ErrorKind::Malformed, format!("{url} did not answer in HTTP/2: {cause}"))
            }
            Self::Broken(_) | Self::StreamReset(_) | Self::Crowded => {
                (ErrorKind::Reset, format!("the connection ended before any reply: {cause}"))
            }
        };
        Failure { kind, message }
    }

    pub fn mid_reply(&self) -> Failure {
        let message = format!("the connection broke mid-reply: {}", self.cause());
        Failure { kind: ErrorKind::CutStream, message }
    }

    fn cause(&self) -> String {
        match self {
            Self::Connect { cause, .. }
            | Self::NotHttp(cause)
            | Self::NotHttp2(cause)
            | Self::Broken(cause)
            | Self::StreamReset(cause) => cause.clone(),
            Self::Tls(error) => error.to_string(),
            Self::Crowded => "the server refused the stream".into(),
        }
    }
}

impl From<h2::Error> for Trouble {
    fn from(error: h2::Error) -> Self {
        let cause = error.to_string();
        if error.is_library() {
            Self::NotHttp2(cause)
        } else if error.is_reset() {
            Self::StreamReset(cause)
        } else {
            Self::Broken(cause)
        }
    }
}

pub(super) fn local_shortage(error: &io::Error) -> Option<&'static str> {
    if error.raw_os_error().is_some_and(|code| OUT_OF_FILES.contains(&code)) {
        return Some("this worker is out of open files; raise `ulimit -n` or add workers");
    }
    matches!(error.kind(), io::ErrorKind::AddrNotAvailable | io::ErrorKind::AddrInUse)
        .then_some("this worker is out of local ports; reuse connections or add machines")
}

pub fn status_failure(head: &Head, body: &[u8], url: &str) -> Failure {
    let status = head.status;
    let kind = match status.as_u16() {
        300..400 => ErrorKind::Redirect,
        401 | 403 => ErrorKind::Auth,
        402 => ErrorKind::Quota,
        404 => ErrorKind::NotFound,
        429 => ErrorKind::RateLimited,
        400..500 => ErrorKind::BadRequest,
        500.. => ErrorKind::ServerError,
        _ => ErrorKind::Malformed,
    };
    let Failure { kind, message } = server_failure(kind, &String::from_utf8_lossy(body));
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
        (404 | 405, _) => format!("HTTP {code} from {url}: {words}"),
        _ => format!("HTTP {code}: {words}"),
    };
    Failure { kind, message }
}

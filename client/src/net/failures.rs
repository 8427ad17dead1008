//! Sorts what went wrong by type and status, and says it in words that name the fix.

use std::error::Error;
use std::io;

use common::{ErrorKind, Failure};

use super::Head;
use crate::decode::server_failure;

/// `ENFILE` and `EMFILE`, which have no [`io::ErrorKind`].
const OUT_OF_FILES: [i32; 2] = [23, 24];

/// The failure of a request that got no response.
pub fn transport_failure(error: &reqwest::Error, url: &str) -> Failure {
    let cause = cause_of(error);
    let (kind, message) = if !error.is_connect() && !error.is_builder() {
        if find::<hyper::Error>(error).is_some_and(hyper::Error::is_parse) {
            (ErrorKind::Malformed, format!("{url} did not answer in HTTP: {cause}"))
        } else if find::<h2::Error>(error).is_some_and(h2::Error::is_library) {
            (ErrorKind::Malformed, format!("{url} did not answer in HTTP/2: {cause}"))
        } else {
            (ErrorKind::Reset, format!("the connection ended before any reply: {cause}"))
        }
    } else if let Some(tls) = find::<rustls::Error>(error) {
        let advice = match tls {
            rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer) => {
                "; if a private CA signed it, set `ca_file` to that CA's certificate"
            }
            rustls::Error::InvalidMessage(_) => "; if it serves plain HTTP, use http://",
            _ => "",
        };
        (ErrorKind::Tls, format!("TLS with {url} failed: {tls}{advice}"))
    } else {
        let why =
            match causes(error).filter_map(|cause| cause.downcast_ref()).find_map(local_shortage) {
                Some(shortage) => shortage.into(),
                None if error.is_dns() => format!("its name did not resolve ({cause})"),
                None if error.is_timeout() => "no answer within the connect timeout".into(),
                None => cause,
            };
        let through = if error.proxy_url().is_some() { " through the proxy" } else { "" };
        (ErrorKind::Connect, format!("cannot connect to {url}{through}: {why}"))
    };
    Failure { kind, message }
}

fn local_shortage(error: &io::Error) -> Option<&'static str> {
    if error.raw_os_error().is_some_and(|code| OUT_OF_FILES.contains(&code)) {
        return Some("this worker is out of open files; raise `ulimit -n` or add workers");
    }
    matches!(error.kind(), io::ErrorKind::AddrNotAvailable | io::ErrorKind::AddrInUse)
        .then_some("this worker is out of local ports; reuse connections or add machines")
}

/// Whether an HTTP/2 server turned the request away unread, as it has too many streams open.
pub fn is_refused_stream(error: &reqwest::Error) -> bool {
    find::<h2::Error>(error).is_some_and(|error| error.reason() == Some(h2::Reason::REFUSED_STREAM))
}

/// Whether an HTTP/2 server ended this request alone, on a connection that lives on.
pub fn is_reset_stream(error: &reqwest::Error) -> bool {
    find::<h2::Error>(error).is_some_and(h2::Error::is_reset)
}

/// The innermost cause. reqwest's own words are left out, as they hold the URL with its query.
pub fn cause_of(error: &reqwest::Error) -> String {
    causes(error).last().map_or_else(|| "no cause is known".into(), ToString::to_string)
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

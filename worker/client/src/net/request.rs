//! A request as each protocol sends it.

use std::io::Write;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderValue, Method, Uri, Version};
use url::{Position, Url};

/// This much of a body is copied behind the head, so that most requests are one write.
const MAX_COPIED_BYTES: usize = 16 << 10;
const TRACEPARENT: &str = "traceparent";
const HTTP1_ONLY: [&str; 5] = ["connection", "keep-alive", "proxy-connection", "te", "upgrade"];

/// What a route's requests share, put together once.
#[derive(Default)]
pub struct RequestHead {
    /// The request line and the headers.
    http1: Vec<u8>,
    asks_to_close: bool,
    uri: Uri,
    http2_headers: HeaderMap,
    /// The user's own, for requests that are not traced.
    traceparent: Option<HeaderValue>,
}

impl RequestHead {
    /// A proxy that forwards the request needs the whole URL in the request line.
    pub fn new(url: &Url, mut headers: HeaderMap, is_forwarded: bool) -> Result<Self, String> {
        let host = &url[Position::BeforeHost..Position::AfterPort];
        let path = &url[Position::BeforePath..Position::AfterQuery];
        let whole = format!("{}://{host}{path}", url.scheme());
        let uri = whole.parse().map_err(|error| format!("its URL cannot be sent: {error}"))?;
        headers.remove(CONTENT_LENGTH);
        headers.remove(TRANSFER_ENCODING);
        let traceparent = headers.remove(TRACEPARENT);

        let target = if is_forwarded { &whole } else { path };
        let mut http1 = format!("POST {target} HTTP/1.1\r\n").into_bytes();
        if !headers.contains_key(HOST) {
            write_header(&mut http1, HOST.as_str(), host.as_bytes());
        }
        for (name, value) in &headers {
            write_header(&mut http1, name.as_str(), value.as_bytes());
        }
        let asks_to_close = headers
            .get(CONNECTION)
            .is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"close"));
        for name in HTTP1_ONLY {
            headers.remove(name);
        }
        Ok(Self { http1, asks_to_close, uri, http2_headers: headers, traceparent })
    }
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub head: &'a RequestHead,
    pub traceparent: Option<&'a HeaderValue>,
    pub body: &'a Bytes,
    pub fresh_connection: bool,
}

impl Request<'_> {
    pub(super) fn asks_to_close(&self) -> bool {
        self.head.asks_to_close
    }

    /// The bytes to write, in order.
    pub(super) fn for_http1(&self) -> [Bytes; 2] {
        const ROOM_FOR_OWN_HEADERS: usize = 128;
        let copied = self.body.len().min(MAX_COPIED_BYTES);
        let mut start = Vec::with_capacity(self.head.http1.len() + ROOM_FOR_OWN_HEADERS + copied);
        start.extend_from_slice(&self.head.http1);
        if let Some(traceparent) = self.traceparent() {
            write_header(&mut start, TRACEPARENT, traceparent.as_bytes());
        }
        write!(start, "content-length: {}\r\n\r\n", self.body.len()).expect("a vector grows");
        start.extend_from_slice(&self.body[..copied]);
        [start.into(), self.body.slice(copied..)]
    }

    pub(super) fn for_http2(&self) -> http::Request<()> {
        let mut request = http::Request::new(());
        *request.method_mut() = Method::POST;
        *request.version_mut() = Version::HTTP_2;
        *request.uri_mut() = self.head.uri.clone();
        let headers = request.headers_mut();
        headers.clone_from(&self.head.http2_headers);
        headers.insert(CONTENT_LENGTH, self.body.len().into());
        if let Some(traceparent) = self.traceparent() {
            headers.insert(TRACEPARENT, traceparent.clone());
        }
        request
    }

    fn traceparent(&self) -> Option<&HeaderValue> {
        self.traceparent.or(self.head.traceparent.as_ref())
    }
}

pub fn write_header(head: &mut Vec<u8>, name: &str, value: &[u8]) {
    for part in [name.as_bytes(), b": ", value, b"\r\n"] {
        head.extend_from_slice(part);
    }
}

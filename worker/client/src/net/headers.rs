//! What a response's status line and headers say.

use std::borrow::Cow;
use std::time::SystemTime;

use common::{ErrorKind, Micros, QuotaReading, RateName, Reply, ServerTimes, Service};
use http::header::{
    AsHeaderName, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, DATE, LOCATION, RETRY_AFTER,
    SERVER, TRANSFER_ENCODING,
};
use http::{HeaderMap, HeaderName, StatusCode, Version};
use reqwest::Response;

use super::rate_limits;
use crate::transcript::reported_time;

pub struct ResponseHead {
    pub status: StatusCode,
    /// Whether the content type is that of a stream.
    pub is_labelled_as_stream: bool,
    /// One that reqwest has not decoded.
    pub unknown_encoding: Option<String>,
    /// A redirect's target, without its query.
    pub(super) location: Option<String>,
    /// llama.cpp promises to keep a connection alive, and closes it after every stream.
    pub(super) is_llama_cpp_stream: bool,
    /// The body has no length and no chunks.
    pub(super) body_ends_with_close: bool,
    backend: Option<String>,
    quota: QuotaReading,
    should_retry: Option<bool>,
    retry_after: Option<Micros>,
    times: ServerTimes,
    tier: Option<RateName>,
}

impl ResponseHead {
    pub fn new(response: &Response, backend: Option<&HeaderName>) -> Self {
        let headers = response.headers();
        let content_type = header(headers, CONTENT_TYPE).unwrap_or_default();
        let is_labelled_as_stream =
            ["event-stream", "ndjson", "jsonl"].iter().any(|name| content_type.contains(name));
        let without_query = |url: Cow<str>| url.split(['?', '#']).next().map(String::from);
        let mut head = Self {
            status: response.status(),
            is_labelled_as_stream,
            unknown_encoding: header(headers, CONTENT_ENCODING)
                .filter(|name| {
                    ["br", "zstd", "compress", "gzip", "deflate"]
                        .iter()
                        .any(|it| name.to_lowercase().contains(it))
                })
                .map(Cow::into_owned),
            location: header(headers, LOCATION).and_then(without_query),
            // A proxy may pass on the server's name, but not `Keep-Alive`.
            is_llama_cpp_stream: is_labelled_as_stream
                && headers.get(SERVER).is_some_and(|server| server == "llama.cpp")
                && headers.contains_key("keep-alive"),
            body_ends_with_close: response.version() < Version::HTTP_2
                && !headers.contains_key(TRANSFER_ENCODING)
                && !headers.contains_key(CONTENT_LENGTH),
            backend: backend.and_then(|name| header(headers, name)).map(Cow::into_owned),
            quota: rate_limits::read(headers),
            should_retry: None,
            retry_after: retry_after(headers),
            times: ServerTimes::default(),
            tier: None,
        };
        for (name, value) in headers {
            let value = || value.to_str().unwrap_or_default();
            match name.as_str() {
                "openai-processing-ms" | "x-total-time" => head.times.total = millis(value()),
                "x-queue-time" => head.times.queue = millis(value()),
                "server-timing" => {
                    head.times.total =
                        head.times.total.or(front_end_millis(value()).and_then(millis));
                }
                "x-should-retry" => head.should_retry = value().parse().ok(),
                name => head.tier = head.tier.or(Service::in_header(name, value()).tier),
            }
        }
        head
    }

    pub fn add_to(self, reply: &mut Reply, is_stream: bool) {
        reply.status = Some(self.status.as_u16());
        reply.backend = self.backend;
        reply.quota = self.quota;
        let limited = reply.failure().filter(|failure| failure.kind == ErrorKind::RateLimited);
        reply.quota.exceeded =
            limited.and_then(|failure| rate_limits::exceeded(&failure.message, &reply.quota));
        reply.should_retry = self.should_retry;
        reply.retry_after = self.retry_after;
        if let Some(usage) = &mut reply.usage {
            usage.service.tier = usage.service.tier.or(self.tier);
        }
        let times = &mut reply.server_times;
        times.queue = times.queue.or(self.times.queue);
        // Headers leave before a stream's tokens, so their time cannot cover them.
        times.total = times.total.or(self.times.total.filter(|_| !is_stream));
    }
}

fn header(headers: &HeaderMap, name: impl AsHeaderName) -> Option<Cow<'_, str>> {
    Some(String::from_utf8_lossy(headers.get(name)?.as_bytes()))
}

fn millis(text: &str) -> Option<Micros> {
    reported_time(text.parse().ok(), 1e-3)
}

/// A date is measured from the response's own `Date`, so that a skewed clock does not matter.
fn retry_after(headers: &HeaderMap) -> Option<Micros> {
    header(headers, "retry-after-ms").and_then(|text| millis(&text)).or_else(|| {
        let text = header(headers, RETRY_AFTER)?;
        reported_time(text.parse().ok(), 1.0).or_else(|| {
            let then = httpdate::parse_http_date(&text).ok()?;
            let now = header(headers, DATE).and_then(|date| httpdate::parse_http_date(&date).ok());
            Some(
                then.duration_since(now.unwrap_or_else(SystemTime::now)).unwrap_or_default().into(),
            )
        })
    })
}

/// The `Server-Timing` entries in which Google's and Anthropic's front ends time the whole request.
fn front_end_millis(timings: &str) -> Option<&str> {
    timings.split(',').find_map(|timing| {
        let mut parts = timing.split(';').map(str::trim);
        parts.next().filter(|name| matches!(*name, "gfet4t7" | "x-originResponse"))?;
        parts.find_map(|part| part.strip_prefix("dur="))
    })
}

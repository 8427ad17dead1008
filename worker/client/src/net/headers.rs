//! What a response's status line and headers say.

use std::borrow::Cow;

use common::{Reply, ServerTimes};
use http::{HeaderName, StatusCode};
use httparse::Header;

use crate::decode::reported_time;

pub struct Head {
    pub status: StatusCode,
    /// A redirect's target, without its query.
    pub location: Option<String>,
    /// llama.cpp promises to keep a connection alive, and closes it after every stream.
    pub is_llama_cpp: bool,
    backend: Option<String>,
    rate_limit_left: Option<f64>,
    times: ServerTimes,
}

impl Head {
    pub fn new(status: StatusCode, headers: &[Header], backend: Option<&HeaderName>) -> Self {
        let text = |name| header(headers, name).map(Cow::into_owned);
        let without_query = |url: String| url.split(['?', '#']).next().map(String::from);
        let mut head = Self {
            status,
            location: text("location").and_then(without_query),
            // A proxy may pass on the server's name, but not `Keep-Alive`.
            is_llama_cpp: header(headers, "server").is_some_and(|server| server == "llama.cpp")
                && header(headers, "keep-alive").is_some(),
            backend: backend.map(HeaderName::as_str).and_then(text),
            rate_limit_left: None,
            times: ServerTimes::default(),
        };
        let mut name = String::new();
        for header_line in headers {
            header_line.name.clone_into(&mut name);
            name.make_ascii_lowercase();
            let value = || str::from_utf8(header_line.value).unwrap_or_default();
            let millis = |text: &str| reported_time(text.parse().ok(), 1e-3);
            match name.as_str() {
                "openai-processing-ms" | "x-total-time" => head.times.total = millis(value()),
                "x-queue-time" => head.times.queue = millis(value()),
                "server-timing" => {
                    head.times.total =
                        head.times.total.or(front_end_millis(value()).and_then(millis));
                }
                name if name.contains("ratelimit") && name.contains("remaining") => {
                    let limit = header(headers, &name.replace("remaining", "limit"));
                    let left = limit.and_then(|limit| share_left(value(), &limit));
                    head.rate_limit_left =
                        head.rate_limit_left.into_iter().chain(left).reduce(f64::min);
                }
                _ => {}
            }
        }
        head
    }

    pub fn add_to(self, reply: &mut Reply, is_stream: bool) {
        reply.status = Some(self.status.as_u16());
        reply.backend = self.backend;
        reply.rate_limit_left = self.rate_limit_left;
        let times = &mut reply.server_times;
        times.queue = times.queue.or(self.times.queue);
        // Headers leave before a stream's tokens, so their time cannot cover them.
        times.total = times.total.or(self.times.total.filter(|_| !is_stream));
    }
}

pub fn header<'a>(headers: &[Header<'a>], name: &str) -> Option<Cow<'a, str>> {
    let found = headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
    Some(String::from_utf8_lossy(found.value))
}

/// The `Server-Timing` entries in which Google's and Anthropic's front ends time the whole request.
fn front_end_millis(timings: &str) -> Option<&str> {
    timings.split(',').find_map(|timing| {
        let mut parts = timing.split(';').map(str::trim);
        parts.next().filter(|name| matches!(*name, "gfet4t7" | "x-originResponse"))?;
        parts.find_map(|part| part.strip_prefix("dur="))
    })
}

/// Azure sends -1 where it has no figure.
fn share_left(remaining: &str, limit: &str) -> Option<f64> {
    let (remaining, limit): (u64, u64) = (remaining.parse().ok()?, limit.parse().ok()?);
    (limit > 0).then(|| (remaining as f64 / limit as f64).min(1.0))
}

//! What one exchange with an endpoint showed.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};

use crate::{Micros, Money, QuotaReading, Reasoning, Service, ToolCall};

/// What a reply says it was billed for. `input` and `output` include the counts that follow them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub input: u64,
    pub cached: u64,
    /// With the two longer lifetimes.
    pub cache_write: u64,
    pub cache_write_1h: u64,
    pub cache_write_12h: u64,
    pub audio_input: u64,
    pub output: u64,
    pub reasoning: u64,
    pub audio_output: u64,
    pub image_output: u64,
    pub service: Service,
    /// The server ran a tool that has a fee.
    pub used_paid_tool: bool,
    /// The server's own figure, where it gives one.
    pub stated_cost: Option<Money>,
}

/// Why a request failed. The names are public: reports and journals hold them.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ErrorKind {
    /// No connection: the name did not resolve, or the address refused or did not answer.
    Connect,
    Tls,
    /// The connection ended before any of the reply.
    Reset,
    /// The total, first-token or idle timeout.
    Timeout,
    /// 401 or 403.
    Auth,
    NotFound,
    /// 429.
    RateLimited,
    /// The account has no credit left, so waiting will not help.
    Quota,
    /// Any other 4xx.
    BadRequest,
    /// 5xx.
    ServerError,
    Redirect,
    /// An error inside a 200, unless its code names another kind.
    ErrorInStream,
    /// The reply stopped without a proper end.
    CutStream,
    /// A proper end, with neither text nor tokens.
    EmptyReply,
    /// Not the API's format, such as a page of HTML.
    Malformed,
    /// A line, event or body past the size limit.
    TooLarge,
    /// The server generated past the output limit, and we cut the stream.
    Overrun,
}

impl ErrorKind {
    /// Whether the same request would fail again, however light the load.
    pub fn is_permanent(self) -> bool {
        use ErrorKind::*;
        matches!(self, Connect | Tls | Auth | NotFound | Quota | BadRequest | Redirect | Malformed)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub kind: ErrorKind,
    /// The server's own words where it gave any: one line, short, with secrets removed.
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    /// The model stopped by itself, or called a tool.
    #[default]
    Stopped,
    /// It reached the output limit.
    Truncated,
    Filtered,
    /// It looks whole, but its finish reason is unknown or missing, so it may have failed.
    Unconfirmed,
    /// We hung up on purpose.
    Cancelled,
    Failed(Failure),
}

/// Times that the server reports for itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ServerTimes {
    pub queue: Option<Micros>,
    pub prefill: Option<Micros>,
    pub decode: Option<Micros>,
    /// Only where it covers the whole reply.
    pub total: Option<Micros>,
}

/// Every time here counts from the start of sending.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    pub ending: Ending,
    pub status: Option<u16>,
    /// The server's own word for why it stopped.
    pub finish_reason: Option<String>,
    pub asked_for_stream: bool,
    /// A stream was asked for, and came.
    pub streamed: bool,
    /// When each event with generated text arrived. An unstreamed reply with text has one.
    pub text_times: Vec<Micros>,
    /// Of all generated text, with its JSON escapes, whether or not it is kept.
    pub text_bytes: u64,
    /// The part of `text_bytes` that came in the first event with text.
    pub first_text_bytes: u64,
    /// The first text that was not reasoning.
    pub first_answer: Option<Micros>,
    pub end: Micros,
    /// DNS, TCP and TLS, if this request opened a connection.
    pub connect: Option<Micros>,
    /// A kept-alive connection closed within a round trip of sending, so the server had most
    /// likely closed it before the request arrived, and sending once more is fair.
    pub stale_connection: bool,
    /// An HTTP/2 server refused every try unprocessed, with `REFUSED_STREAM` or a `GOAWAY`.
    pub refused_stream: bool,
    /// How many of its tries were refused so.
    pub refused_tries: u32,
    /// It could not connect for want of our own files, ports or memory.
    pub local_shortage: bool,
    /// An HTTP/2 server made it wait behind other streams, and its times include that wait.
    pub held_back: bool,
    /// How long the server's headers ask clients to wait.
    pub retry_after: Option<Micros>,
    /// The `x-should-retry` header.
    pub should_retry: Option<bool>,
    pub usage: Option<Usage>,
    pub server_times: ServerTimes,
    /// The value of the endpoint's backend header.
    pub backend: Option<String>,
    pub quota: QuotaReading,
    /// The answer, when the caller asked to keep text. Secrets in it are not yet hidden.
    pub answer: String,
    /// Reasoning and tool-call text, likewise.
    pub other_text: String,
    /// The calls that the client is to answer. They have their arguments only if text is kept.
    pub tool_calls: Vec<ToolCall>,
    /// The arguments of those calls that a limit cut.
    pub cut_arguments: String,
    /// What must go back with the calls, if text is kept.
    pub reasoning: Vec<Reasoning>,
}

impl Reply {
    pub fn failure(&self) -> Option<&Failure> {
        match &self.ending {
            Ending::Failed(failure) => Some(failure),
            _ => None,
        }
    }

    /// Counts its times from a first attempt that began this much earlier.
    pub fn count_from_earlier(&mut self, by: Micros) {
        let times = self.text_times.iter_mut().chain(&mut self.first_answer);
        times.chain([&mut self.end]).for_each(|time| *time += by);
        // The waits would pass for time outside the server.
        self.server_times = ServerTimes::default();
    }

    /// Whether the endpoint cannot have billed this request.
    pub fn is_free(&self) -> bool {
        use ErrorKind::*;
        let never_sent =
            self.failure().is_some_and(|failure| matches!(failure.kind, Connect | Tls));
        // 408 and 499 can follow work, and so can any other 5xx.
        let is_refusal = |status| matches!(status, 400..=498 | 503 | 529) && status != 408;
        never_sent || self.refused_stream || self.status.is_some_and(is_refusal)
    }
}

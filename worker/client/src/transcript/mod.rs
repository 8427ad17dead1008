//! What a reply has said so far, in terms that all APIs share.

mod errors;
mod notes;
mod reasons;
mod tools;

use std::fmt;
use std::ops::Range;

use common::{Ending, ErrorKind, Failure, Micros, Reply, Service, Usage};
use serde::Deserializer;
use serde::de::Visitor;
use serde_json::value::RawValue;

pub use self::errors::{page_title, server_failure};
use self::reasons::gravity;
pub use self::tools::CallHeader;
use self::tools::Tools;

/// The longest tokens of common vocabularies are runs of about this many spaces.
const MAX_BYTES_PER_TOKEN: u64 = 256;
/// Keeps the bound on text clear of short replies, where a tool call's framing can outweigh it.
const SPARE_TEXT_BYTES: u64 = 16 << 10;
const MAX_TEXT_BYTES: u64 = 16 << 20;
const MAX_RESERVED_TIMES: u64 = 512;
/// Events that come faster than this were generated earlier and held in a buffer.
const BUFFERED_EVENT_GAP: Micros = Micros(50);
const MAX_READING_PAST_LIMIT: Micros = Micros::from_millis(50);

/// What was asked for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Expected {
    pub stream: bool,
    pub keep_text: bool,
    pub output_limit: u64,
    pub max_text_events: u64,
    /// Hang up after this many text events.
    pub cancel_after: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TextKind {
    Answer,
    Refusal,
    Reasoning,
    ToolCall,
    /// A tool's name that comes before its arguments. It is timed, but not kept.
    ToolName,
}

/// Where in memory a parsed value lies, from which its position in the event is found.
#[derive(Clone, Copy)]
pub struct Span {
    address: usize,
    length: usize,
}

impl Span {
    fn of(value: &RawValue) -> Self {
        Self { address: value.get().as_ptr().addr(), length: value.get().len() }
    }

    pub fn within(self, event: &[u8]) -> Option<Range<usize>> {
        let start = self.address.checked_sub(event.as_ptr().addr())?;
        (start + self.length <= event.len()).then_some(start..start + self.length)
    }
}

/// An event with one string of text for the first choice, and at most usage beside it.
pub struct PlainEvent {
    pub kind: TextKind,
    pub text: Span,
    pub visible_tokens: Option<Span>,
}

/// The values that differ in an event which otherwise repeats the last plain one.
pub struct Repeat<'a> {
    pub kind: TextKind,
    /// A JSON string that is not empty, with its quotes.
    pub text: &'a [u8],
    pub visible_tokens: Option<u64>,
}

#[derive(Default)]
struct CurrentEvent {
    has_text: bool,
    is_timed: bool,
    plain: Option<PlainEvent>,
    /// It has an effect besides its text, so later events cannot be read as its repeats.
    is_special: bool,
}

#[derive(Default)]
pub struct Transcript {
    reply: Reply,
    expected: Expected,
    now: Micros,
    event: CurrentEvent,
    /// Over all choices, as is `text_bytes`.
    text_events: u64,
    text_bytes: u64,
    last_text: Option<Micros>,
    /// When the stream passed its limit, and how many text events had come before.
    overran: Option<(Micros, u64)>,
    /// One bit for each choice that has text and no finish reason yet.
    open_choices: u128,
    finished_choices: u128,
    ended: bool,
    has_vectors: bool,
    has_tool_name: bool,
    has_zero_usage: bool,
    opening_usage: Option<Box<Usage>>,
    /// These two may come in any event, and join the usage at the end.
    service: Service,
    used_paid_tool: bool,
    /// Whether the usage came with or after the last text, and so covers it.
    usage_is_current: bool,
    /// Boxed, as most replies have nothing for it.
    tools: Option<Box<Tools>>,
}

/// Called by the decoder, around each event.
impl Transcript {
    pub fn new(expected: Expected) -> Self {
        let mut transcript = Self { expected, ..Self::default() };
        if expected.stream {
            let times = expected.output_limit.min(MAX_RESERVED_TIMES);
            transcript.reply.text_times.reserve_exact(times as usize);
        }
        transcript
    }

    pub fn begin_event(&mut self, now: Micros) {
        self.now = now;
        self.event = CurrentEvent::default();
    }

    /// A repeat carries usage exactly if the event before it did.
    pub fn repeat(&mut self, repeat: Repeat) {
        let had_usage = self.usage_is_current;
        self.add_text(0, repeat.kind, repeat.text);
        self.usage_is_current = had_usage;
        if let (Some(usage), Some(visible)) = (&mut self.reply.usage, repeat.visible_tokens) {
            usage.output = usage.reasoning.saturating_add(visible);
        }
    }

    pub fn take_plain_event(&mut self) -> Option<PlainEvent> {
        self.event.plain.take().filter(|_| !self.event.is_special)
    }

    /// Ends a stream that is over a limit, or has reached the point of a planned hang-up.
    pub fn check_length(&mut self) {
        if self.ended || self.is_complete() && !self.event.has_text {
            return;
        }
        let max_events = self.expected.max_text_events;
        let tokens = self.reply.usage.map_or(0, |usage| usage.output);
        let max_bytes =
            max_events.saturating_mul(MAX_BYTES_PER_TOKEN).saturating_add(SPARE_TEXT_BYTES);
        let is_running_over = tokens > max_events && !self.is_complete();
        // Not every server counts a tool's name among the tokens.
        let events = self.text_events - u64::from(self.has_tool_name);
        if events > max_events || is_running_over || self.text_bytes > max_bytes {
            self.overran.get_or_insert((self.now, self.text_events.saturating_sub(1)));
            if self.cut_at() < Some(self.now) || self.text_bytes > MAX_TEXT_BYTES {
                self.set_ending(self.overrun());
            }
        } else if self.text_bytes > MAX_TEXT_BYTES {
            self.fail(ErrorKind::TooLarge, format!("over {} MiB of text", MAX_TEXT_BYTES >> 20));
        } else if !self.is_complete()
            && self.expected.cancel_after.is_some_and(|count| self.reply.text_times.len() >= count)
        {
            self.set_ending(Ending::Cancelled);
        }
    }

    /// When to cut a stream that is past its limit. Cutting a burst of buffered events would save
    /// nothing, and would lose the usage at its end.
    pub fn cut_at(&self) -> Option<Micros> {
        let (since, events_before) = self.overran?;
        let allowed = BUFFERED_EVENT_GAP.times(self.text_events - events_before);
        Some(since + allowed.min(MAX_READING_PAST_LIMIT))
    }

    fn overrun(&self) -> Ending {
        let limit = self.expected.output_limit;
        let message = format!("the server went on past the limit of {limit} output tokens");
        Ending::Failed(Failure { kind: ErrorKind::Overrun, message })
    }

    pub fn fail(&mut self, kind: ErrorKind, message: String) {
        self.set_ending(Ending::Failed(Failure { kind, message }));
    }

    /// Only a graver ending replaces another, so the first failure or cancellation stands.
    pub fn set_ending(&mut self, ending: Ending) {
        self.event.is_special = true;
        if gravity(&ending) > gravity(&self.reply.ending) {
            self.reply.ending = ending;
        }
    }

    pub fn is_abandoned(&self) -> bool {
        matches!(self.reply.ending, Ending::Failed(_) | Ending::Cancelled)
    }

    pub fn has_ended(&self) -> bool {
        self.ended
    }

    /// Whether the reply would count as whole if nothing more came.
    pub fn is_complete(&self) -> bool {
        self.ended || self.finished_choices != 0 && self.open_choices == 0
    }

    pub fn last_text(&self) -> Option<Micros> {
        self.last_text
    }

    pub fn last_event(&self) -> Micros {
        self.now
    }

    pub fn into_reply(mut self) -> Reply {
        if let Some(tools) = self.tools.take() {
            tools.add_to(&mut self.reply);
        }
        if self.overran.is_some() {
            self.reply.ending = self.overrun();
        }
        let tokens = self.reply.usage.map_or(0, |usage| usage.output);
        if !self.has_text() && tokens == 0 && !self.has_vectors && !self.is_abandoned() {
            let reason = self.reply.finish_reason.as_deref().unwrap_or("none");
            let message = format!("the reply has no text and no tokens (finish reason: {reason})");
            self.fail(ErrorKind::EmptyReply, message);
        }
        // llama.cpp and Ollama call a response completed although the limit cut it.
        if self.reply.finish_reason.as_deref() == Some("completed")
            && self.reply.ending == Ending::Stopped
            && tokens >= self.expected.output_limit
        {
            self.reply.ending = Ending::Truncated;
        }
        // A count from part-way would settle the bill too low.
        let is_final =
            self.is_complete() && self.usage_is_current && (tokens > 0 || !self.has_text());
        if !is_final && tokens <= self.expected.max_text_events {
            self.reply.usage = None;
        }
        if let Some(usage) = &mut self.reply.usage {
            usage.cached = usage.cached.min(usage.input);
            usage.cache_write = usage.cache_write.min(usage.input - usage.cached);
            usage.cache_write_12h = usage.cache_write_12h.min(usage.cache_write);
            usage.cache_write_1h =
                usage.cache_write_1h.min(usage.cache_write - usage.cache_write_12h);
            usage.service = usage.service.or(self.service);
            usage.used_paid_tool |= self.used_paid_tool;
            usage.output = usage.output.max(usage.reasoning);
        }
        self.reply
    }

    fn close_choice(&mut self, choice: u32) {
        self.event.is_special = true;
        self.open_choices &= !bit(choice);
        self.finished_choices |= bit(choice);
    }

    fn add_text(&mut self, choice: u32, kind: TextKind, json: &[u8]) {
        self.text_events += u64::from(!std::mem::replace(&mut self.event.has_text, true));
        self.text_bytes += json.len() as u64;
        self.reply.text_bytes += json.len().saturating_sub(r#""""#.len()) as u64;
        if self.text_events == 1 {
            self.reply.first_text_bytes = self.reply.text_bytes;
        }
        self.last_text = Some(self.now);
        self.open_choices |= bit(choice) & !self.finished_choices;
        self.usage_is_current = false;
        if choice != 0 || self.overran.is_some() {
            return;
        }
        if !std::mem::replace(&mut self.event.is_timed, true) {
            self.reply.text_times.push(self.now);
        }
        if kind != TextKind::Reasoning {
            self.reply.first_answer.get_or_insert(self.now);
        }
        if kind == TextKind::Refusal {
            self.set_ending(Ending::Filtered);
        }
        if self.expected.keep_text {
            let kept = match kind {
                TextKind::Answer | TextKind::Refusal => &mut self.reply.answer,
                TextKind::Reasoning | TextKind::ToolCall => &mut self.reply.other_text,
                TextKind::ToolName => return,
            };
            let start = kept.len();
            append_text(kept, json);
            let part = self.tools.as_mut().and_then(|tools| match kind {
                TextKind::Reasoning => tools.thought(),
                TextKind::ToolCall => tools.arguments(),
                _ => None,
            });
            part.into_iter().for_each(|part| part.push_str(&kept[start..]));
        }
    }
}

/// What a JSON string says. Any other value says nothing.
pub fn string_of(value: Option<&RawValue>) -> String {
    value.and_then(|value| serde_json::from_str(value.get()).ok()).unwrap_or_default()
}

/// A time that a server reports, in units of `unit_seconds`.
pub fn reported_time(value: Option<f64>, unit_seconds: f64) -> Option<Micros> {
    let value = value.filter(|value| value.is_finite() && *value >= 0.0)?;
    Some(Micros::from_secs_f64(value * unit_seconds))
}

fn bit(choice: u32) -> u128 {
    1 << (choice % u128::BITS)
}

/// Appends what a JSON string says, or any other JSON as it stands.
fn append_text(kept: &mut String, json: &[u8]) {
    struct Append<'a>(&'a mut String);

    impl Visitor<'_> for Append<'_> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<(), E> {
            self.0.push_str(&String::from_utf8_lossy(bytes));
            Ok(())
        }
    }

    // Read as bytes, since a token may end in the middle of a character.
    if serde_json::Deserializer::from_slice(json).deserialize_bytes(Append(kept)).is_err() {
        kept.push_str(&String::from_utf8_lossy(json));
    }
}

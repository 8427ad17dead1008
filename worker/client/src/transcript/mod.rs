//! What a reply has said so far, in terms that all APIs share.

mod errors;
mod reasons;
mod tools;

use std::fmt;
use std::ops::Range;

use common::{Ending, ErrorKind, Failure, Micros, Reply, ServerTimes, Service, Usage};
use serde::Deserializer;
use serde::de::Visitor;
use serde_json::value::RawValue;

use self::errors::failure_in_stream;
pub use self::errors::{page_title, server_failure};
use self::reasons::{ending_for, gravity};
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

/// Called by the APIs, as they read an event.
impl Transcript {
    /// Notes generated text, and returns whether there was any. A value that is not a string,
    /// such as a tool call's arguments, stands for its own JSON.
    pub fn text(&mut self, choice: u32, kind: TextKind, value: Option<&RawValue>) -> bool {
        let Some(value) = value.filter(|value| value.get() != r#""""#) else {
            return false;
        };
        self.event.is_special |=
            self.event.has_text || choice != 0 || !value.get().starts_with('"');
        self.event.plain = Some(PlainEvent { kind, text: Span::of(value), visible_tokens: None });
        self.add_text(choice, kind, value.get().as_bytes());
        true
    }

    pub fn vectors(&mut self) {
        self.has_vectors = true;
    }

    fn tools(&mut self) -> &mut Tools {
        self.tools.get_or_insert_default()
    }

    /// The arguments that follow belong to this call, which the client is to answer.
    pub fn turn_to_call(&mut self, choice: u32, header: CallHeader) {
        if choice == 0 {
            // A repeat would miss the start of another call.
            let (has_id, has_name) = (!header.id.is_empty(), !header.name.is_empty());
            let is_new = self.tools().turn_to(header);
            self.event.is_special |= has_id || (is_new && has_name);
        }
    }

    /// The arguments that follow are for a tool that the server runs itself.
    pub fn leave_call(&mut self) {
        self.tools.iter_mut().for_each(|tools| tools.leave_call());
    }

    /// The reply's calls as its last event lists them, each with its arguments.
    pub fn replace_calls(&mut self, calls: Vec<(CallHeader, Option<&RawValue>)>) {
        let (keep_text, tools) = (self.expected.keep_text, self.tools());
        tools.forget_calls();
        for (header, arguments) in calls {
            tools.turn_to(header);
            if let (true, Some(kept), Some(arguments)) = (keep_text, tools.arguments(), arguments) {
                append_text(kept, arguments.get().as_bytes());
            }
        }
    }

    /// Reasoning in a field that goes back with tool calls.
    pub fn thought(&mut self, choice: u32, field: &'static str, text: Option<&RawValue>) -> bool {
        if self.expected.keep_text && text.is_some_and(|text| text.get() != r#""""#) {
            self.tools().open_thought(field, false);
        }
        self.text(choice, TextKind::Reasoning, text)
    }

    /// A block of reasoning begins, which will have a signature of its own.
    pub fn open_thought(&mut self, field: &'static str) {
        self.event.is_special = true;
        if self.expected.keep_text {
            self.tools().open_thought(field, true);
        }
    }

    pub fn sign_thought(&mut self, signature: Option<&RawValue>) {
        if signature.is_some() && self.expected.keep_text {
            self.event.is_special = true;
            self.tools().sign_thought(&string_of(signature));
        }
    }

    /// A JSON object that must go back as it came.
    pub fn sealed(&mut self, json: &str) {
        if self.expected.keep_text {
            self.tools().add_sealed(json);
        }
    }

    /// Some servers repeat the name beside each piece of the arguments.
    pub fn tool_call(
        &mut self,
        choice: u32,
        name: Option<&RawValue>,
        arguments: Option<&RawValue>,
    ) {
        if !self.text(choice, TextKind::ToolCall, arguments)
            && self.text(choice, TextKind::ToolName, name)
        {
            (self.has_tool_name, self.event.is_special) = (true, true);
        }
    }

    pub fn finish(&mut self, choice: u32, reason: Option<&str>) {
        let Some(ending) = reason.and_then(ending_for) else { return };
        self.close_choice(choice);
        let is_doubtful = |ending: &Ending| gravity(ending) >= gravity(&Ending::Unconfirmed);
        // Keep the first choice's finish reason, unless another choice failed or ended unconfirmed.
        let is_news = gravity(&ending) > gravity(&self.reply.ending);
        let is_first_choice = choice == 0 && !is_doubtful(&self.reply.ending);
        if is_first_choice || is_doubtful(&ending) && is_news {
            self.reply.finish_reason = reason.map(String::from);
            self.set_ending(ending);
        }
    }

    /// Refines the finish reason, and takes its place only if it is unknown.
    pub fn explain_finish(&mut self, reason: Option<&str>) {
        match reason.and_then(ending_for) {
            Some(Ending::Unconfirmed) => self.finish(0, reason),
            ending => self.set_ending(ending.unwrap_or_default()),
        }
    }

    /// The provider's own reason, which a gateway may have turned into a plain stop. An unknown one
    /// leaves the gateway's word standing.
    pub fn native_finish(&mut self, choice: u32, reason: &str) {
        if matches!(ending_for(reason), Some(Ending::Failed(_) | Ending::Filtered)) {
            self.finish(choice, Some(reason));
        }
    }

    /// The text is complete, with no reason given. Usage may still follow.
    pub fn complete(&mut self) {
        self.close_choice(0);
    }

    /// The API's end marker: nothing follows.
    pub fn end(&mut self) {
        self.event.is_special = true;
        self.ended = true;
    }

    /// The end marker of an API in which a finish reason is due first. Proxies and error handlers
    /// send the marker after a broken reply too.
    pub fn end_after_reason(&mut self) {
        if !self.is_complete() && gravity(&self.reply.ending) < gravity(&Ending::Unconfirmed) {
            self.reply.finish_reason = None;
            self.set_ending(Ending::Unconfirmed);
        }
        self.end();
    }

    /// Whether usage came with or after the last text.
    pub fn has_current_usage(&self) -> bool {
        self.usage_is_current
    }

    /// Counts so far. Zeros, which some servers send until the last event, are no count.
    pub fn usage(&mut self, usage: Usage) {
        self.has_zero_usage = usage.input == 0 && usage.output == 0 && usage.reasoning == 0;
        // A repeat would miss a change in these counts.
        self.event.is_special |=
            usage.audio_input > 0 || usage.audio_output > 0 || usage.image_output > 0;
        if !self.has_zero_usage {
            self.reply.usage = Some(usage);
            self.usage_is_current = true;
        }
    }

    /// How the server says that it serves the request.
    pub fn service(&mut self, service: Service) {
        self.service = service.or(self.service);
    }

    pub fn paid_tool(&mut self) {
        self.used_paid_tool = true;
    }

    /// Counts from before any output, which later ones only add to.
    pub fn opening_usage(&mut self, usage: Usage) {
        self.event.is_special = true;
        self.opening_usage = Some(usage.into());
    }

    pub fn usage_so_far(&self) -> Usage {
        self.reply.usage.or(self.opening_usage.as_deref().copied()).unwrap_or_default()
    }

    /// Names the number in this event that gave its usage's output, reasoning aside.
    pub fn visible_tokens_are_at(&mut self, count: Option<&RawValue>) {
        if let Some(plain) = self.event.plain.as_mut().filter(|_| !self.has_zero_usage) {
            plain.visible_tokens = count.map(Span::of);
        }
    }

    pub fn times(&mut self, times: ServerTimes) {
        let known = &mut self.reply.server_times;
        known.queue = times.queue.or(known.queue);
        known.prefill = times.prefill.or(known.prefill);
        known.decode = times.decode.or(known.decode);
        known.total = times.total.or(known.total);
    }

    /// Notes the value of an error field. Some servers fill it with an empty value when all is well.
    pub fn error(&mut self, error: Option<&RawValue>) {
        let is_error = |json: &&str| !matches!(*json, r#""""# | "false" | "{}" | "[]" | "0");
        if let Some(json) = error.map(RawValue::get).filter(is_error) {
            self.fail_with(json);
        }
    }

    pub fn fail_with(&mut self, error: &str) {
        self.set_ending(Ending::Failed(failure_in_stream(error)));
    }

    pub fn has_text(&self) -> bool {
        self.text_events > 0
    }

    pub fn has_zero_usage(&self) -> bool {
        self.has_zero_usage
    }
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

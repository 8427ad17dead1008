//! What an API notes in the transcript as it reads an event.

use common::{Ending, ServerTimes, Service, Usage};
use serde_json::value::RawValue;

use super::errors::failure_in_stream;
use super::reasons::{ending_for, gravity};
use super::tools::{CallHeader, Tools};
use super::{PlainEvent, Span, TextKind, Transcript, append_text, string_of};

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

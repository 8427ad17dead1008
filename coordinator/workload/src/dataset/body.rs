//! Rows that are sent as whole request bodies, because turns would not carry all of them.

use common::plan::{Api, JsonObject};
use proto::conversation::Entry;
use proto::conversation::entry::Role;
use proto::{MAX_JOB_BYTES, TreeError};
use serde_json::Value;

use super::error::RowError;
use super::exchange::Exchange;
use super::parts::Part;
use super::rules::Rules;
use super::settings::{BODY_PROMPTS, Settings};
use crate::chat;

/// A row that may be a body.
pub struct Candidate<'a, 'r> {
    pub rules: &'a Rules<'a>,
    pub settings: &'a Settings<'a, 'r>,
    pub prompt: &'a Value,
    /// The prompt as messages, if it can be read so, and what they leave out.
    pub entries: Option<&'a [Entry]>,
    pub lost: &'a [String],
}

impl Candidate<'_, '_> {
    fn messages(&self) -> &[Value] {
        self.prompt.as_array().map_or(&[], Vec::as_slice)
    }

    /// Whether its prompt is written as some API takes it.
    fn is_native(&self) -> bool {
        let Settings { fields, prompt_name: name, cells } = *self.settings;
        let is_foreign = |message: &Value| {
            message.get("from").is_some() || name != "contents" && message.get("parts").is_some()
        };
        BODY_PROMPTS.contains(&name)
            && (cells.is_none() || fields.envelope.is_some())
            && (self.entries.is_none() || name != "prompt" && !self.prompt.is_string())
            && !self.messages().iter().any(is_foreign)
    }

    /// Whether it ends with the answer, and not with a start that the model is to go on from.
    fn is_logged_chat(&self) -> bool {
        let Some(last) = self.messages().last() else { return false };
        let fields = self.settings.fields;
        let is_prefill = last["prefix"] == true
            || fields.iter().any(|it| it.name == "continue_final_message" && it.value == true)
            // Anthropic's batch files hold only requests.
            || fields.envelope == Some("params");
        !is_prefill && reply_in(last).is_some()
    }

    fn is_lost_in_translation(&self) -> bool {
        self.entries.is_none() && (self.prompt.is_array() || self.prompt.is_object())
            || self.lost.iter().any(|name| name != chat::REASONING)
            || self.settings.fields.peek(Part::System).is_some_and(|it| !it.value.is_string())
    }

    /// Whether it has pieces that an API would not put into the prompt.
    fn needs_assembly(&self) -> bool {
        let has = |parts: &[Part]| parts.iter().any(|&part| self.settings.fields.has(part));
        let takes_system = self.rules.plan.endpoints.iter().all(|it| it.api == Api::Anthropic);
        has(&[Part::Images, Part::History])
            || has(&[Part::System]) && !takes_system
            || has(&[Part::Context, Part::Input, Part::Choices]) && self.entries.is_none()
    }

    fn is_plain_text(&self) -> bool {
        let entries = self.entries.unwrap_or_default();
        let is_text = |entry: &Entry| {
            entry.role() != Role::Tool && entry.tool_calls.is_empty() && entry.image_urls.is_empty()
        };
        entries.iter().all(is_text)
            && entries.last().is_none_or(|last| last.role() != Role::Assistant)
            && self.lost.is_empty()
            && !self.settings.exist()
    }

    pub fn is_body(&self) -> bool {
        let is_request =
            || !(self.is_plain_text() || self.is_logged_chat() || self.needs_assembly());
        self.is_native() && (self.is_lost_in_translation() || is_request())
    }

    /// One body, or for a logged chat one before each of its replies.
    pub fn exchanges(&self) -> Result<Vec<Exchange>, RowError> {
        let (fields, is_logged_chat) = (self.settings.fields, self.is_logged_chat());
        let is_traced = self.rules.options.is_traced;
        let has_reply =
            [Part::Reply, Part::ReplyTokens].iter().any(|&it| fields.peek(it).is_some());
        let mut apis = self.rules.plan.endpoints.iter().map(|it| it.api.capabilities());
        let mut body = self.settings.take_body(
            is_traced || is_logged_chat || has_reply,
            apis.all(|api| api.takes_chat_messages),
        )?;
        self.rules.check_price(&body)?;
        if !is_logged_chat {
            return Ok(vec![exchange(&body, None)?]);
        }
        let messages = self.messages();
        let after_question =
            (1..messages.len()).filter(|&at| reply_in(&messages[at - 1]).is_none());
        let mut calls =
            Vec::from_iter(after_question.filter_map(|at| Some((at, reply_in(&messages[at])?))));
        if is_traced {
            calls = Vec::from_iter(calls.pop());
        }
        let (mut exchanges, mut bytes) = (Vec::new(), 0);
        for (at, reply) in calls {
            body.insert(self.settings.prompt_name.into(), messages[..at].into());
            let call = exchange(&body, Some(reply))?;
            // Each body repeats the history, so this grows faster than the row.
            bytes += call.body.as_ref().map_or(0, String::len);
            if bytes > MAX_JOB_BYTES {
                return Err(TreeError::TooLarge(bytes).into());
            }
            exchanges.push(call);
        }
        Ok(exchanges)
    }
}

fn exchange(body: &JsonObject, reply: Option<Entry>) -> Result<Exchange, RowError> {
    Ok(Exchange { body: Some(serde_json::to_string(body)?), reply, ..Exchange::default() })
}

/// What can be read of the message, if it is the model's.
fn reply_in(message: &Value) -> Option<Entry> {
    let read = chat::entries_of(message, &mut |_| {}).and_then(|mut entries| entries.pop());
    let is_reply = message["role"] == "assistant" || message["type"] == "reasoning";
    let unread = || is_reply.then(|| chat::entry(Role::Assistant, String::new()));
    read.filter(|entry| entry.role() == Role::Assistant).or_else(unread)
}

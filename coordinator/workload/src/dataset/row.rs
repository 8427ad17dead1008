//! What one row of a dataset means.

use proto::conversation::Entry;
use proto::conversation::entry::Role;
use proto::{Extras, Job};
use serde_json::Value;

use super::body::Candidate;
use super::error::RowError;
use super::exchange::{self, Exchange};
use super::fields::{Fields, Found};
use super::parts::Part;
use super::rules::{ReadOptions, Rules};
use super::settings::{BODY_PROMPTS, Settings};
use super::{image, text};
use crate::chat::{self, entry};
use crate::files::{NumberFormat, RowNotes, embedded, plain_text, same_name};

const CHATS: [&str; 4] = ["messages", "conversations", "conversation", "turns"];
const MAX_PAUSE_MS: f64 = 1e9;

/// The reading of one row.
pub struct Reading<'a> {
    pub rules: &'a Rules<'a>,
    pub notes: &'a mut RowNotes,
    pub line: u64,
}

impl Reading<'_> {
    /// `None` if it asks nothing.
    pub fn row(&mut self, fields: &Fields, prompt: Found) -> Result<Option<Job>, RowError> {
        let (name, mut lost) = (prompt.name, Vec::<String>::new());
        let is_chat = || CHATS.iter().any(|chat| same_name(chat, name));
        let saved_as_text =
            prompt.value.as_str().filter(|text| text.starts_with('[')).map(embedded);
        let value = match &saved_as_text {
            Some(Some(list)) if is_chat() || chat::entries_of(list, &mut |_| {}).is_some() => list,
            Some(None) if is_chat() => return Err(RowError::NotMessages { column: name.into() }),
            _ => &*prompt.value,
        };
        let entries = Some(value).filter(|value| !value.is_string());
        let entries =
            entries.and_then(|it| chat::entries_of(it, &mut |name| lost.push(name.into())));
        let settings = Settings { fields, prompt_name: name, cells: self.rules.cells };
        let candidate = Candidate {
            rules: self.rules,
            settings: &settings,
            prompt: &prompt.value,
            entries: entries.as_deref(),
            lost: &lost,
        };
        let (mut exchanges, extras) = if candidate.is_body() {
            if self.rules.options.adds_to_prompts {
                let note = "whole bodies go without the profile's system prompt and images";
                self.notes.add(self.line, note);
            }
            if entries.is_some() && lost.iter().any(|name| name.starts_with(chat::UNKNOWN_ROLE)) {
                self.notes.add(self.line, "messages in an unknown role are sent as they are");
            }
            (candidate.exchanges()?, None)
        } else {
            lost.iter().for_each(|part| self.notes.add_unsent(&format!("{name}[].{part}")));
            let exchanges = match (entries, value) {
                (Some(entries), _) => self.of_messages(name, entries),
                (None, Value::Array(items)) => self.of_turns(name, items)?,
                (None, Value::Object(_)) => self.of_turns(name, std::slice::from_ref(value))?,
                (None, text) => of_text(text::assemble(fields, name, plain_text(text))),
            };
            (self.with_history_and_images(fields, exchanges)?, self.extras(&settings)?)
        };
        self.read_replies(fields, &mut exchanges)?;
        self.job(exchanges, extras)
    }

    /// A request's messages are one call if they await a reply. Any others are replayed.
    fn of_messages(&mut self, name: &str, mut entries: Vec<Entry>) -> Vec<Exchange> {
        let is_request = BODY_PROMPTS.iter().any(|it| name.to_lowercase().ends_with(it));
        let awaits_reply = entries.last().is_some_and(|last| last.role() != Role::Assistant);
        if self.rules.options.is_traced || is_request && awaits_reply {
            return exchange::as_one(entries);
        }
        // ShareGPT cuts long chats into rows, so one may begin with a reply. Many models refuse that.
        let first = entries.iter().position(|entry| entry.role() != Role::System);
        if let Some(first) =
            first.filter(|&at| !is_request && entries[at].role() == Role::Assistant)
        {
            entries.remove(first);
            self.notes.add(self.line, "a reply before the user's first message is left out");
        }
        exchange::one_by_one(entries)
    }

    /// A list of turns, each a prompt or a small row of its own.
    fn of_turns(&mut self, name: &str, items: &[Value]) -> Result<Vec<Exchange>, RowError> {
        let (mut exchanges, mut names) = (Vec::new(), self.rules.turn_names.borrow_mut());
        for item in items {
            let mut turn = match item {
                Value::String(text) => {
                    exchanges.extend(of_text(text.clone()));
                    continue;
                }
                Value::Object(turn) if !turn.contains_key("role") && !turn.contains_key("from") => {
                    turn.clone()
                }
                _ => return Err(not_a_prompt(name)),
            };
            let fields = Fields::new(&mut turn, &mut names);
            let prompt = fields.take(Part::Prompt).ok_or_else(|| not_a_prompt(name))?;
            let own = match chat::entries_of(&prompt.value, &mut |lost| self.notes.add_unsent(lost))
            {
                Some(entries) => exchange::as_one(entries),
                None => of_text(text::assemble(&fields, prompt.name, chat::text_of(&prompt.value))),
            };
            let mut own = self.with_history_and_images(&fields, own)?;
            self.read_replies(&fields, &mut own)?;
            if let (Some(first), Some(pause)) = (own.first_mut(), fields.take(Part::Pause)) {
                let text = plain_text(&pause.value);
                let ms = text.parse().ok().filter(|ms| (0.0..MAX_PAUSE_MS).contains(ms));
                first.pause_us = (ms.ok_or(RowError::NotAPause(text))? * 1e3) as u64;
            }
            fields.name_unused(|field| self.notes.add_unsent(&format!("{name}[].{field}")));
            exchanges.extend(own);
        }
        Ok(exchanges)
    }

    /// Puts the row's system prompt and history before the first call, and its images in it.
    fn with_history_and_images(
        &mut self,
        fields: &Fields,
        mut exchanges: Vec<Exchange>,
    ) -> Result<Vec<Exchange>, RowError> {
        let Some(first) = exchanges.first_mut() else { return Ok(exchanges) };
        if let Some(user) = first.entries.iter_mut().rfind(|entry| entry.role() == Role::User) {
            for found in fields.take_all(Part::Images) {
                let saved_as_text = found.value.as_str().and_then(embedded);
                let images = saved_as_text.as_ref().unwrap_or(&found.value);
                for image in images.as_array().map_or(std::slice::from_ref(images), Vec::as_slice) {
                    user.image_urls.push(image::url_of(image, self.rules.folder.as_deref())?);
                }
            }
        }
        let system = fields.take_all(Part::System).map(|found| {
            let parts = found.value.as_str().filter(|_| found.name.contains("gen_ai"));
            chat::text_of(parts.and_then(embedded).as_ref().unwrap_or(&found.value))
        });
        // Some datasets repeat the first message in a column.
        let is_new = |text: &String| first.entries.first().is_none_or(|it| it.text != *text);
        let system = Vec::from_iter(system.filter(is_new)).join("\n\n");
        if let Some(history) = fields.take(Part::History) {
            match text::history(&history.value, &mut |lost| self.notes.add_unsent(lost)) {
                Some(entries) => _ = first.entries.splice(..0, entries),
                None => self.notes.add_unsent(history.name),
            }
        }
        if !system.is_empty() {
            first.entries.insert(0, entry(Role::System, system));
        }
        let has_images =
            exchanges.iter().flat_map(|it| &it.entries).any(|it| !it.image_urls.is_empty());
        match self.rules.plan.endpoints.iter().find(|it| !it.api.capabilities().takes_images) {
            Some(endpoint) if has_images => Err(RowError::TakesNoImages(endpoint.api)),
            _ => Ok(exchanges),
        }
    }

    fn extras(&self, settings: &Settings) -> Result<Option<Extras>, RowError> {
        let (mut fields, mut extras) = (settings.take()?, Extras::default());
        let tools = settings.fields.take(Part::Tools).map(|it| it.value.into_owned());
        if let Some(tools) = tools.or_else(|| fields.shift_remove("tools")) {
            match chat::tools_json(&tools) {
                Some(json) => extras.tools_json = json,
                None => {
                    _ = fields
                        .insert("tools".into(), tools.as_str().and_then(embedded).unwrap_or(tools))
                }
            }
        }
        if !fields.is_empty() {
            self.rules.check_price(&fields)?;
            extras.fields_json = Value::Object(fields).to_string();
        }
        Ok((extras != Extras::default()).then_some(extras))
    }

    /// The row's limit is for every call that has none. Its reply and answer are the last call's.
    fn read_replies(&self, fields: &Fields, exchanges: &mut [Exchange]) -> Result<(), RowError> {
        let tokens = |part| {
            let text = fields.take(part).map(|found| plain_text(&found.value)).unwrap_or_default();
            let tokens = self.rules.cells.unwrap_or(NumberFormat::POINT).tokens(text.trim());
            tokens.map(|tokens| tokens.filter(|&tokens| tokens > 0))
        };
        let (limit, reply_tokens) = (tokens(Part::Limit)?, tokens(Part::ReplyTokens)?);
        exchanges.iter_mut().for_each(|exchange| exchange.limit = exchange.limit.or(limit));
        let Some(last) = exchanges.last_mut() else { return Ok(()) };
        let reply = |part| {
            let found = fields.peek(part)?;
            fields.mark_used(found.name);
            text::reply(&found.value)
        };
        last.reply_tokens = reply_tokens.or(last.reply_tokens);
        last.reply = reply(Part::Reply).or(last.reply.take());
        last.expected = reply(Part::Expected).map(|reply| reply.text).or(last.expected.take());
        Ok(())
    }

    pub fn job(
        &mut self,
        mut exchanges: Vec<Exchange>,
        extras: Option<Extras>,
    ) -> Result<Option<Job>, RowError> {
        let ReadOptions { dataset, checks_expected, min_recorded_tokens, .. } = self.rules.options;
        let mut is_as_recorded = false;
        for exchange in
            exchanges.iter_mut().filter(|it| it.limit.is_none() && dataset.recorded_lengths)
        {
            let said = exchange
                .reply
                .as_ref()
                .filter(|it| !it.text.is_empty() || !it.tool_calls.is_empty());
            let recorded = exchange.reply_tokens.or_else(|| said.map(chat::reply_tokens));
            exchange.limit = recorded.map(|tokens| tokens.max(min_recorded_tokens));
            is_as_recorded |= recorded.is_some();
        }
        if is_as_recorded && !self.rules.options.is_traced {
            let note =
                "each recorded reply's length is its output limit, as output_tokens is not set";
            self.notes.add(self.line, note);
        }
        let mut turns = exchange::turns(exchanges, dataset.recorded_history);
        let Some(last) = turns.last() else { return Ok(None) };
        if !checks_expected {
            turns.iter_mut().for_each(|turn| turn.expected = None);
        } else if last.expected.is_none() {
            return Err(RowError::NoExpectedAnswer);
        }
        turns[0].extras = extras;
        let job = Job { turns, ..Job::default() };
        job.check()?;
        Ok(Some(job))
    }
}

pub fn of_text(text: String) -> Vec<Exchange> {
    exchange::as_one(Vec::from_iter((!text.trim().is_empty()).then(|| entry(Role::User, text))))
}

fn not_a_prompt(name: &str) -> RowError {
    RowError::NotAPrompt { column: name.into() }
}

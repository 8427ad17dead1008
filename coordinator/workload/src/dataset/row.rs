//! What one row of a dataset means.

use common::RequestTypeId;
use common::plan::{self, JsonObject, Plan};
use proto::Turn;
use proto::turn::Input;
use serde_json::{Value, json};

use super::chat;
use super::error::RowError;
use crate::error::quoted_list;
use crate::files::{NumberError, NumberFormat, find_column, same_name};
use crate::prices;
use crate::turn::turn_of;

const PROMPT: &[&str] = &[
    "messages",
    "conversations",
    "conversation",
    "contents",
    "prompt",
    "prompts",
    "question",
    "instruction",
    "query",
    "input",
    "text",
    "text_input",
    "turns",
    "content",
    "message",
];
const EXPECTED: &[&str] = &[
    "expected",
    "expected_answer",
    "expected_output",
    "answer",
    "reference",
    "ground_truth",
    "target",
    "ideal",
    "completion",
    "output",
    "response",
];
pub const CHAT: &[&str] = &["messages", "conversations", "conversation"];
pub const SYSTEM: &[&str] = &["system", "system_prompt"];
pub const LIMIT: &[&str] =
    &["max_completion_tokens", "max_tokens", "max_output_tokens", "output_tokens", "output_length"];
const NESTED_LIMITS: [(&str, &str); 3] = [
    ("generationConfig", "maxOutputTokens"),
    ("generation_config", "max_output_tokens"),
    ("options", "num_predict"),
];
/// Where the batch files of OpenAI, Anthropic and Gemini keep each request.
const ENVELOPES: [&str; 3] = ["body", "params", "request"];
/// The fields that make a row a whole request body.
const SETTINGS: &[&str] = &[
    "tools",
    "tool_choice",
    "functions",
    "response_format",
    "temperature",
    "top_p",
    "top_k",
    "stop",
    "stop_sequences",
    "n",
    "seed",
    "logprobs",
    "logit_bias",
    "frequency_penalty",
    "presence_penalty",
    "reasoning_effort",
    "instructions",
    "generationConfig",
    "guided_json",
    "structured_outputs",
    "chat_template_kwargs",
    "keep_alive",
];
/// These are request settings if their value is an object, and a worked answer if it is text.
const OBJECT_SETTINGS: &[&str] = &["reasoning", "thinking"];
/// The fields of a body that the profile decides.
const REPLACED: &[&str] = &["model", "stream", "stream_options"];
/// The fields that describe a row, and that no API takes.
const LABELS: &[&str] = &["id", "custom_id", "output_tokens", "output_length"];

/// The names to look for, the likeliest first.
pub struct ColumnNames<'a> {
    pub prompt: Vec<&'a str>,
    pub expected: Vec<&'a str>,
}

impl<'a> ColumnNames<'a> {
    pub fn new(dataset: &'a plan::Dataset) -> Self {
        let names = |named: &'a Option<String>, usual: &[&'a str]| {
            named.as_deref().map_or_else(|| usual.to_vec(), |name| vec![name])
        };
        Self {
            prompt: names(&dataset.prompt_column, PROMPT),
            expected: names(&dataset.expected_column, EXPECTED),
        }
    }

    pub fn no_prompt(&self, found: String) -> RowError {
        match self.prompt[..] {
            [name] => RowError::NoNamedColumn { name: name.into(), found },
            _ => RowError::NoPromptColumn { found },
        }
    }
}

/// In instruction datasets, the column with the text that the instruction is about.
pub fn context_of(names: &[String], prompt: Option<usize>) -> Option<usize> {
    find_column(names, &["input", "context"])
        .filter(|_| prompt.is_some_and(|prompt| same_name(&names[prompt], "instruction")))
}

pub fn with_context(prompt: &str, context: &str) -> String {
    if context.is_empty() { prompt.into() } else { format!("{prompt}\n\n{context}") }
}

/// Gives the row's output limit to every turn, and its expected answer to the last.
pub fn with_limit_and_answer(
    mut turns: Vec<Turn>,
    limit: Option<u32>,
    expected: Option<String>,
) -> Vec<Turn> {
    turns.iter_mut().for_each(|turn| turn.output_tokens = limit.unwrap_or(0));
    if let (Some(last), Some(expected)) = (turns.last_mut(), expected)
        && !expected.is_empty()
    {
        last.expected = Some(expected);
    }
    turns
}

/// Where a row's fields are. It is worked out again only when they differ from the last row's.
#[derive(Default)]
struct Layout {
    names: Vec<String>,
    prompt: Option<usize>,
    context: Option<usize>,
    system: Option<usize>,
    limit: Option<usize>,
    expected: Option<usize>,
}

impl Layout {
    fn fit(&mut self, row: &JsonObject, wanted: &ColumnNames) {
        let present = || row.iter().filter(|(_, value)| !value.is_null()).map(|(name, _)| name);
        if !present().eq(&self.names) {
            let names: Vec<String> = present().cloned().collect();
            let [prompt, system, limit, expected] =
                [&wanted.prompt, SYSTEM, LIMIT, &wanted.expected]
                    .map(|wanted| find_column(&names, wanted));
            let context = context_of(&names, prompt);
            *self = Self { names, prompt, context, system, limit, expected };
        }
    }

    fn name(&self, field: Option<usize>) -> Option<&str> {
        Some(&self.names[field?])
    }

    fn text(&self, row: &JsonObject, field: Option<usize>) -> Option<String> {
        Some(plain_text(&row[self.name(field)?]))
    }
}

fn plain_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

pub struct RowReader<'a> {
    names: &'a ColumnNames<'a>,
    plan: &'a Plan,
    /// The request types that send these rows.
    types: Vec<RequestTypeId>,
    /// Every endpoint wants `messages`, so a body's bare prompt is put in one.
    is_chat: bool,
    layout: Layout,
    envelope_layout: Layout,
}

impl<'a> RowReader<'a> {
    pub fn new(names: &'a ColumnNames, plan: &'a Plan, types: Vec<RequestTypeId>) -> Self {
        let is_chat =
            plan.endpoints.iter().all(|endpoint| endpoint.api.capabilities().takes_chat_messages);
        Self {
            names,
            plan,
            types,
            is_chat,
            layout: Layout::default(),
            envelope_layout: Layout::default(),
        }
    }

    /// Returns no turns if the row has no prompt.
    pub fn turns(
        &mut self,
        row: Value,
        note: &mut dyn FnMut(&'static str),
    ) -> Result<Vec<Turn>, RowError> {
        let mut row = match row {
            Value::String(prompt) => return Ok(chat::of_prompts("", [prompt])),
            Value::Object(row) => row,
            _ => return Err(RowError::WrongJsonType),
        };
        let mut expected = None;
        let envelope = ENVELOPES.iter().find(|&&name| row.get(name).is_some_and(Value::is_object));
        let envelope = envelope.filter(|_| {
            self.envelope_layout.fit(&row, self.names);
            self.envelope_layout.prompt.is_none()
        });
        if let Some(&name) = envelope {
            expected = self.envelope_layout.text(&row, self.envelope_layout.expected);
            row = row[name].as_object_mut().map(std::mem::take).unwrap_or_default();
        }
        self.layout.fit(&row, self.names);
        let layout = &self.layout;
        let Some(prompt_name) = layout.name(layout.prompt) else {
            let is_blank = |name: &String| self.names.prompt.contains(&&**name);
            return match row.is_empty() || row.keys().any(is_blank) {
                true => Ok(Vec::new()),
                false => Err(self.names.no_prompt(quoted_list(row.keys()))),
            };
        };
        let expected = expected.or_else(|| layout.text(&row, layout.expected));
        let limit = self.limit(&row)?;

        let may_be_body = ["messages", "contents", "prompt", "input"].contains(&prompt_name);
        let is_setting = |name: &String| match envelope {
            Some(_) => {
                let known = [REPLACED, LIMIT, SYSTEM, &[prompt_name]];
                !known.iter().any(|names| names.contains(&&**name))
            }
            None if OBJECT_SETTINGS.contains(&&**name) => row[name].is_object(),
            None => SETTINGS.contains(&&**name),
        };
        let system = layout.name(layout.system).map_or(Some(""), |name| row[name].as_str());
        let has_settings = may_be_body && (system.is_none() || layout.names.iter().any(is_setting));
        let plain = match has_settings {
            true => None,
            false => self.plain_turns(&row, prompt_name, system.unwrap_or(""), may_be_body, note),
        };
        let turns = match plain {
            Some(turns) => turns,
            None if may_be_body => vec![self.body(row)?],
            None => {
                return Err(RowError::NotAPrompt { column: prompt_name.into() });
            }
        };
        Ok(with_limit_and_answer(turns, limit, expected))
    }

    fn limit(&self, row: &JsonObject) -> Result<Option<u32>, NumberError> {
        // Ollama's -1 means no limit.
        let nested = || {
            let mut limits = NESTED_LIMITS.iter();
            limits.find_map(|&(outer, inner)| {
                row.get(outer)?.get(inner).filter(|limit| limit.is_u64())
            })
        };
        let limit = self.layout.text(row, self.layout.limit).or_else(|| nested().map(plain_text));
        NumberFormat::POINT.tokens(limit.as_deref().unwrap_or(""))
    }

    /// The row as turns that any API can carry, if it holds only text.
    fn plain_turns(
        &self,
        row: &JsonObject,
        prompt_name: &str,
        system: &str,
        may_be_body: bool,
        note: &mut dyn FnMut(&'static str),
    ) -> Option<Vec<Turn>> {
        let items = match &row[prompt_name] {
            Value::Array(items) => items,
            Value::Object(_) => return None,
            prompt => {
                let context = self.layout.text(row, self.layout.context).unwrap_or_default();
                return Some(chat::of_prompts(
                    system,
                    [with_context(&plain_text(prompt), &context)],
                ));
            }
        };
        // In a body, a list of strings is one request with several inputs.
        if !may_be_body && items.iter().all(Value::is_string) {
            return Some(chat::of_prompts(system, items.iter().map(plain_text)));
        }
        let entries: Vec<_> = items.iter().filter_map(chat::entry_of).collect();
        if entries.len() < items.len() {
            if may_be_body || entries.is_empty() {
                return None;
            }
            note("messages that are not text from a user, assistant or system are left out");
        }
        Some(chat::of_entries(system, entries, may_be_body))
    }

    fn body(&self, mut row: JsonObject) -> Result<Turn, RowError> {
        let expected = self.layout.name(self.layout.expected);
        row.retain(|name, value| {
            let is_worked_answer = OBJECT_SETTINGS.contains(&&**name) && value.is_string();
            !value.is_null()
                && !is_worked_answer
                && !LABELS.contains(&&**name)
                && Some(&**name) != expected
        });
        if self.is_chat
            && !row.contains_key("messages")
            && let Some(prompt) = row.shift_remove("prompt")
        {
            row.insert("messages".into(), json!([{ "role": "user", "content": prompt }]));
        }
        self.types.iter().try_for_each(|&id| prices::check_body(self.plan, id, &row))?;
        Ok(turn_of(Input::Body(Value::Object(row).to_string())))
    }
}

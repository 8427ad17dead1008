//! Recorded conversations, as turns.

use proto::conversation::Entry;
use proto::conversation::entry::Role;
use proto::turn::Input;
use proto::{Conversation, Turn};
use serde_json::Value;

use super::error::RowError;
use crate::turn::turn_of;

fn entry(role: Role, text: String) -> Entry {
    Entry { role: role.into(), text, ..Entry::default() }
}

/// A message in OpenAI's or ShareGPT's spelling; `None` if it is not plain text in a usual role.
pub fn entry_of(message: &Value) -> Option<Entry> {
    let field = |names: &[&str]| names.iter().find_map(|name| message.get(name)?.as_str());
    let role = match &*field(&["role", "from"])?.trim().to_ascii_lowercase() {
        "user" | "human" => Role::User,
        "system" | "developer" => Role::System,
        "assistant" | "gpt" | "chatgpt" | "bing" | "bard" | "model" | "bot" => Role::Assistant,
        _ => return None,
    };
    let calls_tools = message.get("tool_calls").is_some_and(|calls| !calls.is_null());
    (!calls_tools).then_some(entry(role, field(&["content", "value", "text"])?.into()))
}

/// One request that carries the whole conversation.
fn as_one_turn(mut entries: Vec<Entry>) -> Turn {
    match &mut entries[..] {
        [only] => turn_of(Input::Text(std::mem::take(&mut only.text))),
        _ => turn_of(Input::Conversation(Conversation { entries })),
    }
}

/// A turn for each user message. The server's replies take the place of the recorded ones, which
/// become the expected answers.
fn as_session(entries: impl IntoIterator<Item = Entry>) -> Vec<Turn> {
    let (mut turns, mut pending) = (Vec::<Turn>::new(), Vec::new());
    for entry in entries.into_iter().filter(|entry| !entry.text.trim().is_empty()) {
        match (entry.role(), turns.last_mut()) {
            (Role::Assistant, Some(turn)) => turn.expected = Some(entry.text),
            (Role::Assistant, None) => {}
            (Role::System, _) => pending.push(entry),
            (Role::User | Role::Tool, _) => {
                pending.push(entry);
                turns.push(as_one_turn(std::mem::take(&mut pending)));
            }
        }
    }
    turns
}

pub fn of_prompts(system: &str, prompts: impl IntoIterator<Item = String>) -> Vec<Turn> {
    let prompts = prompts.into_iter().map(|prompt| entry(Role::User, prompt));
    as_session([entry(Role::System, system.into())].into_iter().chain(prompts))
}

/// The messages of a request body are sent as one turn if they end with the user's. Any other
/// messages become a session.
pub fn of_entries(system: &str, mut entries: Vec<Entry>, is_request: bool) -> Vec<Turn> {
    let awaits_reply = entries.last().is_some_and(|last| last.role() == Role::User);
    if !system.is_empty() {
        entries.insert(0, entry(Role::System, system.into()));
    }
    if is_request && awaits_reply { vec![as_one_turn(entries)] } else { as_session(entries) }
}

/// A list of messages in a CSV cell.
pub fn of_json(system: &str, json: &str) -> Result<Vec<Turn>, RowError> {
    let messages = serde_json::from_str::<Vec<Value>>(json).ok();
    let entries = messages.and_then(|messages| messages.iter().map(entry_of).collect());
    let entries = entries.ok_or(RowError::NotMessages)?;
    Ok(of_entries(system, entries, true))
}

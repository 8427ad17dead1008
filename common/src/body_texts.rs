//! Where the APIs keep a body's text.

use serde_json::Value;

use crate::plan::JsonObject;

/// In the order in which a model reads them.
const FIELDS: [&str; 8] = [
    "system",
    "instructions",
    "systemInstruction",
    "system_instruction",
    "messages",
    "contents",
    "prompt",
    "input",
];
const NESTED_FIELDS: [&str; 3] = ["text", "content", "parts"];

/// Every text of a body's prompt, in the order in which a model reads them.
pub fn texts_in_body(body: &mut JsonObject) -> Vec<&mut String> {
    let mut texts = Vec::new();
    add_fields(body, &FIELDS, &mut texts);
    texts
}

/// The prompts of a body that holds a list of them.
pub fn batch_in_body(body: &mut JsonObject) -> Option<Vec<&mut String>> {
    let first = FIELDS.iter().find_map(|&name| body.get(name).filter(|value| !value.is_null()))?;
    first.as_array()?.iter().all(Value::is_string).then(|| texts_in_body(body))
}

fn add_fields<'a>(fields: &'a mut JsonObject, names: &[&str], texts: &mut Vec<&'a mut String>) {
    let rank = |(name, value): (&String, _)| Some((names.iter().position(|it| it == name)?, value));
    let mut ranked: Vec<_> = fields.iter_mut().filter_map(rank).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().for_each(|(_, value)| add(value, texts));
}

fn add<'a>(value: &'a mut Value, texts: &mut Vec<&'a mut String>) {
    match value {
        Value::String(text) => texts.push(text),
        Value::Array(items) => items.iter_mut().for_each(|item| add(item, texts)),
        Value::Object(fields) => add_fields(fields, &NESTED_FIELDS, texts),
        _ => {}
    }
}

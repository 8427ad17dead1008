//! The text of a row's prompt and of its reply, where they are spread over several fields.

use proto::conversation::Entry;
use proto::conversation::entry::Role;
use serde_json::Value;

use super::fields::Fields;
use super::parts::Part;
use crate::chat;
use crate::files::{embedded, plain_text, same_name, value_at};

/// The prompt with its context, input and choices. A context comes first, where rows that ask about
/// the same one can share it; only an `instruction` goes before what it is about.
pub fn assemble(fields: &Fields, prompt_name: &str, prompt: String) -> String {
    let mut before: Vec<_> =
        fields.take_all(Part::Context).map(|it| paragraphs(&it.value)).collect();
    let mut after = Vec::new();
    for input in fields.take_all(Part::Input) {
        let side = if same_name(input.name, "instruction") { &mut before } else { &mut after };
        side.insert(0, paragraphs(&input.value));
    }
    after.extend(fields.take(Part::Choices).map(|choices| lettered(&choices.value)));
    if before.is_empty() && after.is_empty() {
        return prompt;
    } else if same_name(prompt_name, "instruction") {
        after.splice(..0, std::mem::take(&mut before));
    }
    // Some datasets keep the pieces of a prompt beside the finished one.
    let is_new = |text: &&String| text.len() < 16 || !prompt.contains(*text);
    let all = before.iter().filter(is_new).chain([&prompt]).chain(after.iter().filter(is_new));
    Vec::from_iter(all.map(String::as_str).filter(|text| !text.is_empty())).join("\n\n")
}

/// Every text in a value, in order.
fn paragraphs(value: &Value) -> String {
    let texts: Vec<_> = match value {
        Value::Array(items) => items.iter().map(paragraphs).collect(),
        Value::Object(fields) => fields.values().map(paragraphs).collect(),
        text => return plain_text(text),
    };
    Vec::from_iter(texts.into_iter().filter(|text| !text.is_empty())).join("\n\n")
}

fn lettered(choices: &Value) -> String {
    let saved_as_text = choices.as_str().and_then(embedded);
    let choices = saved_as_text.as_ref().unwrap_or(choices);
    let Some(texts) = choices.as_array().or(choices["text"].as_array()) else {
        return paragraphs(choices);
    };
    let lines = texts.iter().zip(('A'..='Z').cycle()).enumerate().map(|(place, (text, letter))| {
        let label = choices["label"].get(place).map_or(letter.into(), plain_text);
        format!("{label}. {}", paragraphs(text))
    });
    Vec::from_iter(lines).join("\n")
}

/// Pairs of a question and its answer, or messages.
pub fn history(value: &Value, lost: &mut dyn FnMut(&str)) -> Option<Vec<Entry>> {
    let saved_as_text = value.as_str().and_then(embedded);
    let value = saved_as_text.as_ref().unwrap_or(value);
    let pair = |pair: &Value| match &pair.as_array()?[..] {
        [Value::String(question), Value::String(answer)] => Some([
            chat::entry(Role::User, question.clone()),
            chat::entry(Role::Assistant, answer.clone()),
        ]),
        _ => None,
    };
    let pairs = value.as_array()?.iter().map(pair).collect::<Option<Vec<_>>>();
    pairs.map(Vec::into_flattened).or_else(|| chat::entries_of(value, lost))
}

/// A reply as text, as messages, or as the whole response of an API.
pub fn reply(value: &Value) -> Option<Entry> {
    const MESSAGES: [&str; 6] = [
        "choices[0].message",
        "body.choices[0].message",
        "candidates[0].content",
        "message",
        "output",
        "",
    ];
    const TEXTS: [&str; 4] = ["choices[0].text", "text[0]", "text", "[0]"];
    let as_message = |path| {
        let last = chat::entries_of(&*value_at(value, path)?, &mut |_| {})?.pop()?;
        (last.role() == Role::Assistant).then_some(last)
    };
    let as_text = || match value {
        Value::Array(_) | Value::Object(_) => {
            let text =
                TEXTS.iter().find_map(|path| value_at(value, path).filter(|it| it.is_string()));
            text.map_or_else(|| value.to_string(), |text| plain_text(&text))
        }
        text => plain_text(text),
    };
    let reply = MESSAGES.into_iter().find_map(as_message);
    reply.or_else(|| Some(chat::entry(Role::Assistant, as_text())).filter(|it| !it.text.is_empty()))
}

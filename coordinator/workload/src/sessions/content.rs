//! A recording's own messages, tools and body fields, as parts of a call.

use common::random::Key;
use proto::conversation::Entry;
use proto::turn::Input;
use proto::{Extras, Synthetic};
use serde_json::Value;

use super::error::RowError;
use super::record::Record;
use super::tree::Call;
use super::writer::Writer;
use crate::chat;
use crate::dataset::limit_fields;
use crate::files::{NumberFormat, plain_text, value_at};

/// The profile and the turn decide these.
const DECIDED: [&str; 5] = ["model", "stream", "stream_options", "messages", "prompt"];

pub fn entries(messages: Vec<Value>, writer: &mut Writer) -> Result<Vec<Entry>, RowError> {
    if messages.is_empty() {
        return Ok(Vec::new());
    }
    chat::entries_of(&messages.into(), &mut |lost| writer.notes.unsent(lost))
        .ok_or(RowError::NotMessages)
}

/// A recorded length comes before the body's own limit, which may be -1 for none.
fn take_limit(body: &Value, call: &mut Call) -> Result<(), RowError> {
    let limit = limit_fields().find_map(|path| value_at(body, path).filter(|it| **it != -1));
    let limit = NumberFormat::POINT.tokens(&limit.as_deref().map(plain_text).unwrap_or_default());
    let limit = limit.map_err(|cause| RowError::Tokens { name: "max_tokens", cause })?;
    call.output_tokens = call.output_tokens.or(limit);
    Ok(())
}

pub fn set_extras(
    call: &mut Call,
    mut tools: Vec<Value>,
    mut extra: Record,
    writer: &mut Writer,
) -> Result<(), RowError> {
    tools.extend(extra.list("tools")?);
    if tools.is_empty() && extra.0.is_empty() {
        return Ok(());
    }
    take_limit(&extra.0.clone().into(), call)?;
    for name in DECIDED.into_iter().filter(|name| extra.has(name)) {
        writer.notes.unsent(&format!("extra.{name}"));
    }
    extra.skip(&DECIDED);
    extra.skip(&Vec::from_iter(limit_fields()));
    extra.0.retain(|_, value| !value.is_null());
    let (has_tools, tools, mut body) = (!tools.is_empty(), Value::from(tools), extra.0);
    let tools_json = chat::tools_json(&tools).filter(|_| has_tools);
    if has_tools && tools_json.is_none() {
        writer.notes.unsent("tools");
    }
    let fields_json = (!body.is_empty()).then(|| Value::from(body.clone()).to_string());
    body.extend(tools_json.is_some().then(|| ("tools".into(), tools)));
    writer.check_price(&body)?;
    call.extras = Extras {
        tools_json: tools_json.unwrap_or_default(),
        fields_json: fields_json.unwrap_or_default(),
        size: None,
    };
    Ok(())
}

/// A whole request body.
pub fn body(
    Record(mut body): Record,
    extra: Record,
    call: &mut Call,
    writer: &mut Writer,
) -> Result<Input, RowError> {
    body.extend(extra.0);
    body.retain(|_, value| !value.is_null());
    writer.check_price(&body)?;
    let body = Value::Object(body);
    take_limit(&body, call)?;
    Ok(Input::Body(body.to_string()))
}

/// Gives the blocks other text, which only prompts with the same `scope` share.
pub fn rename_blocks(text: &mut Synthetic, scope: u64) {
    let key = Key(0).with(scope);
    text.shared_blocks.iter_mut().for_each(|id| *id = key.with(*id).0);
}

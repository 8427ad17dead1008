//! What hosted APIs demand of a conversation with tool calls in it.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use serde_json::Value;

use super::request::RawRequest;
use crate::api_error::ApiError;

/// Stands for a signature that only the server could have made.
pub fn signature(text: &str) -> String {
    format!("sig{:016x}", FxBuildHasher.hash_one(text))
}

/// A part of a conversation, in any API's form.
pub enum Said<'a> {
    /// By a user, an assistant or the system.
    Text(&'a Value),
    /// With its id, or its name in an API without ids.
    Call {
        id: &'a Value,
        arguments_are_valid: bool,
        has_its_reasoning: bool,
    },
    Result {
        id: &'a Value,
    },
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// For arguments that come as a string.
pub fn holds_an_object(arguments: &Value) -> bool {
    let parsed = arguments.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
    parsed.is_some_and(|value| value.is_object())
}

/// Only with `--strict`.
pub fn check<'a>(
    request: &RawRequest,
    conversation: impl Iterator<Item = Said<'a>>,
) -> Result<(), ApiError> {
    let invalid = |problem: String| Err(ApiError::Invalid(problem));
    let (mut open, settings) = (Vec::<&Value>::new(), request.settings);
    for said in conversation.take_while(|_| settings.strict) {
        match said {
            Said::Text(_) if !open.is_empty() => break,
            Said::Text(text) if text.as_str().is_some_and(|text| text.trim().is_empty()) => {
                return invalid("A message must not be empty.".into());
            }
            Said::Text(_) => {}
            Said::Call { id, .. } if !id.is_string() => {
                return invalid("A tool call must have an id.".into());
            }
            Said::Call { id, arguments_are_valid: false, .. } => {
                return invalid(format!("The arguments of call {id} are not a JSON object."));
            }
            Said::Call { id, has_its_reasoning: false, .. } if settings.reasoning_tokens > 0 => {
                return invalid(format!("Call {id} must come back with its reasoning, unchanged."));
            }
            Said::Call { id, .. } => open.push(id),
            Said::Result { id } => match open.iter().position(|call| *call == id) {
                Some(place) => _ = open.remove(place),
                None => return invalid(format!("The tool result for {id} follows no such call.")),
            },
        }
    }
    open.first().map_or(Ok(()), |id| invalid(format!("Call {id} must be followed by its result.")))
}

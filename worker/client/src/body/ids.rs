//! `{{session}}` and `{{request}}` in a body.
//!
//! The profile's fields get a mark in each placeholder's place, once. Marks are as long as ids, so
//! a finished body is filled in place, and a placeholder inside a prompt stays as it is.

use common::plan::JsonObject;
use common::{REQUEST_PLACEHOLDER, RequestIds, SESSION_PLACEHOLDER};
use serde_json::Value;

const SESSION_MARK: &str = "session_mark_7f3a9c51e8d24b06a1c5f90";
const REQUEST_MARK: &str = "request_mark_2be60d7c4a91f83e5d07b64";

/// Gives whether there was any placeholder.
pub fn mark(value: &mut Value) -> bool {
    match value {
        Value::String(text) if RequestIds::are_in(text) => {
            *text = text
                .replace(SESSION_PLACEHOLDER, SESSION_MARK)
                .replace(REQUEST_PLACEHOLDER, REQUEST_MARK);
            true
        }
        Value::Array(items) => items.iter_mut().map(mark).filter(|&found| found).count() > 0,
        Value::Object(fields) => mark_fields(fields),
        _ => false,
    }
}

pub fn mark_fields(fields: &mut JsonObject) -> bool {
    fields.values_mut().map(mark).filter(|&found| found).count() > 0
}

pub fn fill(body: &mut [u8], ids: RequestIds) {
    for (mark, id) in [(SESSION_MARK, ids.session), (REQUEST_MARK, ids.request)] {
        let places: Vec<_> = memchr::memmem::find_iter(body, mark).collect();
        for at in places {
            body[at..at + mark.len()].copy_from_slice(id.to_string().as_bytes());
        }
    }
}

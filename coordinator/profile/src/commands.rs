//! A profile may be a stranger's, so its commands need the user's leave to run.

use serde_json::Value;

use crate::keys::{Account, Profile};
use crate::node::Node;

/// Whether the profile has a command that is not among the values that overrides have `given`.
pub fn any_from_file(profile: &Profile, given: &[Value]) -> bool {
    commands(profile).iter().any(|command| !given.iter().any(|value| holds(value, command.value)))
}

fn holds(outer: &Value, wanted: &Value) -> bool {
    match outer {
        _ if outer == wanted => true,
        Value::Array(items) => items.iter().any(|item| holds(item, wanted)),
        Value::Object(fields) => fields.values().any(|field| holds(field, wanted)),
        _ => false,
    }
}

fn commands<'a>(profile: &Profile<'a>) -> Vec<Node<'a>> {
    let mut found = Vec::new();
    let mut add = |account: &Account<'a>| found.extend(account.api_key_command.if_set().cloned());
    for endpoint in profile.endpoint.tables() {
        add(&endpoint.target.account);
        endpoint.regional_targets().iter().for_each(|region| add(&region.account));
    }
    profile.request.tables().iter().for_each(|request| add(&request.account));
    found
}

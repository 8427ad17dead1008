//! A profile may be a stranger's, so its commands need the user's leave to run.

use serde_json::Value;

use crate::keys::{Account, Profile};
use crate::node::Node;
use crate::path::KeyPath;

/// Whether a command that is `written` in the profile is still there after the overrides, none of
/// which gave it.
pub fn any_from_file(
    written: &Profile,
    overridden: &Profile,
    changes: &[(KeyPath, String)],
) -> bool {
    let of_file: Vec<&Value> = commands(written).iter().map(|command| command.value).collect();
    commands(overridden).iter().any(|command| {
        of_file.contains(&command.value) && changes.iter().all(|(path, _)| *path != command.path)
    })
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

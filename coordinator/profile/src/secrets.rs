//! The values of a plan's credentials.

use std::collections::BTreeSet;
use std::env::{self, VarError};

use common::plan::Plan;
use common::{SecretSource, SecretString, Secrets};

use crate::document::read_text;
use crate::error::Error;

/// Reads every variable and file that the plan names, afresh.
pub fn read_secrets(plan: &Plan, inline: &Secrets) -> Result<Secrets, Error> {
    let sources: BTreeSet<_> = plan.credentials().map(|credential| &credential.source).collect();
    let read = |source: &SecretSource| Ok((source.id(), read(source, inline).map_err(Error::new)?));
    sources.into_iter().map(read).collect()
}

fn read(source: &SecretSource, inline: &Secrets) -> Result<SecretString, String> {
    let id = source.id();
    let text = match source {
        SecretSource::Env(name) => env::var(name).map_err(|error| match error {
            VarError::NotPresent => format!("the {id} is not set: export it with your key in it"),
            VarError::NotUnicode(_) => format!("the {id} is not UTF-8 text"),
        })?,
        SecretSource::File(path) => read_text(path, 1)?,
        SecretSource::Profile(_) => {
            return inline.get(&id).cloned().ok_or(format!(
                "the secret at {id} was written in the profile and is not stored with the run: \
                 run the same profile again with --resume-if-exists"
            ));
        }
    };
    checked(&text).map_err(|complaint| format!("the {id} {complaint}"))
}

/// A secret as it can be sent, or the end of a sentence about why it cannot.
pub fn checked(text: &str) -> Result<SecretString, &'static str> {
    match text.trim() {
        "" => Err("is empty: put the secret in it"),
        text if text.contains(char::is_control) => Err("must hold the secret alone, on one line"),
        text => Ok(text.into()),
    }
}

//! The values of a plan's credentials.

use std::collections::BTreeSet;
use std::env::{self, VarError};

use common::plan::Plan;
use common::{SecretSource, SecretString, Secrets};

use crate::error::Error;
use crate::file::read_text;

/// Reads every variable and file that the plan names, afresh. The other secrets must be `given`:
/// nothing in this crate runs a command.
pub fn read_secrets(plan: &Plan, given: &Secrets) -> Result<Secrets, Error> {
    let sources: BTreeSet<_> = plan.credentials().map(|credential| &credential.source).collect();
    let read = |source: &SecretSource| Ok((source.id(), read(source, given)?));
    sources.into_iter().map(read).collect()
}

fn read(source: &SecretSource, given: &Secrets) -> Result<SecretString, Error> {
    let id = source.id();
    let text = match source {
        SecretSource::Env(name) => env::var(name).map_err(|error| {
            Error::new(match error {
                VarError::NotPresent => {
                    format!("the {id} is not set: export it with your key in it")
                }
                VarError::NotUnicode(_) => format!("the {id} is not UTF-8 text"),
            })
        })?,
        SecretSource::File(path) => read_text(path, 1).map_err(Error::new)?,
        SecretSource::Command(_) => {
            return given.get(&id).cloned().ok_or(Error::new(format!("the {id} has not been run")));
        }
        SecretSource::Profile(_) => {
            return given.get(&id).cloned().ok_or(Error::new(format!(
                "the secret at {id} was written in the profile and is not stored with the run: \
                 repeat the command that started the run, with --resume"
            )));
        }
    };
    checked(&text).map_err(|problem| Error::new(format!("the {id} {problem}")))
}

/// Each message finishes a sentence that starts with the secret's source.
#[derive(Debug, thiserror::Error)]
pub enum InvalidSecret {
    #[error("is empty: put the secret in it")]
    Empty,
    #[error("must hold the secret alone, on one line")]
    NotOneLine,
}

/// A secret as it can be sent in a header, or the PEM text of a certificate or key.
pub fn checked(text: &str) -> Result<SecretString, InvalidSecret> {
    match text.trim() {
        "" => Err(InvalidSecret::Empty),
        pem if pem.contains("-----BEGIN ") => Ok(pem.into()),
        text if text.contains(char::is_control) => Err(InvalidSecret::NotOneLine),
        text => Ok(text.into()),
    }
}

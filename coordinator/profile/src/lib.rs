//! A profile file, checked and resolved into a plan.
//!
//! The text becomes a tree (`document`), `--set`s change it (`overrides`), its shape is checked
//! against the table of keys (`keys`, `kind`), and `resolve` gives the values their meaning.

mod cap;
mod document;
mod error;
mod keys;
mod kind;
mod node;
mod overrides;
mod quantity;
mod quick;
mod resolve;
mod schema;
mod secrets;
mod sensitive;

use std::path::Path;

use common::Secrets;
use common::plan::Plan;

use crate::document::Document;
pub use crate::{
    cap::missing_cap,
    error::Error,
    quick::{Quick, quick},
    schema::json_schema,
    secrets::read_secrets,
};

/// A commented profile that runs as it is against `tokenstorm sim`.
pub const STARTER: &str = include_str!("starter.toml");

const MAX_PROFILE_MB: u64 = 16;

#[derive(Debug)]
pub struct Loaded {
    pub plan: Plan,
    /// The credentials that were written in the profile itself.
    pub inline_secrets: Secrets,
    /// The profile after overrides, with its seed, absolute paths and no secret.
    pub resolved_toml: String,
}

/// Reads a profile. Each override is `key=value`; `drawn_seed` is used if the profile has no seed.
pub fn load(path: &Path, overrides: &[String], drawn_seed: u64) -> Result<Loaded, Error> {
    let text = document::read_text(path, MAX_PROFILE_MB).map_err(Error::new)?;
    let base_dir = path.parent().unwrap_or(Path::new(""));
    parse(&text, &path.display().to_string(), base_dir, overrides, drawn_seed)
}

/// As [`load`], for text that errors call `name` and whose paths are relative to `base_dir`.
pub fn parse(
    text: &str,
    name: &str,
    base_dir: &Path,
    overrides: &[String],
    drawn_seed: u64,
) -> Result<Loaded, Error> {
    let mut document = Document::parse(text, name)?;
    for assignment in overrides {
        document.set(assignment, None)?;
    }
    document.resolve(base_dir, drawn_seed)
}

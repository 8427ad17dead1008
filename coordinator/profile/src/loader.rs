//! From a profile's text and overrides to a plan.

use std::path::Path;

use common::Secrets;
use common::plan::Plan;

use crate::check::check;
use crate::document::{Document, value_at};
use crate::error::Error;
use crate::file::read_text;
use crate::keys::Profile;
use crate::table::Declared;
use crate::{commands, origins, overrides, resolve};

const MAX_PROFILE_MB: u64 = 16;

#[derive(Debug)]
pub struct Loaded {
    pub plan: Plan,
    /// The credentials that were written in the profile itself.
    pub inline_secrets: Secrets,
    /// The profile after overrides, with its seed, absolute paths and no secret.
    pub resolved_toml: String,
    /// The file has a key command that the user did not also give with `--set`.
    pub has_own_command: bool,
}

/// Reads a profile. Each override is `key=value`; `drawn_seed` is used if the profile has no seed.
pub fn load(path: &Path, overrides: &[String], drawn_seed: u64) -> Result<Loaded, Error> {
    parse_file(&read(path)?, path, overrides, drawn_seed)
}

pub fn read(path: &Path) -> Result<String, Error> {
    read_text(path, MAX_PROFILE_MB).map_err(Error::new)
}

/// As [`load`], for a file that has been read.
pub fn parse_file(
    text: &str,
    path: &Path,
    overrides: &[String],
    drawn_seed: u64,
) -> Result<Loaded, Error> {
    let base_dir = path.parent().unwrap_or(Path::new(""));
    parse(text, &path.display().to_string(), base_dir, overrides, drawn_seed)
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
    let written = document.root.clone();
    for assignment in overrides {
        overrides::set(&mut document, assignment, None)?;
    }
    let (written, overridden) = (Profile::of(&written), Profile::of(&document.root));
    check(&overridden, Profile::KIND)
        .and_then(|()| origins::check_overrides(&written, &overridden, &document.overridden))
        .and_then(|()| resolve::check_price_overrides(&written, &overridden, &document.overridden))
        .map_err(|error| document.explain(&error))?;
    let has_own_command = commands::any_from_file(&overridden, &document.given);
    Ok(Loaded { has_own_command, ..resolve(document, base_dir, drawn_seed)? })
}

pub fn resolve(mut document: Document, base_dir: &Path, drawn_seed: u64) -> Result<Loaded, Error> {
    let seed = value_at(&mut document.root, &Profile::empty().seed.path);
    if seed.is_null() {
        *seed = drawn_seed.into();
    }
    let profile = Profile::of(&document.root);
    let resolved = check(&profile, Profile::KIND).and_then(|()| resolve::plan(&profile, base_dir));
    let (plan, context) = resolved.map_err(|error| document.explain(&error))?;
    for (path, text) in context.rewrites {
        *value_at(&mut document.root, &path) = text.into();
    }
    let resolved_toml = toml::to_string(&document.root)
        .map_err(|error| Error::new(format!("cannot write the resolved profile: {error}")))?;
    Ok(Loaded {
        plan,
        inline_secrets: context.inline_secrets,
        resolved_toml,
        has_own_command: false,
    })
}

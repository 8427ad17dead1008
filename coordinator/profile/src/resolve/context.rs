//! Paths, files and secrets that are collected while a profile is resolved.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use common::Secrets;
use common::plan::JsonObject;

use crate::node::{Node, Result};
use crate::path::KeyPath;

/// State that is shared while a profile is resolved.
#[derive(Default)]
pub struct Context {
    base_dir: PathBuf,
    pub price_files: BTreeMap<PathBuf, JsonObject>,
    pub inline_secrets: Secrets,
    /// What the resolved profile says in place of secrets and relative paths.
    pub rewrites: Vec<(KeyPath, String)>,
}

impl Context {
    pub fn new(base_dir: &Path) -> Self {
        Self { base_dir: base_dir.into(), ..Self::default() }
    }

    pub fn locate(&self, path: &str) -> PathBuf {
        let in_home =
            path.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
        in_home.unwrap_or(self.base_dir.join(path))
    }

    pub fn path(&mut self, node: &Node) -> Result<PathBuf> {
        let path = std::path::absolute(self.locate(&node.text()?))
            .map_err(|error| node.invalid(format_args!("is not a usable path: {error}")))?;
        self.rewrites.push((node.path.clone(), path.display().to_string()));
        Ok(path)
    }

    pub fn existing_file(&mut self, node: &Node) -> Result<PathBuf> {
        let path = self.path(node)?;
        let problem = match path.metadata() {
            Ok(found) if found.is_dir() => "it is a directory".into(),
            Ok(_) => return Ok(path),
            Err(error) => format!("{error}; paths are relative to the profile"),
        };
        Err(node.error(format!("cannot read {}: {problem}", path.display())))
    }
}

//! The names of a list's items.

use std::collections::BTreeSet;

use crate::node::{Node, Result};

#[derive(Default)]
pub struct UniqueNames(BTreeSet<String>);

impl UniqueNames {
    pub fn reserve(&mut self, name: &str) {
        self.0.insert(name.into());
    }

    /// The name at `key`, or else `default`. A name that is already taken is an error.
    pub fn take(&mut self, key: &Node, default: String) -> Result<String> {
        let name = key.read(Node::name)?.unwrap_or(default);
        let item = key.path.parent();
        key.ensure(
            self.0.insert(name.clone()),
            format_args!("\"{name}\" is taken: give each {} its own", item.last_key()),
        )?;
        Ok(name)
    }
}

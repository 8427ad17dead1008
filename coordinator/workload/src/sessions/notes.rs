//! What is not played as recorded, said once for a whole folder.

use std::collections::{BTreeMap, BTreeSet};

use super::place::Place;
use super::record::Record;
use crate::error::quoted_list;
use crate::files::has_content;

const MAX_FIELDS: usize = 20;

#[derive(Default)]
pub struct Notes {
    /// How often each came up, and where first.
    counted: BTreeMap<&'static str, (u64, Place)>,
    unsent: BTreeSet<String>,
    has_more_unsent: bool,
}

impl Notes {
    pub fn add(&mut self, place: &Place, note: &'static str) {
        self.counted.entry(note).or_insert_with(|| (0, place.clone())).0 += 1;
    }

    pub fn unsent(&mut self, field: &str) {
        if !self.unsent.contains(field) {
            match self.unsent.len() {
                ..MAX_FIELDS => _ = self.unsent.insert(field.into()),
                _ => self.has_more_unsent = true,
            }
        }
    }

    /// Notes the fields that nothing has taken.
    pub fn left_over(&mut self, record: &Record) {
        let with_content = record.0.iter().filter(|(_, value)| has_content(value));
        with_content.for_each(|(name, _)| self.unsent(name));
    }

    pub fn sentences(&self) -> Vec<String> {
        let counted = self.counted.iter().map(|(note, (count, Place { path, line }))| {
            let file =
                common::plain(&path.file_name().unwrap_or_default().to_string_lossy()).to_string();
            match count {
                1 => format!("{note} (line {line} of {file})"),
                _ => format!("{note} ({count} times, first on line {line} of {file})"),
            }
        });
        let more = if self.has_more_unsent { " and more" } else { "" };
        let unsent = (!self.unsent.is_empty())
            .then(|| format!("these fields are not sent: {}{more}", quoted_list(&self.unsent)));
        counted.chain(unsent).collect()
    }
}

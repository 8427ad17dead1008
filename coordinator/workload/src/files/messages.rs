//! Errors and notes that name a file and a line.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use super::limits::MAX_ROW_BYTES;
use crate::Error;
use crate::error::{quoted, row_noun};

const MAX_UNSENT_NAMES: usize = 100;
pub const NOT_UTF8: &str = "the text is not UTF-8; save the file as UTF-8";

/// The file that an error is about.
#[derive(Clone, Copy)]
pub struct FileName<'a>(pub &'a Path);

impl FileName<'_> {
    pub fn error(self, cause: impl Display) -> Error {
        Error::File { path: self.0.into(), cause: cause.to_string() }
    }

    pub fn error_at(self, line: u64, cause: impl Display) -> Error {
        Error::Row { path: self.0.into(), line, cause: cause.to_string() }
    }

    pub fn unreadable(self, error: impl Display) -> Error {
        self.error(format!("cannot be read: {error}"))
    }

    pub fn too_long(self, line: u64) -> Error {
        self.error_at(line, format!("the row is longer than {} MiB", MAX_ROW_BYTES >> 20))
    }

    pub fn note(self, text: &str) -> String {
        format!("{}: {text}", self.0.display())
    }
}

/// What is skipped or changed, so that the user is told.
#[derive(Default)]
pub struct RowNotes {
    /// For each note, the number of rows and the first line.
    rows: BTreeMap<&'static str, (u64, u64)>,
    unsent: Vec<String>,
}

impl RowNotes {
    pub fn add(&mut self, line: u64, note: &'static str) {
        self.rows.entry(note).or_insert((0, line)).0 += 1;
    }

    /// Names a field that has content, and is not sent.
    pub fn add_unsent(&mut self, name: &str) {
        if self.unsent.len() <= MAX_UNSENT_NAMES && !self.unsent.iter().any(|known| known == name) {
            self.unsent.push(name.into());
        }
    }

    pub fn notes(&self, file_name: FileName) -> Vec<String> {
        let noun = row_noun(file_name.0);
        let note = |(note, &(rows, line)): (&&str, &(u64, u64))| match rows {
            1 => file_name.note(&format!("{note} ({noun} {line})")),
            _ => file_name.note(&format!("{note} ({rows} rows, the first on {noun} {line})")),
        };
        let names = Vec::from_iter(self.unsent.iter().take(MAX_UNSENT_NAMES).map(|it| quoted(it)));
        let more = if self.unsent.len() > MAX_UNSENT_NAMES { " and more" } else { "" };
        let unsent = format!("these fields are not sent: {}{more}", names.join(", "));
        self.rows
            .iter()
            .map(note)
            .chain((!names.is_empty()).then(|| file_name.note(&unsent)))
            .collect()
    }

    /// The error for a file whose rows were all skipped.
    pub fn nothing_left(&self, file_name: FileName) -> Error {
        let reasons: String = self.rows.keys().map(|note| format!("; {note}")).collect();
        file_name.error(format!("it has no row to send{reasons}"))
    }
}

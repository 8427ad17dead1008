//! Errors and notes that name a file and a line.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use crate::Error;

pub const MAX_ROW_BYTES: usize = 64 << 20;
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

/// Counts the rows that are skipped or changed, so that the user is told. For each note it keeps
/// the number of rows and the first line.
#[derive(Default)]
pub struct RowNotes(BTreeMap<&'static str, (u64, u64)>);

impl RowNotes {
    pub fn add(&mut self, line: u64, note: &'static str) {
        self.0.entry(note).or_insert((0, line)).0 += 1;
    }

    pub fn notes(&self, file_name: FileName) -> Vec<String> {
        let note = |(note, &(rows, line)): (&&str, &(u64, u64))| match rows {
            1 => file_name.note(&format!("{note} (line {line})")),
            _ => file_name.note(&format!("{note} ({rows} rows, the first on line {line})")),
        };
        self.0.iter().map(note).collect()
    }

    /// The error for a file whose rows were all skipped.
    pub fn nothing_left(&self, file_name: FileName) -> Error {
        let reasons: String = self.0.keys().map(|note| format!("; {note}")).collect();
        file_name.error(format!("it has no row to send{reasons}"))
    }
}

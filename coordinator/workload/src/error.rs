//! Why a workload cannot be used.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: String },
    #[error("{}, {} {line}: {cause}", path.display(), row_noun(path))]
    Row { path: PathBuf, line: u64, cause: String },
    #[error("cannot load the tokenizer {name}: {cause}")]
    Tokenizer { name: String, cause: String },
    #[error("cannot load the dataset {name}: {cause}")]
    HubDataset { name: String, cause: String },
    #[error(
        "the price file's rates change at {0}, before this run would end: start a new run after \
         that, or state the dearer rates as its `price`"
    )]
    PriceChanges(jiff::Timestamp),
    #[error("cannot use a temporary file: {0}; set TMPDIR to a directory with room")]
    TempFile(io::Error),
}

/// What a place in this file is called.
pub(crate) fn row_noun(path: &Path) -> &'static str {
    if path.extension().is_some_and(|ending| ending == "parquet") { "row" } else { "line" }
}

/// Text from a user's file, made short and safe for a terminal.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(40) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

pub(crate) fn quoted_list<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    names.into_iter().take(20).map(|name| quoted(name)).collect::<Vec<_>>().join(", ")
}

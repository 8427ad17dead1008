//! Why a journal could not be written or read.

use std::io;
use std::path::{Path, PathBuf};

use rusqlite::ErrorCode;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{0} already holds a run; choose another directory, or carry that run on with `resume`"
    )]
    Exists(PathBuf),
    #[error("{0} holds no run: it has no journal.sqlite; name the directory that `run` wrote")]
    Missing(PathBuf),
    #[error("another coordinator is using {0}; stop it first, or choose another directory")]
    InUse(PathBuf),
    #[error("{0} is not a tokenstorm journal")]
    NotAJournal(PathBuf),
    #[error(
        "{path} has journal format {found}, and this tokenstorm reads up to {newest}; use a newer tokenstorm"
    )]
    Newer { path: PathBuf, found: i32, newest: i32 },
    #[error(
        "the journal in {0} lacks its latest commits, so what the run has sent and spent is unknown; they are in journal.sqlite-wal, so copy the run's whole directory"
    )]
    Incomplete(PathBuf),
    #[error(
        "{0} was moved or deleted during the run; if it was moved, give its new name to `report`"
    )]
    Gone(PathBuf),
    #[error("the journal's disk is full; free some space, then carry the run on with `resume`")]
    DiskFull,
    #[error("the journal is damaged: {0}")]
    Damaged(String),
    #[error("cannot use {path}: {cause}")]
    File { path: PathBuf, cause: io::Error },
    #[error("cannot use the journal: {0}")]
    Sqlite(rusqlite::Error),
    /// The caller's own error, while it was being handed records.
    #[error(transparent)]
    Output(io::Error),
}

impl Error {
    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { path: path.into(), cause }
    }

    pub(crate) fn damaged(cause: impl ToString) -> Self {
        Self::Damaged(cause.to_string())
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::DiskFull,
            Some(ErrorCode::DatabaseCorrupt) => Self::damaged(error),
            _ => Self::Sqlite(error),
        }
    }
}

//! Telling whether a journal has lost commits.
//!
//! Until a journal is closed, its latest commits are only in SQLite's write-ahead log. If that file
//! is left behind or cut short, SQLite silently opens an earlier state, with less money spent. So a
//! small side file holds the time of the latest commit.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::Path;

use common::{Micros, RunLog};
use rusqlite::Connection;

use crate::error::Error;
use crate::file::{LATEST_SUFFIX, side_file};

/// The side file, open for writing.
pub struct LatestCommit(File);

impl LatestCommit {
    pub fn open(dir: &Path) -> Result<Self, Error> {
        let path = side_file(dir, LATEST_SUFFIX);
        let file = File::options().write(true).create(true).truncate(false).open(&path);
        file.map(Self).map_err(Error::at(&path))
    }

    /// A write that fails or is lost leaves an earlier time, which refuses no journal wrongly.
    pub fn record(&self, at: Micros) {
        let _ = self.0.write_all_at(&at.0.to_le_bytes(), 0);
    }
}

/// What the side files say. Read them before the journal, which a live run keeps adding to.
pub struct SideFiles {
    latest_commit: Option<Micros>,
    has_log: bool,
}

impl SideFiles {
    pub fn read(dir: &Path) -> Result<Self, Error> {
        let path = side_file(dir, LATEST_SUFFIX);
        let latest_commit = match fs::read(&path) {
            Ok(bytes) => Some(Micros(bytes.try_into().map_or(0, u64::from_le_bytes))),
            Err(cause) if cause.kind() == ErrorKind::NotFound => None,
            Err(cause) => return Err(Error::at(&path)(cause)),
        };
        // An empty log proves nothing, since any reader makes one.
        let has_log = side_file(dir, "-wal").metadata().is_ok_and(|log| log.len() > 0);
        Ok(Self { latest_commit, has_log })
    }

    /// Whether `log`, as read from `db`, is from the latest commit.
    pub fn confirm(&self, db: &Connection, log: &RunLog) -> Result<bool, Error> {
        if let Some(latest) = self.latest_commit {
            return Ok(log.now >= latest);
        }
        let mode: String = db.pragma_query_value(None, "journal_mode", |row| row.get(0))?;
        let was_closed = mode != "wal";
        Ok(was_closed || log.ended || self.has_log)
    }
}

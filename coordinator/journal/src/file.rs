//! The journal as a file: making it and recognising it.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use common::RunSpec;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use crate::directory::Directory;
use crate::error::Error;
use crate::store::to_json;

const FORMAT: i32 = 1;
pub const NAME: &str = "journal.sqlite";
/// Of the side file that holds the time of the latest commit.
pub const LATEST_SUFFIX: &str = "-latest";
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"tkst");
/// A reader of a closed journal holds up a `resume` until its report is written.
const MAX_LOCK_WAIT: Duration = Duration::from_secs(30);

/// Whether `dir` holds a run.
pub fn exists(dir: &Path) -> bool {
    dir.join(NAME).exists()
}

pub fn side_file(dir: &Path, suffix: &str) -> PathBuf {
    dir.join(format!("{NAME}{suffix}"))
}

pub fn remove_side_file(dir: &Path, suffix: &str) -> Result<(), Error> {
    let path = side_file(dir, suffix);
    match fs::remove_file(&path) {
        Err(cause) if cause.kind() != ErrorKind::NotFound => Err(Error::at(&path)(cause)),
        _ => Ok(()),
    }
}

/// Builds the journal under another name first, so that it appears whole. Returns the lock.
pub fn create(dir: &Path, spec: &RunSpec) -> Result<Directory, Error> {
    fs::create_dir_all(dir).map_err(Error::at(dir))?;
    let directory = Directory::lock(dir)?;
    if exists(dir) {
        return Err(Error::Exists(dir.into()));
    }
    // SQLite would apply the log of a deleted journal to the new one.
    for suffix in ["-new", "-wal", "-shm", "-journal", LATEST_SUFFIX] {
        remove_side_file(dir, suffix)?;
    }
    let draft = side_file(dir, "-new");
    File::create(&draft).map_err(Error::at(dir))?;
    let mut db = connect(&draft)?;
    db.pragma_update(None, "journal_mode", "MEMORY")?;
    let transaction = db.transaction()?;
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.pragma_update(None, "user_version", FORMAT)?;
    transaction.execute_batch(include_str!("schema.sql"))?;
    transaction.execute("INSERT INTO spec VALUES (?)", [to_json(spec)?])?;
    transaction.commit()?;
    drop(db);
    fs::rename(&draft, dir.join(NAME)).map_err(Error::at(dir))?;
    directory.sync()?;
    Ok(directory)
}

/// Readers open for writing too, where they may, so that SQLite can recover from a kill.
pub fn open(dir: &Path) -> Result<Connection, Error> {
    let path = dir.join(NAME);
    if !path.try_exists().map_err(Error::at(dir))? {
        return Err(Error::Missing(dir.into()));
    }
    let db = connect(&path)?;
    let header = |name| db.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    match header("application_id") {
        Ok(APPLICATION_ID) => {}
        Err(error) if error.sqlite_error_code() != Some(ErrorCode::NotADatabase) => {
            return Err(error.into());
        }
        _ => return Err(Error::NotAJournal(path)),
    }
    match header("user_version")? {
        ..=FORMAT => Ok(db),
        found => Err(Error::Newer { path, found, newest: FORMAT }),
    }
}

fn connect(path: &Path) -> Result<Connection, Error> {
    // SQLite would read a relative path that starts with `file:` as a URI.
    let path = std::path::absolute(path).map_err(Error::at(path))?;
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let db = Connection::open_with_flags(path, flags)?;
    db.busy_timeout(MAX_LOCK_WAIT)?;
    db.set_prepared_statement_cache_capacity(32);
    // An unclosed journal keeps its side files: a full or read-only disk could not make new ones.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    Ok(db)
}

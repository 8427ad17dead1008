//! The journal as a file: making it, locking it and recognising it.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use common::RunSpec;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use crate::Error;
use crate::store::to_json;

pub const FORMAT: i32 = 1;
pub const NAME: &str = "journal.sqlite";
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"tkst");
/// A reader of a closed journal holds up a `resume` until its report is written.
const MAX_LOCK_WAIT: Duration = Duration::from_secs(30);

/// Whether `dir` holds a run.
pub fn exists(dir: &Path) -> bool {
    dir.join(NAME).exists()
}

/// Locks the directory, since closing a second handle on the database would drop SQLite's own locks.
pub fn lock(dir: &Path) -> Result<File, Error> {
    let directory = File::open(dir).map_err(Error::at(dir))?;
    match directory.try_lock() {
        Ok(()) => Ok(directory),
        Err(TryLockError::WouldBlock) => Err(Error::InUse(dir.into())),
        Err(TryLockError::Error(cause)) => Err(Error::at(dir)(cause)),
    }
}

/// Builds the journal under another name first, so that it appears whole. Returns the lock.
pub fn create(dir: &Path, spec: &RunSpec) -> Result<File, Error> {
    fs::create_dir_all(dir).map_err(Error::at(dir))?;
    let directory = lock(dir)?;
    if exists(dir) {
        return Err(Error::Exists(dir.into()));
    }
    // SQLite would apply the log of a deleted journal to the new one.
    for suffix in ["-new", "-wal", "-shm", "-journal"] {
        let leftover = dir.join(format!("{NAME}{suffix}"));
        match fs::remove_file(&leftover) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => {
                return Err(Error::at(&leftover)(cause));
            }
            _ => {}
        }
    }
    let draft = dir.join(format!("{NAME}-new"));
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
    fs::rename(&draft, dir.join(NAME))
        .and_then(|()| directory.sync_all())
        .map_err(Error::at(dir))?;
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
        found => Err(Error::Newer { path, found }),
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

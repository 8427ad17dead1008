//! Writing a journal.

use std::path::Path;
use std::time::Duration;

use common::{Results, RunLog, RunSpec};
use prost::Message;
use rusqlite::{Connection, ErrorCode, OptionalExtension};

use crate::directory::Directory;
use crate::latest::{LatestCommit, SideFiles};
use crate::server_samples::SampleWriter;
use crate::store::{self, RunRow, execute, to_json};
use crate::sums::{self, Delta, Slices};
use crate::{AcceptedFrame, Commit, Error, RunState, file, history, reader};

const FOLD_AFTER_SECONDS: u64 = 5;
const FOLD_AFTER_BYTES: usize = 16 << 20;
/// Rewriting a worker's slices costs as much as a dozen of its frames, so they wait for more.
const FOLD_WORKER_AFTER_SECONDS: u64 = 20;
/// A commit folds one more worker for each this many frames: enough to keep up, and never a stall.
const FRAMES_PER_FOLDED_WORKER: usize = 8;
const MAX_IDLE_LOG_BYTES: u32 = 64 << 20;

/// The one writer of a run's directory.
pub struct Journal {
    pub(crate) db: Connection,
    /// `None` after a failed commit, until it is read back from what was stored.
    unfolded: Option<Unfolded>,
    latest_commit: LatestCommit,
    has_committed: bool,
    server_samples: SampleWriter,
    /// Locked.
    directory: Directory,
}

struct Unfolded {
    delta: Delta,
    since_second: u64,
    bytes: usize,
}

impl Unfolded {
    fn load(db: &Connection, run: &RunRow) -> Result<Self, Error> {
        Ok(Self { delta: Delta::load(db, run)?, since_second: run.latest_second, bytes: 0 })
    }
}

impl Journal {
    pub fn create(dir: &Path, spec: &RunSpec) -> Result<Self, Error> {
        let directory = file::create(dir, spec)?;
        Self::new(file::open(dir)?, directory)
    }

    pub fn reopen(dir: &Path) -> Result<(Self, RunState), Error> {
        let (db, directory) = (file::open(dir)?, Directory::lock(dir)?);
        let (side_files, run) = (SideFiles::read(dir)?, RunRow::load(&db)?);
        if !side_files.confirm(&db, &run.log)? {
            return Err(Error::Incomplete(dir.into()));
        }
        let mut journal = Self::new(db, directory)?;
        let unfolded = journal.unfolded.insert(Unfolded::load(&journal.db, &run)?);
        let state = reader::state(&journal.db, run, unfolded.delta.cells.clone())?;
        Ok((journal, state))
    }

    fn new(db: Connection, directory: Directory) -> Result<Self, Error> {
        let latest_commit = LatestCommit::open(&directory.path()?)?;
        db.pragma_update(None, "journal_mode", "WAL")?;
        db.pragma_update(None, "synchronous", "FULL")?;
        db.pragma_update(None, "journal_size_limit", MAX_IDLE_LOG_BYTES)?;
        // A container may have nowhere to put a temporary file.
        db.pragma_update(None, "temp_store", "MEMORY")?;
        let server_samples = SampleWriter::default();
        Ok(Self {
            db,
            unfolded: None,
            latest_commit,
            has_committed: false,
            server_samples,
            directory,
        })
    }

    fn take_unfolded(&mut self) -> Result<Unfolded, Error> {
        self.unfolded.take().map_or_else(|| Unfolded::load(&self.db, &RunRow::load(&self.db)?), Ok)
    }

    /// Returns once it is on the disk. A commit that failed left nothing, and may be tried again.
    pub fn commit(&mut self, commit: &Commit) -> Result<(), Error> {
        let mut unfolded = self.take_unfolded()?;
        let db = self.db.transaction()?;
        let latest_second = update_run(&db, commit)?;
        for member in &commit.members {
            execute(&db, "REPLACE INTO members VALUES (?, ?)", (member.id.0, to_json(member)?))?;
        }
        for frame in &commit.frames {
            unfolded.bytes += append(&db, frame, latest_second)?;
            unfolded.delta.add(&commit.log, &frame.results);
        }
        history::add_events(&db, &commit.events)?;
        self.server_samples.add(&db, commit, latest_second)?;

        if latest_second >= unfolded.since_second + FOLD_AFTER_SECONDS
            || unfolded.bytes >= FOLD_AFTER_BYTES
        {
            unfolded.delta.fold(&db, latest_second)?;
            (unfolded.since_second, unfolded.bytes) = (latest_second, 0);
        }
        if let Some(until_second) = latest_second.checked_sub(FOLD_WORKER_AFTER_SECONDS) {
            let max_workers = 1 + commit.frames.len() / FRAMES_PER_FOLDED_WORKER;
            fold_workers(&db, &commit.log, until_second, max_workers)?;
        }
        db.commit()?;
        self.unfolded = Some(unfolded);
        self.latest_commit.record(commit.log.now);
        if !std::mem::replace(&mut self.has_committed, true) {
            // The main file of a resumed run must stop saying that the run has ended, or a copy of
            // that file alone would look whole. The commit stands even if this fails.
            let _ = self.db.pragma_update(None, "wal_checkpoint", "PASSIVE");
        }
        Ok(())
    }

    /// Leaves a single file, unless a reader has the journal open just then.
    pub fn close(mut self) -> Result<(), Error> {
        let mut unfolded = self.take_unfolded()?;
        let db = self.db.transaction()?;
        let run = RunRow::load(&db)?;
        unfolded.delta.fold(&db, run.latest_second)?;
        fold_workers(&db, &run.log, run.latest_second, usize::MAX)?;
        db.commit()?;
        let dir = self.directory.path()?;
        if self.directory.has_moved() {
            // SQLite deletes its side files by name, and the old names may now be another run's.
            self.db.close().map_err(|(_, error)| error)?;
            self.db = file::open(&dir)?;
        }
        self.db.busy_timeout(Duration::ZERO)?;
        match self.db.pragma_update(None, "journal_mode", "DELETE") {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => Ok(()),
            Err(error) => Err(error.into()),
            Ok(()) => file::remove_side_file(&dir, file::LATEST_SUFFIX),
        }
    }
}

/// Returns the run's latest second.
fn update_run(db: &Connection, commit: &Commit) -> Result<u64, Error> {
    let records: u64 = commit.frames.iter().map(|frame| u64::from(frame.frame.record_count)).sum();
    let sql = "UPDATE run
        SET log = ?, latest_second = max(latest_second, ?), records_kept = records_kept + ?
        RETURNING latest_second";
    let values = (to_json(&commit.log)?, commit.log.now.whole_secs(), records);
    Ok(db.prepare_cached(sql)?.query_one(values, |row| row.get(0))?)
}

/// Returns the size of its results.
fn append(db: &Connection, accepted: &AcceptedFrame, second: u64) -> Result<usize, Error> {
    let AcceptedFrame { worker, frame, results } = accepted;
    history::add_slowest(db, worker, &frame.slowest)?;
    if !frame.records.is_empty() {
        execute(db, "INSERT INTO records VALUES (NULL, ?, ?)", (worker, &frame.records[..]))?;
    }
    if *results == Results::default() {
        return Ok(0);
    }
    let encoded = match &frame.results {
        Some(message) => message.encode_to_vec(),
        None => proto::Results::from(results).encode_to_vec(),
    };
    execute(db, "INSERT INTO pending VALUES (NULL, ?, ?, ?)", (second, worker, &encoded))?;
    Ok(encoded.len())
}

/// Moves pending results into the slices of the workers that have waited since `until_second`.
fn fold_workers(
    db: &Connection,
    log: &RunLog,
    until_second: u64,
    max_workers: usize,
) -> Result<(), Error> {
    let sql = "SELECT worker, summed FROM pending, run
        WHERE id = (SELECT min(id) FROM pending) AND id <= summed AND second <= ?";
    let mut select_oldest = db.prepare_cached(sql)?;
    for _ in 0..max_workers {
        let oldest = select_oldest.query_row([until_second], |row| row.try_into()).optional()?;
        let Some((worker, summed)): Option<(String, i64)> = oldest else { break };
        let mut slices = Slices::new();
        sums::add_pending_of_worker(db, log, &worker, summed, &mut slices)?;
        store::add_totals(db, "slices", slices)?;
        execute(db, "DELETE FROM pending WHERE worker = ? AND id <= ?", (worker, summed))?;
    }
    Ok(())
}

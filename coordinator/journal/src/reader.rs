//! Reading a journal, whether its run is over, alive or killed.

use std::io;
use std::path::Path;

use common::Cells;
use prost::Message;
use rusqlite::Connection;

use crate::latest::SideFiles;
use crate::store::{self, RunRow};
use crate::sums::{self, Delta};
use crate::{Contents, Error, RunState, file, history, timeline};

/// The run as it stood when this was opened. Drop it soon: a live journal's log grows meanwhile.
#[derive(Debug)]
pub struct Reader {
    db: Connection,
    is_complete: bool,
}

impl Reader {
    pub fn open(dir: &Path) -> Result<Self, Error> {
        let db = file::open(dir)?;
        let side_files = SideFiles::read(dir)?;
        db.execute_batch("PRAGMA query_only = ON; PRAGMA temp_store = MEMORY; BEGIN")?;
        // The snapshot starts at the first read.
        let is_complete = side_files.confirm(&db, &RunRow::load(&db)?.log)?;
        Ok(Self { db, is_complete })
    }

    /// False for a journal that lacks its latest commits, which can be read but not carried on.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    pub fn contents(&self) -> Result<Contents, Error> {
        let db = &self.db;
        let run = RunRow::load(db)?;
        let delta = Delta::load(db, &run)?;
        let mut slices = store::totals_with(db, "slices", delta.slices)?;
        store::for_each_row(db, "SELECT DISTINCT worker FROM pending", [], |row| {
            sums::add_pending_of_worker(db, &run.log, store::text(row, 0)?, i64::MAX, &mut slices)
        })?;
        Ok(Contents {
            slices,
            timeline: timeline::read(db, delta.seconds, run.latest_second)?,
            events: history::events(db)?,
            server_samples: crate::server_samples::read(db)?,
            slowest: history::slowest(db)?,
            state: state(db, run, delta.cells)?,
        })
    }

    /// Hands over each kept record with its worker's name, in the order they were stored.
    pub fn for_each_record(
        &self,
        mut visit: impl FnMut(&str, &proto::Record) -> io::Result<()>,
    ) -> Result<(), Error> {
        store::for_each_row(
            &self.db,
            "SELECT worker, records FROM records ORDER BY id",
            [],
            |row| {
                let worker = store::text(row, 0)?;
                // Nothing checked these bytes on the way in, and no figure depends on them.
                let batch = proto::Records::decode(store::blob(row, 1)?).unwrap_or_default();
                batch
                    .records
                    .iter()
                    .try_for_each(|record| visit(worker, record))
                    .map_err(Error::Output)
            },
        )
    }
}

pub fn state(db: &Connection, run: RunRow, pending: Cells) -> Result<RunState, Error> {
    let spec: String = db.query_row("SELECT json FROM spec", [], |row| row.get(0))?;
    Ok(RunState {
        spec: store::from_json(&spec)?,
        log: run.log,
        members: store::json_rows(db, "SELECT json FROM members ORDER BY id")?,
        cells: store::totals_with(db, "cells", pending)?,
        records_kept: run.records_kept,
    })
}

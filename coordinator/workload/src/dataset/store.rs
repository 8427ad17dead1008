//! A dataset's rows on disk, as the turns that they become.

use std::io;

use proto::{Job, Message, Turn};

use super::sharing::{Sharing, SharingFinder, system_bytes};
use crate::Error;
use crate::files::{TempFile, TempFileWriter};

pub struct Dataset {
    rows: TempFile,
    /// Where each row starts in `rows`, and where the last one ends.
    bounds: TempFile,
    sharing: Sharing,
}

impl Dataset {
    pub fn bytes(&self) -> u64 {
        self.rows.length()
    }

    pub fn row_count(&self) -> u64 {
        self.bounds.length() / 8 - 1
    }

    /// After the last row comes the first again. An output limit of 0 means that the row has none.
    pub fn row(&self, ordinal: u64) -> Result<Vec<Turn>, Error> {
        let place = ordinal % self.row_count();
        let read = || {
            let bounds = self.bounds.numbers(place..place + 2)?;
            Ok(Job::decode(&self.rows.bytes(bounds[0]..bounds[1])?[..])?.turns)
        };
        let mut turns = read().map_err(Error::TempFile)?;
        turns[0].shared_bytes = match self.row_count() {
            1 => system_bytes(&turns[0]),
            _ => self.sharing.shared_bytes(&turns[0]),
        };
        Ok(turns)
    }
}

pub struct DatasetWriter {
    rows: TempFileWriter,
    bounds: TempFileWriter,
    sharing: SharingFinder,
}

impl DatasetWriter {
    pub fn new() -> Result<Self, Error> {
        let create = || -> io::Result<_> {
            let (rows, mut bounds) = (TempFileWriter::new()?, TempFileWriter::new()?);
            bounds.append(&0_u64.to_le_bytes())?;
            Ok(Self { rows, bounds, sharing: SharingFinder::new() })
        };
        create().map_err(Error::TempFile)
    }

    pub fn row_count(&self) -> u64 {
        self.bounds.length() / 8 - 1
    }

    /// The job has at least one turn.
    pub fn push(&mut self, job: &Job) -> Result<(), Error> {
        self.sharing.add(&job.turns[0]);
        self.rows.append(&job.encode_to_vec()).map_err(Error::TempFile)?;
        self.bounds.append(&self.rows.length().to_le_bytes()).map_err(Error::TempFile)
    }

    pub fn finish(self) -> Result<Dataset, Error> {
        let rows = self.rows.finish().map_err(Error::TempFile)?;
        let bounds = self.bounds.finish().map_err(Error::TempFile)?;
        Ok(Dataset { rows, bounds, sharing: self.sharing.finish() })
    }
}

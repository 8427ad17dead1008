//! A run's directory, which may be renamed while the run goes on.

use std::fs::{self, File, TryLockError};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::error::Error;

/// An open directory. It stays the same one whatever happens to its name.
#[derive(Debug)]
pub struct Directory {
    handle: File,
    opened_as: PathBuf,
}

impl Directory {
    pub fn open(path: &Path) -> Result<Self, Error> {
        Ok(Self { handle: File::open(path).map_err(Error::at(path))?, opened_as: path.into() })
    }

    /// The lock is on the directory, because closing a second handle on the database would drop
    /// SQLite's own locks.
    pub(crate) fn lock(path: &Path) -> Result<Self, Error> {
        let directory = Self::open(path)?;
        match directory.handle.try_lock() {
            Ok(()) => Ok(directory),
            Err(TryLockError::WouldBlock) => Err(Error::InUse(path.into())),
            Err(TryLockError::Error(cause)) => Err(Error::at(path)(cause)),
        }
    }

    pub(crate) fn sync(&self) -> Result<(), Error> {
        self.handle.sync_all().map_err(Error::at(&self.opened_as))
    }

    pub(crate) fn has_moved(&self) -> bool {
        !self.is_at(&self.opened_as)
    }

    /// Where it is now. Only Linux can say so of a directory that has moved.
    pub fn path(&self) -> Result<PathBuf, Error> {
        if !self.has_moved() {
            return Ok(self.opened_as.clone());
        }
        let path = fs::read_link(format!("/proc/self/fd/{}", self.handle.as_raw_fd())).ok();
        path.filter(|path| self.is_at(path)).ok_or_else(|| Error::Gone(self.opened_as.clone()))
    }

    fn is_at(&self, path: &Path) -> bool {
        let identity = |found: fs::Metadata| (found.dev(), found.ino());
        let both = self.handle.metadata().ok().zip(path.metadata().ok());
        both.is_some_and(|(ours, theirs)| identity(ours) == identity(theirs))
    }
}

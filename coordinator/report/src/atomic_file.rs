//! Writes a file so that no reader sees a part of it.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use crate::error::Error;

/// Written under a temporary name, and renamed when it is complete.
pub struct AtomicFile {
    pub out: BufWriter<File>,
    temporary: PathBuf,
    path: PathBuf,
}

impl AtomicFile {
    pub fn create(dir: &Path, name: &str) -> Result<Self, Error> {
        let temporary = dir.join(format!(".{name}.{}.tmp", std::process::id()));
        let path = dir.join(name);
        match File::create(&temporary) {
            Ok(file) => Ok(Self { out: BufWriter::with_capacity(1 << 16, file), temporary, path }),
            Err(cause) => Err(Error::Write { path, cause }),
        }
    }

    pub fn publish(mut self, written: io::Result<()>) -> Result<(), Error> {
        written
            .and_then(|()| self.out.flush())
            .and_then(|()| fs::rename(&self.temporary, &self.path))
            .map_err(|cause| Error::Write { path: self.path.clone(), cause })
    }
}

impl Drop for AtomicFile {
    fn drop(&mut self) {
        // It is already gone if it was published.
        let _ = fs::remove_file(&self.temporary);
    }
}

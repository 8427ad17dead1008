//! A line of one of a folder's files.

use std::path::Path;
use std::rc::Rc;

use super::error::RowError;
use crate::Error;
use crate::files::FileName;

#[derive(Clone)]
pub struct Place {
    pub path: Rc<Path>,
    pub line: u64,
}

impl Place {
    pub fn error(&self, cause: impl Into<RowError>) -> Error {
        FileName(&self.path).error_at(self.line, cause.into())
    }

    /// Gives this place to whatever goes wrong in `read`.
    pub fn read<T>(&self, read: impl FnOnce() -> Result<T, RowError>) -> Result<T, Error> {
        read().map_err(|cause| match &cause {
            // The row may be printed over many lines.
            RowError::Json(error) if error.line() > 1 => {
                Self { line: self.line + error.line() as u64 - 1, ..self.clone() }.error(cause)
            }
            _ => self.error(cause),
        })
    }
}

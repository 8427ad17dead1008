//! Why a Parquet file cannot be read.

use std::io;

use parquet::errors::ParquetError;

use crate::files::limits::MAX_ROW_BYTES;

pub const MAX_DEPTH: usize = 100;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("it is damaged or cut short ({0})")]
    Damaged(#[from] ParquetError),
    #[error("it is damaged: its columns do not agree")]
    Inconsistent,
    #[error("it has a row that is longer than {} MiB", MAX_ROW_BYTES >> 20)]
    RowTooLong,
    #[error("its pages are compressed with {0}; save it with snappy, zstd or gzip")]
    Codec(&'static str),
    #[error("its columns are nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error(transparent)]
    Io(#[from] io::Error),
}

//! Reading the text files that a profile names.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot read {0}: {1}")]
    Io(PathBuf, io::Error),
    #[error("{path} is larger than the limit of {max_mb} MB")]
    TooLarge { path: PathBuf, max_mb: u64 },
    #[error("{0} is not UTF-8 text: save it as UTF-8")]
    NotUtf8(PathBuf),
}

/// Reads a UTF-8 file, which may be gzipped, without its byte order mark.
pub fn read_text(path: &Path, max_mb: u64) -> Result<String, ReadError> {
    let max_bytes = max_mb << 20;
    let mut bytes = Vec::new();
    open(path)
        .and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes))
        .map_err(|error| ReadError::Io(path.into(), error))?;
    if bytes.len() as u64 > max_bytes {
        return Err(ReadError::TooLarge { path: path.into(), max_mb });
    }
    let text = str::from_utf8(&bytes).map_err(|_| ReadError::NotUtf8(path.into()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    let mut file = BufReader::new(File::open(path)?);
    let is_gzip = file.fill_buf()?.starts_with(b"\x1f\x8b");
    Ok(if is_gzip { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) })
}

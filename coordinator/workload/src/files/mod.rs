//! Reading files as people save them.

mod cells;
mod delimited;
mod json;
mod quotes;
mod spool;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

pub use self::cells::{Notation, find_column, same_name};
pub use self::delimited::{Delimited, Header};
pub use self::json::{JsonFields, JsonRows, json_cause};
pub use self::spool::{Spool, SpoolWriter};
use crate::Error;

/// How much of a file decides its format and its columns.
const HEAD_BYTES: u64 = 1 << 20;
const MAX_ROW_BYTES: usize = 64 << 20;
const NOT_UTF8: &str = "the text is not UTF-8; save the file as UTF-8";

/// The file's text with no byte order mark, and with every line ending in a line feed.
pub fn open(path: &Path) -> Result<Box<dyn Read>, Error> {
    let file = File::open(path).map_err(|error| Origin(path).unreadable(error))?;
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
    Ok(Box::new(LineFeeds { text, after_return: false }))
}

struct LineFeeds<R> {
    text: R,
    after_return: bool,
}

impl<R: Read> Read for LineFeeds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.text.read(buffer)?;
            if read == 0 || !self.after_return && memchr::memchr(b'\r', &buffer[..read]).is_none() {
                return Ok(read);
            }
            let mut kept = 0;
            for at in 0..read {
                let byte = buffer[at];
                buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                kept += usize::from(!(self.after_return && byte == b'\n'));
                self.after_return = byte == b'\r';
            }
            if kept > 0 {
                return Ok(kept);
            }
        }
    }
}

/// The file that an error is about.
#[derive(Clone, Copy)]
pub struct Origin<'a>(pub &'a Path);

impl Origin<'_> {
    pub fn error(self, cause: impl Into<String>) -> Error {
        Error::File { path: self.0.into(), cause: cause.into() }
    }

    pub fn error_at(self, line: u64, cause: impl Into<String>) -> Error {
        Error::Row { path: self.0.into(), line, cause: cause.into() }
    }

    fn unreadable(self, error: impl std::fmt::Display) -> Error {
        self.error(format!("cannot be read: {error}"))
    }

    fn too_long(self, line: u64) -> Error {
        self.error_at(line, format!("the row is longer than {} MiB", MAX_ROW_BYTES >> 20))
    }

    pub fn note(self, text: &str) -> String {
        format!("{}: {text}", self.0.display())
    }
}

/// An open file, whose start can be looked at before it is read.
pub struct Source<'a> {
    pub origin: Origin<'a>,
    head: Vec<u8>,
    rest: Box<dyn Read>,
}

impl<'a> Source<'a> {
    pub fn open(path: &'a Path) -> Result<Self, Error> {
        let (origin, mut rest, mut head) = (Origin(path), open(path)?, Vec::new());
        let read = rest.by_ref().take(HEAD_BYTES).read_to_end(&mut head);
        read.map_err(|error| origin.unreadable(error))?;
        if head.trim_ascii().is_empty() {
            return Err(origin.error("the file is empty"));
        }
        if head.iter().take(16).any(|&byte| byte == 0) {
            return Err(origin.error(
                "this is not UTF-8 text; unpack an archive, and export a spreadsheet or Parquet \
                 file as CSV or JSONL",
            ));
        }
        Ok(Self { origin, head, rest })
    }

    pub fn has_extension(&self, extensions: &[&str]) -> bool {
        let extension = self.origin.0.extension().unwrap_or_default();
        extensions.iter().any(|known| extension.eq_ignore_ascii_case(known))
    }

    /// By its name, or because it opens with an object or a list of them.
    pub fn is_json(&self) -> bool {
        let marks = self.head.iter().filter(|byte| !byte.is_ascii_whitespace());
        let marks: Vec<u8> = marks.take(2).copied().collect();
        self.has_extension(&["json", "jsonl", "ndjson"]) || matches!(&marks[..], b"{\"" | b"[{")
    }

    fn into_reader(self) -> impl Read + use<> {
        io::Cursor::new(self.head).chain(self.rest)
    }

    /// Calls `take` with each line that is not blank, and its number.
    pub fn each_line(
        self,
        mut take: impl FnMut(u64, &str) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let origin = self.origin;
        let (mut reader, mut bytes) = (io::BufReader::new(self.into_reader()), Vec::new());
        for line in 1.. {
            bytes.clear();
            let mut limited = reader.by_ref().take(MAX_ROW_BYTES as u64);
            match io::BufRead::read_until(&mut limited, b'\n', &mut bytes) {
                Ok(0) => break,
                Ok(MAX_ROW_BYTES) => return Err(origin.too_long(line)),
                Ok(_) => {}
                Err(error) => return Err(origin.unreadable(error)),
            }
            match str::from_utf8(&bytes).map_err(|_| origin.error_at(line, NOT_UTF8))?.trim() {
                "" => {}
                text => take(line, text)?,
            }
        }
        Ok(())
    }
}

/// Counts the rows that get special treatment, so that none gets it silently.
#[derive(Default)]
pub struct Remarks(BTreeMap<&'static str, (u64, u64)>);

impl Remarks {
    pub fn add(&mut self, line: u64, remark: &'static str) {
        self.0.entry(remark).or_insert((0, line)).0 += 1;
    }

    pub fn notes(&self, origin: Origin) -> Vec<String> {
        let note = |(remark, &(rows, line)): (&&str, &(u64, u64))| match rows {
            1 => origin.note(&format!("{remark} (line {line})")),
            _ => origin.note(&format!("{remark} ({rows} rows, the first on line {line})")),
        };
        self.0.iter().map(note).collect()
    }

    /// The error for a file of which nothing is left.
    pub fn nothing_left(&self, origin: Origin) -> Error {
        let reasons: String = self.0.keys().map(|remark| format!("; {remark}")).collect();
        origin.error(format!("it has no row to send{reasons}"))
    }
}

//! Opens a text file, whatever its compression, byte order mark and line endings.

use std::io::{self, Read};
use std::ops::ControlFlow;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::limits::MAX_ROW_BYTES;
use super::messages::{FileName, NOT_UTF8};
use super::unpack;
use crate::Error;

/// How much of a file decides its format and its columns.
pub const HEAD_BYTES: u64 = 1 << 20;

/// The file's text with no byte order mark, and with every line ending in a line feed.
pub fn open(path: &Path) -> Result<Box<dyn Read>, Error> {
    let file = unpack::open(path).map_err(|error| FileName(path).unreadable(error))?;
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

/// An open file, whose start can be looked at before it is read.
pub struct Source<'a> {
    pub file_name: FileName<'a>,
    pub(super) head: Vec<u8>,
    pub(super) rest: Box<dyn Read>,
}

impl<'a> Source<'a> {
    pub fn open(path: &'a Path) -> Result<Self, Error> {
        let (file_name, mut rest, mut head) = (FileName(path), open(path)?, Vec::new());
        let read = rest.by_ref().take(HEAD_BYTES).read_to_end(&mut head);
        read.map_err(|error| file_name.unreadable(error))?;
        if head.trim_ascii().is_empty() {
            return Err(file_name.error("the file is empty"));
        }
        if head.iter().take(16).any(|&byte| byte == 0) {
            return Err(file_name.error(NOT_UTF8));
        }
        Ok(Self { file_name, head, rest })
    }

    /// That of `log.csv.gz` is `csv`.
    pub fn has_extension(&self, extensions: &[&str]) -> bool {
        let extension = unpack::inner_name(self.file_name.0).extension().unwrap_or_default();
        extensions.iter().any(|known| extension.eq_ignore_ascii_case(known))
    }

    /// By its name, or because it opens with an object or a list of them.
    pub fn is_json(&self) -> bool {
        let marks = self.head.iter().filter(|byte| !byte.is_ascii_whitespace());
        let marks: Vec<u8> = marks.take(2).copied().collect();
        self.has_extension(&["json", "jsonl", "ndjson"]) || matches!(&marks[..], b"{\"" | b"[{")
    }

    pub(super) fn into_reader(self) -> impl Read + use<> {
        io::Cursor::new(self.head).chain(self.rest)
    }

    /// Calls `take` with each line that is not blank, and its number.
    pub fn each_line(
        self,
        mut take: impl FnMut(u64, &str) -> Result<ControlFlow<()>, Error>,
    ) -> Result<(), Error> {
        let file_name = self.file_name;
        let (mut reader, mut bytes) = (io::BufReader::new(self.into_reader()), Vec::new());
        for line in 1.. {
            bytes.clear();
            let mut limited = reader.by_ref().take(MAX_ROW_BYTES as u64);
            match io::BufRead::read_until(&mut limited, b'\n', &mut bytes) {
                Ok(0) => break,
                Ok(MAX_ROW_BYTES) => return Err(file_name.too_long(line)),
                Ok(_) => {}
                Err(error) => return Err(file_name.unreadable(error)),
            }
            match str::from_utf8(&bytes).map_err(|_| file_name.error_at(line, NOT_UTF8))?.trim() {
                "" => {}
                text if take(line, text)?.is_break() => break,
                _ => {}
            }
        }
        Ok(())
    }
}

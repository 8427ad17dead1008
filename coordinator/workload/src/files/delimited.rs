//! CSV and TSV, with any usual delimiter. Text above the header is skipped.

use std::io::Read;
use std::ops::ControlFlow;

use csv::{ByteRecord, ReaderBuilder};
use serde_json::{Map, Value};

use super::cells::NumberFormat;
use super::limits::MAX_ROW_BYTES;
use super::messages::{FileName, NOT_UTF8, RowNotes};
use super::quotes::{QuoteChecker, StrayQuotes};
use super::source::Source;
use crate::Error;

const DELIMITERS: [u8; 4] = *b",;\t|";
const ROWS_SEARCHED: usize = 30;
/// Appended to the file as a last row. If it ends up inside a cell, a quote was never closed.
const END_MARK: &[u8] = b"\0end";

pub struct Header {
    pub names: Vec<String>,
    delimiter: u8,
    /// The index of its row.
    row: usize,
}

impl Header {
    /// The first row that `fits`, split in the way that gives it the most columns.
    pub fn find(source: &Source, fits: impl Fn(&[String]) -> bool) -> Option<Self> {
        let with_delimiter = |delimiter| {
            let rows = reader(delimiter, &source.head[..]).into_byte_records();
            rows.take(ROWS_SEARCHED).map_while(Result::ok).enumerate().find_map(|(row, cells)| {
                let name = |cell| String::from_utf8_lossy(cell).trim().to_owned();
                let names: Vec<_> = cells.iter().map(name).collect();
                fits(&names).then_some(Self { names, delimiter, row })
            })
        };
        let candidates = DELIMITERS.into_iter().filter_map(with_delimiter);
        candidates.min_by_key(|header| (header.row, std::cmp::Reverse(header.names.len())))
    }

    /// The likeliest names in a file whose header was not recognised, for an error message.
    pub fn guess(source: &Source) -> Vec<String> {
        let header = Self::find(source, |names| names.len() > 1);
        header.or_else(|| Self::find(source, |_| true)).map_or(Vec::new(), |header| header.names)
    }

    /// Where semicolons divide the cells, the comma is usually the decimal mark.
    pub fn number_format(&self) -> NumberFormat {
        if self.delimiter == b';' { NumberFormat::COMMA } else { NumberFormat::POINT }
    }
}

fn reader<R: Read>(delimiter: u8, text: R) -> csv::Reader<R> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).buffer_capacity(64 << 10);
    builder.from_reader(text)
}

pub struct Delimited<'a> {
    pub source: Source<'a>,
    pub header: Header,
}

impl Delimited<'_> {
    /// Calls `take` with each row's line and its cells. Returns notes on the rows that were skipped.
    pub fn each_row(
        self,
        mut take: impl FnMut(u64, Cells) -> Result<ControlFlow<()>, Error>,
    ) -> Result<RowNotes, Error> {
        let (file_name, header) = (self.source.file_name, self.header);
        let text = self.source.into_reader().chain(&b"\n"[..]).chain(END_MARK).chain(&b"\n"[..]);
        let mut reader =
            reader(header.delimiter, QuoteChecker::new(text, header.delimiter).take(0));
        let (mut record, mut row_notes) = (ByteRecord::new(), RowNotes::default());
        let is_blank = |cell: &[u8]| cell.trim_ascii().is_empty();
        for row in 0.. {
            reader.get_mut().set_limit(MAX_ROW_BYTES as u64);
            reader.read_byte_record(&mut record).map_err(|error| file_name.unreadable(error))?;
            let bytes = record.as_slice();
            let inner_lines = memchr::memchr_iter(b'\n', bytes).count() as u64;
            let line = reader.position().line() - inner_lines;
            // The checker reads ahead, so report a stray quote only once the reader has reached it.
            let stray = reader
                .get_ref()
                .get_ref()
                .stray
                .filter(|stray| stray.opened < reader.position().line());
            if let Some(StrayQuotes { opened, closed }) = stray {
                let cause = format!(
                    "a quote opens a cell here and closes in mid-cell on line {closed}; put quotes \
                     round a cell that holds a quote, and double those inside it"
                );
                return Err(file_name.error_at(opened, cause));
            } else if reader.get_ref().limit() == 0 {
                return Err(file_name.too_long(line));
            } else if bytes == END_MARK {
                break;
            } else if reader.is_done() || bytes.trim_ascii_end().ends_with(END_MARK) {
                return Err(file_name.error_at(line, "a quote is opened and never closed"));
            }
            // The reader has passed the row's own line feed.
            let line = line - 1;
            if row == header.row || is_blank(bytes) {
                continue;
            } else if row < header.row {
                row_notes.add(line, "text above the header is left out");
                continue;
            } else if record
                .iter()
                .map(<[u8]>::trim_ascii)
                .eq(header.names.iter().map(String::as_bytes))
            {
                row_notes.add(line, "a repeat of the header is left out");
                continue;
            } else if !record.iter().skip(header.names.len()).all(is_blank) {
                let cause = format!(
                    "the row has {} cells and the header {}; put quotes round a cell that holds {:?}",
                    record.len(),
                    header.names.len(),
                    header.delimiter as char
                );
                return Err(file_name.error_at(line, cause));
            }
            if take(line, Cells { file_name, line, names: &header.names, record: &record })?
                .is_break()
            {
                break;
            }
        }
        Ok(row_notes)
    }
}

/// One row's cells, each trimmed.
pub struct Cells<'a> {
    file_name: FileName<'a>,
    line: u64,
    names: &'a [String],
    record: &'a ByteRecord,
}

impl Cells<'_> {
    /// A column that is absent gives an empty cell.
    pub fn get(&self, column: usize) -> Result<&str, Error> {
        let text = str::from_utf8(self.record.get(column).unwrap_or_default());
        text.map(str::trim).map_err(|_| self.file_name.error_at(self.line, NOT_UTF8))
    }

    /// The row as an object of strings. Of two columns with one name, the first counts.
    pub fn object(&self) -> Result<Value, Error> {
        let mut fields = Map::new();
        for (column, name) in self.names.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            fields.entry(name).or_insert(self.get(column)?.into());
        }
        Ok(fields.into())
    }
}

//! A Parquet file, read as JSONL: a line for each row.
//!
//! Rows are put together here from the library's columns. Its own rows copy a value each time that
//! it occurs before their size can be checked, and it panics on types that it does not know.

mod column;
mod error;
mod schema;

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use parquet::basic::Compression;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{FileReader, SerializedFileReader};

use self::column::Column;
use self::error::ReadError;
use self::schema::Node;
use super::limits::{MAX_ROW_BYTES, check_growth};

/// A column may keep a long text once for all its rows, so this is far more than gzip's.
const MAX_RATIO: u64 = 10_000;

thread_local! {
    static DECODING: RefCell<Option<Rc<Path>>> = const { RefCell::new(None) };
}

/// The Parquet file that this thread is decoding. The library panics on some damaged pages, and a
/// release build cannot unwind, so it is for a panic hook to name the file.
pub fn parquet_being_decoded() -> Option<PathBuf> {
    DECODING.with_borrow(|path| path.as_deref().map(PathBuf::from))
}

fn decode<T>(path: Rc<Path>, act: impl FnOnce() -> Result<T, ReadError>) -> io::Result<T> {
    DECODING.set(Some(path));
    let result = act();
    DECODING.set(None);
    result.map_err(io::Error::other)
}

pub struct ParquetRows {
    path: Rc<Path>,
    file: SerializedFileReader<File>,
    file_bytes: u64,
    root: Node,
    next_group: usize,
    /// Those of the row group that is being read.
    columns: Vec<Column>,
    rows_left: i64,
    row: Cursor<Vec<u8>>,
    json_bytes: u64,
}

impl ParquetRows {
    pub fn new(file: File, path: &Path) -> io::Result<Self> {
        let open = || {
            let file_bytes = file.metadata()?.len();
            let file = SerializedFileReader::new(file)?;
            let root = Node::root(file.metadata().file_metadata().schema())?;
            let mut unpacked = 0_u64;
            for group in file.metadata().row_groups() {
                for chunk in group.columns() {
                    unpacked = unpacked.saturating_add(check_chunk(chunk, group.num_rows())?);
                }
            }
            check_growth(file_bytes, unpacked, MAX_RATIO)?;
            let (columns, row) = Default::default();
            Ok(Self {
                path: path.into(),
                file,
                file_bytes,
                root,
                next_group: 0,
                columns,
                rows_left: 0,
                row,
                json_bytes: 0,
            })
        };
        decode(path.into(), open)
    }

    /// Leaves `row` empty after the last.
    fn next_row(&mut self) -> Result<(), ReadError> {
        self.row.set_position(0);
        let json = self.row.get_mut();
        json.clear();
        while self.rows_left <= 0 {
            if self.next_group == self.file.num_row_groups() {
                return Ok(());
            }
            let group = self.file.get_row_group(self.next_group)?;
            let columns = (0..group.num_columns()).map(|at| Column::new(&*group, at));
            self.columns = columns.collect::<Result<_, _>>()?;
            self.rows_left = group.metadata().num_rows();
            self.next_group += 1;
        }
        self.rows_left -= 1;
        self.columns.iter_mut().try_for_each(Column::next_row)?;
        self.root.write_row(&mut self.columns, json)?;
        json.push(b'\n');
        self.json_bytes += json.len() as u64;
        Ok(check_growth(self.file_bytes, self.json_bytes, MAX_RATIO)?)
    }
}

/// Refuses what the footer shows to be unreadable, and gives about how much the chunk unpacks to.
fn check_chunk(chunk: &ColumnChunkMetaData, rows: i64) -> Result<u64, ReadError> {
    let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
    if start < 0 || chunk.compressed_size() < 0 {
        return Err(ReadError::Inconsistent);
    }
    match chunk.compression() {
        Compression::BROTLI(_) => return Err(ReadError::Codec("Brotli")),
        Compression::LZ4 | Compression::LZ4_RAW => return Err(ReadError::Codec("LZ4")),
        _ => {}
    }
    // Each value takes two bytes as JSON, at the least.
    let bytes = chunk.uncompressed_size().max(chunk.num_values().saturating_mul(2)).max(0);
    match bytes / rows.max(1) > MAX_ROW_BYTES as i64 {
        true => Err(ReadError::RowTooLong),
        false => Ok(bytes as u64),
    }
}

impl Read for ParquetRows {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.row.position() == self.row.get_ref().len() as u64 {
            decode(self.path.clone(), || self.next_row())?;
        }
        self.row.read(buffer)
    }
}

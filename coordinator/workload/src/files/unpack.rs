//! Opens a file that may be compressed, or be Parquet. Its first bytes say how, whatever its name.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;
use std::rc::Rc;

use flate2::read::MultiGzDecoder;

use super::limits::check_growth;
use super::parquet::ParquetRows;

/// Enough to reach the mark of a tar archive.
const START_BYTES: u64 = 262;
const GZIP: &[u8] = b"\x1f\x8b";
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";
/// Text seldom shrinks more than 20 times.
const MAX_GZIP_RATIO: u64 = 250;
/// It finds repeats megabytes apart, such as the history in each row of an agent's log.
const MAX_ZSTD_RATIO: u64 = 2000;

/// The file's bytes, unpacked.
pub fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    let file = File::open(path)?;
    let (mut start, mut bytes) = peek(file.try_clone()?)?;
    if is_parquet(&start) && file.metadata()?.is_file() {
        return Ok(Box::new(ParquetRows::new(file, path)?));
    }
    if start.starts_with(GZIP) {
        (start, bytes) =
            peek(Unpacked::new(bytes, MAX_GZIP_RATIO, |packed| Ok(MultiGzDecoder::new(packed)))?)?;
    } else if start.starts_with(ZSTD) {
        (start, bytes) = peek(Unpacked::new(bytes, MAX_ZSTD_RATIO, zstd::Decoder::new)?)?;
    }
    if is_parquet(&start) {
        // Parquet is read from its end, which a pipe or a packed file does not allow.
        let mut copy = tempfile::tempfile()?;
        io::copy(&mut bytes, &mut copy)?;
        return Ok(Box::new(ParquetRows::new(copy, path)?));
    }
    unsupported(&start).map_or(Ok(bytes), |advice| Err(io::Error::other(advice)))
}

/// The file's name without the ending that says how it is compressed.
pub fn inner_name(path: &Path) -> &Path {
    let is_packed = path.extension().is_some_and(|ending| {
        ["gz", "gzip", "zst"].iter().any(|known| ending.eq_ignore_ascii_case(known))
    });
    path.file_stem().filter(|_| is_packed).map_or(path, Path::new)
}

fn is_parquet(start: &[u8]) -> bool {
    matches!(start, [b'P', b'A', b'R', b'1', next, ..] if next.is_ascii_control() && !next.is_ascii_whitespace())
}

/// The first bytes, and a reader that still begins with them.
fn peek(mut bytes: impl Read + 'static) -> io::Result<(Vec<u8>, Box<dyn Read>)> {
    let mut start = Vec::new();
    bytes.by_ref().take(START_BYTES).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(bytes))))
}

fn unsupported(start: &[u8]) -> Option<&'static str> {
    const UNPACK: &str = "it is an archive, or packed in an unknown way; unpack it first";
    const EXPORT: &str = "it is a spreadsheet or a zip archive; export it as CSV, or unpack it";
    let marks: [(usize, &[u8], _); _] = [
        (0, GZIP, "it is compressed twice; unpack it once"),
        (257, b"ustar", UNPACK),
        (4, b"1AY&SY", UNPACK),
        (0, b"\xfd7zXZ", UNPACK),
        (0, b"PK\x03\x04", EXPORT),
        (0, b"\xd0\xcf\x11\xe0", EXPORT),
        (0, b"ARROW1", "it is an Arrow file; save it as Parquet or JSONL"),
        (0, b"\xff\xff\xff\xff", "it is an Arrow file; save it as Parquet or JSONL"),
        (0, b"version https://git-lfs", "it only points to a file in Git LFS; run `git lfs pull`"),
    ];
    let has = |at: usize, mark| start.get(at..).is_some_and(|bytes| bytes.starts_with(mark));
    marks.into_iter().find(|&(at, mark, _)| has(at, mark)).map(|(.., advice)| advice)
}

/// A decoder whose output is held to a multiple of its input.
struct Unpacked<D> {
    decoder: D,
    packed_bytes: Rc<Cell<u64>>,
    unpacked_bytes: u64,
    max_ratio: u64,
}

impl<D> Unpacked<D> {
    fn new(
        packed: Box<dyn Read>,
        max_ratio: u64,
        decoder: impl FnOnce(Counted) -> io::Result<D>,
    ) -> io::Result<Self> {
        let packed_bytes = Rc::<Cell<u64>>::default();
        let decoder = decoder(Counted(packed, packed_bytes.clone()))?;
        Ok(Self { decoder, packed_bytes, unpacked_bytes: 0, max_ratio })
    }
}

impl<D: Read> Read for Unpacked<D> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.decoder.read(buffer).map_err(|error| {
            io::Error::other(format!("its compressed data is damaged or cut short ({error})"))
        })?;
        self.unpacked_bytes += read as u64;
        check_growth(self.packed_bytes.get(), self.unpacked_bytes, self.max_ratio)?;
        Ok(read)
    }
}

struct Counted(Box<dyn Read>, Rc<Cell<u64>>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.0.read(buffer)?;
        self.1.update(|bytes| bytes + read as u64);
        Ok(read)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::limits::FREE_BYTES;

    #[test]
    fn unpacking_stops_once_it_is_both_large_and_out_of_proportion() {
        let unpack = |packed_bytes: u64, unpacked_bytes| {
            let packed = Box::new(io::repeat(0).take(packed_bytes));
            let decoder = |mut packed| {
                io::copy(&mut packed, &mut io::sink())?;
                Ok(io::repeat(b'\n').take(unpacked_bytes))
            };
            io::copy(&mut Unpacked::new(packed, MAX_GZIP_RATIO, decoder).unwrap(), &mut io::sink())
        };
        assert_eq!(unpack(10, FREE_BYTES).unwrap(), FREE_BYTES);
        assert_eq!(unpack(1 << 20, 250 << 20).unwrap(), 250 << 20);
        let error = unpack(10, u64::MAX).unwrap_err().to_string();
        assert!(error.contains("over 128 MiB and over 250 times"), "{error}");
    }
}

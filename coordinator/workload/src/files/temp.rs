//! Temporary files that are written once and then read at any offset by any thread.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

const BUFFER_BYTES: usize = 64 << 10;

pub struct TempFileWriter {
    file: BufWriter<File>,
    length: u64,
}

impl TempFileWriter {
    pub fn new() -> io::Result<Self> {
        Ok(Self { file: BufWriter::with_capacity(BUFFER_BYTES, tempfile::tempfile()?), length: 0 })
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.length += bytes.len() as u64;
        self.file.write_all(bytes)
    }

    pub fn finish(self) -> io::Result<TempFile> {
        Ok(TempFile { file: Arc::new(self.file.into_inner()?), unread: 0..self.length })
    }
}

#[derive(Clone)]
pub struct TempFile {
    file: Arc<File>,
    unread: Range<u64>,
}

impl TempFile {
    pub fn length(&self) -> u64 {
        self.unread.end
    }

    pub fn bytes(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.file.read_exact_at(&mut bytes, range.start)?;
        Ok(bytes)
    }

    /// Reads the file as little-endian 64-bit numbers, and returns those at these indexes.
    pub fn numbers(&self, places: Range<u64>) -> io::Result<Vec<u64>> {
        let bytes = self.bytes(places.start * 8..places.end * 8)?;
        Ok(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    }

    pub fn reader(&self, range: Range<u64>) -> BufReader<Self> {
        BufReader::with_capacity(BUFFER_BYTES, Self { file: self.file.clone(), unread: range })
    }
}

impl Read for TempFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let room = (self.unread.end - self.unread.start).min(buffer.len() as u64) as usize;
        let read = self.file.read_at(&mut buffer[..room], self.unread.start)?;
        self.unread.start += read as u64;
        Ok(read)
    }
}

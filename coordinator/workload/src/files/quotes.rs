//! Finds the stray quotes that a lenient CSV reader takes for one cell of many lines.

use std::io::{self, Read};

#[derive(Clone, Copy)]
enum Place {
    CellStart,
    Bare,
    Quoted,
    /// After a quote that closes the cell, unless another follows.
    Closing,
}

/// The lines of a quote that opens a cell, and of the one that closes it in mid-cell.
#[derive(Clone, Copy)]
pub struct StrayQuotes {
    pub opened: u64,
    pub closed: u64,
}

/// Passes text through, and notes the first stray quotes in it.
pub struct QuoteWatch<R> {
    text: R,
    delimiter: u8,
    place: Place,
    line: u64,
    opened: u64,
    pub stray: Option<StrayQuotes>,
}

impl<R> QuoteWatch<R> {
    pub fn new(text: R, delimiter: u8) -> Self {
        Self { text, delimiter, place: Place::CellStart, line: 1, opened: 1, stray: None }
    }

    fn pass(&mut self, byte: u8) {
        self.place = match (self.place, byte) {
            (Place::CellStart, b'"') => {
                self.opened = self.line;
                Place::Quoted
            }
            (Place::Quoted, b'"') => Place::Closing,
            (Place::Quoted, _) | (Place::Closing, b'"') => Place::Quoted,
            _ if byte == self.delimiter || byte == b'\n' => Place::CellStart,
            (Place::Closing, _) if self.line > self.opened => {
                self.stray.get_or_insert(StrayQuotes { opened: self.opened, closed: self.line });
                Place::Bare
            }
            _ => Place::Bare,
        };
        self.line += u64::from(byte == b'\n');
    }
}

impl<R: Read> Read for QuoteWatch<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.text.read(buffer)?;
        buffer[..read].iter().for_each(|&byte| self.pass(byte));
        Ok(read)
    }
}

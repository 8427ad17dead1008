//! Finds the stray quotes that a lenient CSV reader takes for one cell of many lines.

use std::io::{self, Read};

#[derive(Clone, Copy)]
enum State {
    CellStart,
    Unquoted,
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
pub struct QuoteChecker<R> {
    text: R,
    delimiter: u8,
    state: State,
    line: u64,
    opened: u64,
    pub stray: Option<StrayQuotes>,
}

impl<R> QuoteChecker<R> {
    pub fn new(text: R, delimiter: u8) -> Self {
        Self { text, delimiter, state: State::CellStart, line: 1, opened: 1, stray: None }
    }

    fn pass(&mut self, byte: u8) {
        self.state = match (self.state, byte) {
            (State::CellStart, b'"') => {
                self.opened = self.line;
                State::Quoted
            }
            (State::Quoted, b'"') => State::Closing,
            (State::Quoted, _) | (State::Closing, b'"') => State::Quoted,
            _ if byte == self.delimiter || byte == b'\n' => State::CellStart,
            (State::Closing, _) if self.line > self.opened => {
                self.stray.get_or_insert(StrayQuotes { opened: self.opened, closed: self.line });
                State::Unquoted
            }
            _ => State::Unquoted,
        };
        self.line += u64::from(byte == b'\n');
    }
}

impl<R: Read> Read for QuoteChecker<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.text.read(buffer)?;
        buffer[..read].iter().for_each(|&byte| self.pass(byte));
        Ok(read)
    }
}

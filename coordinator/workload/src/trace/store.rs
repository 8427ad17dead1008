//! A trace's rows on disk, sorted by time in bounded memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;

use super::row::Row;
use crate::files::{TempFile, TempFileWriter};
use common::RequestTypeId;

const ROWS_SORTED_AT_ONCE: usize = 1 << 18;
const ABSENT: u32 = u32::MAX;

/// A row at a fixed size. Its blocks are in a separate file.
#[derive(Clone, Copy)]
struct Record([[u8; 4]; 10]);

impl Record {
    fn new(row: &Row, first_block: u64) -> Self {
        let halves = |wide: u64| [wide as u32, (wide >> 32) as u32];
        let ([time_low, time_high], [block_low, block_high]) =
            (halves(row.time_us as u64), halves(first_block));
        let fields = [
            time_low,
            time_high,
            block_low,
            block_high,
            row.blocks.len() as u32,
            row.input_tokens.unwrap_or(ABSENT),
            row.output_tokens.unwrap_or(ABSENT),
            row.request_type.map_or(ABSENT, |request_type| request_type.0),
            row.prompt.unwrap_or(ABSENT),
            row.image_count.unwrap_or(ABSENT),
        ];
        Self(fields.map(u32::to_le_bytes))
    }

    fn read(reader: &mut BufReader<TempFile>) -> io::Result<Option<Self>> {
        if reader.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut record = Self(Default::default());
        reader.read_exact(record.0.as_flattened_mut())?;
        Ok(Some(record))
    }

    fn wide(&self, at: usize) -> u64 {
        u64::from(u32::from_le_bytes(self.0[at]))
            | u64::from(u32::from_le_bytes(self.0[at + 1])) << 32
    }

    fn time_us(&self) -> i64 {
        self.wide(0) as i64
    }

    fn row(&self, blocks: &TempFile) -> io::Result<Row> {
        let [.., block_count, input_tokens, output_tokens, request_type, prompt, image_count] =
            self.0.map(u32::from_le_bytes);
        let present = |value| (value != ABSENT).then_some(value);
        Ok(Row {
            time_us: self.time_us(),
            input_tokens: present(input_tokens),
            output_tokens: present(output_tokens),
            request_type: present(request_type).map(RequestTypeId),
            prompt: present(prompt),
            image_count: present(image_count),
            blocks: match block_count {
                0 => Vec::new(),
                count => blocks.numbers(self.wide(2)..self.wide(2) + u64::from(count))?,
            },
        })
    }
}

/// A stable external merge sort by time.
pub struct Sorter {
    pending: Vec<Record>,
    records: TempFileWriter,
    /// The byte range of each sorted run in `records`.
    runs: Vec<Range<u64>>,
    latest_us: i64,
    blocks: TempFileWriter,
}

impl Sorter {
    pub fn new() -> io::Result<Self> {
        let (records, blocks) = (TempFileWriter::new()?, TempFileWriter::new()?);
        Ok(Self { pending: Vec::new(), records, runs: Vec::new(), latest_us: i64::MIN, blocks })
    }

    pub fn push(&mut self, row: &Row) -> io::Result<()> {
        self.pending.push(Record::new(row, self.blocks.length() / 8));
        row.blocks.iter().try_for_each(|block| self.blocks.append(&block.to_le_bytes()))?;
        if self.pending.len() == ROWS_SORTED_AT_ONCE { self.spill() } else { Ok(()) }
    }

    fn spill(&mut self) -> io::Result<()> {
        self.pending.sort_by_key(Record::time_us);
        for record in self.pending.drain(..) {
            let start = self.records.length();
            self.records.append(record.0.as_flattened())?;
            match self.runs.last_mut() {
                Some(run) if record.time_us() >= self.latest_us => run.end = self.records.length(),
                _ => self.runs.push(start..self.records.length()),
            }
            self.latest_us = record.time_us();
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<SortedRows> {
        self.spill()?;
        let mut records = self.records.finish()?;
        if self.runs.len() > 1 {
            records = merge(self.runs.into_iter().map(|run| records.reader(run)).collect())?;
        }
        Ok(SortedRows { records, blocks: self.blocks.finish()? })
    }
}

fn merge(mut runs: Vec<BufReader<TempFile>>) -> io::Result<TempFile> {
    let run_count = runs.len();
    let mut head_of = |run: usize| -> io::Result<_> {
        Ok(Record::read(&mut runs[run])?.map(|record| Reverse((record.time_us(), run, record.0))))
    };
    let (mut heads, mut merged) = (BinaryHeap::new(), TempFileWriter::new()?);
    for run in 0..run_count {
        heads.extend(head_of(run)?);
    }
    while let Some(Reverse((_, run, fields))) = heads.pop() {
        merged.append(fields.as_flattened())?;
        heads.extend(head_of(run)?);
    }
    merged.finish()
}

pub struct SortedRows {
    records: TempFile,
    blocks: TempFile,
}

impl SortedRows {
    pub fn rows(&self) -> Rows {
        Rows { records: self.records.reader(0..self.records.length()), blocks: self.blocks.clone() }
    }
}

pub struct Rows {
    records: BufReader<TempFile>,
    blocks: TempFile,
}

impl Rows {
    pub fn next_row(&mut self) -> io::Result<Option<Row>> {
        Record::read(&mut self.records)?.map(|record| record.row(&self.blocks)).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_rows_than_are_sorted_at_once_come_out_in_order_and_ties_keep_theirs() {
        let count = ROWS_SORTED_AT_ONCE as u32 + 5000;
        let mut sorter = Sorter::new().unwrap();
        for place in 0..count {
            let time_us = 20 - i64::from(place / 7000);
            sorter.push(&Row { time_us, input_tokens: Some(place), ..Row::default() }).unwrap();
        }
        let mut rows = sorter.finish().unwrap().rows();
        let keys: Vec<_> = std::iter::from_fn(|| rows.next_row().unwrap())
            .map(|row| (row.time_us, row.input_tokens))
            .collect();
        assert_eq!(keys.len(), count as usize);
        assert!(keys.is_sorted_by(|one, next| one < next));
    }
}

//! Gathers each session's rows from a file that mixes them, without holding them in memory.

use std::collections::HashMap;
use std::io;
use std::ops::Range;

use super::place::Place;
use crate::Error;
use crate::files::{TempFile, TempFileWriter};

/// Where a row came from, and where its text is kept.
#[derive(Clone)]
pub struct Row {
    pub place: Place,
    bytes: Range<u64>,
}

pub struct Group<T> {
    pub name: Option<String>,
    pub rows: Vec<T>,
}

/// Groups are in the order of their first rows.
pub struct Groups<T = Row> {
    groups: Vec<Group<T>>,
    positions: HashMap<String, usize>,
}

impl<T> Default for Groups<T> {
    fn default() -> Self {
        Self { groups: Vec::new(), positions: HashMap::new() }
    }
}

impl<T> Groups<T> {
    /// A row with no name is a group by itself.
    pub fn add(&mut self, name: Option<String>, row: T) {
        let next = self.groups.len();
        let position =
            name.clone().map_or(next, |name| *self.positions.entry(name).or_insert(next));
        if position == next {
            self.groups.push(Group { name, rows: Vec::with_capacity(1) });
        }
        self.groups[position].rows.push(row);
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.positions.get(name).copied()
    }

    pub fn all(&self) -> &[Group<T>] {
        &self.groups
    }
}

pub struct RowWriter(TempFileWriter);

impl RowWriter {
    pub fn new() -> Result<Self, Error> {
        TempFileWriter::new().map(Self).map_err(Error::TempFile)
    }

    pub fn keep(&mut self, place: Place, text: &str) -> Result<Row, Error> {
        let from = self.0.length();
        self.0.append(text.as_bytes()).map_err(Error::TempFile)?;
        Ok(Row { place, bytes: from..self.0.length() })
    }

    pub fn finish(self) -> Result<RowStore, Error> {
        self.0.finish().map(RowStore).map_err(Error::TempFile)
    }
}

pub struct RowStore(TempFile);

impl RowStore {
    pub fn text(&self, row: &Row) -> Result<String, Error> {
        let bytes = self.0.bytes(row.bytes.clone());
        bytes
            .and_then(|it| String::from_utf8(it).map_err(io::Error::other))
            .map_err(Error::TempFile)
    }
}

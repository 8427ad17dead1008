//! The rows of one file, each with its place.

use std::path::Path;
use std::rc::Rc;

use super::groups::{Groups, RowStore, RowWriter};
use super::place::Place;
use crate::Error;
use crate::files::{JsonFields, JsonRows, Source};

pub struct Rows<'a> {
    /// Which of the folder's files it is.
    pub number: u64,
    path: Rc<Path>,
    rows: JsonRows<'a>,
    /// A row that has been looked at and not yet taken.
    peeked: Option<(u64, String)>,
    taken: String,
}

impl<'a> Rows<'a> {
    pub fn new(source: Source<'a>, number: u64) -> Self {
        let (path, rows) = (source.file_name.0.into(), JsonRows::new(source));
        Self { number, path, rows, peeked: None, taken: String::new() }
    }

    pub fn peek(&mut self) -> Result<Option<(Place, &str)>, Error> {
        if self.peeked.is_none() {
            self.peeked = self.rows.next_row()?.map(|(line, text)| (line, text.into()));
        }
        let place = |line| Place { path: self.path.clone(), line };
        Ok(self.peeked.as_ref().map(|(line, text)| (place(*line), &**text)))
    }

    pub fn next_row(&mut self) -> Result<Option<(Place, &str)>, Error> {
        let row = match self.peeked.take() {
            Some((line, text)) => {
                self.taken = text;
                Some((line, &*self.taken))
            }
            None => self.rows.next_row()?,
        };
        Ok(row.map(|(line, text)| (Place { path: self.path.clone(), line }, text)))
    }

    pub fn grouped_by(mut self, field: &str) -> Result<(Groups, RowStore), Error> {
        let (mut groups, mut kept) = (Groups::default(), RowWriter::new()?);
        while let Some((place, text)) = self.next_row()? {
            let fields: JsonFields = place.read(|| Ok(serde_json::from_str(text)?))?;
            groups.add(id_in(&fields, field), kept.keep(place, text)?);
        }
        Ok((groups, kept.finish()?))
    }
}

pub fn id_in(fields: &JsonFields, name: &str) -> Option<String> {
    Some(super::record::id(&fields.cell(name))).filter(|id| !id.is_empty())
}

//! Reads a dataset's files, of any format.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use common::RequestTypeId;
use common::plan::Plan;
use serde_json::Value;

use super::error::RowError;
use super::parts::Part;
use super::reader::RowReader;
use super::rules::ReadOptions;
use super::store::{Dataset, DatasetWriter};
use crate::Error;
use crate::error::quoted;
use crate::files::{Delimited, FileName, Header, JsonRows, Source, below};
use crate::hub::{Hub, Split};

/// Each request type's dataset. Types that read a file in the same way share it.
pub fn of_types(plan: &Plan, notes: &mut Vec<String>) -> Result<Vec<Option<Arc<Dataset>>>, Error> {
    let mut opened = HashMap::new();
    let datasets = plan.requests.iter().map(|request| {
        let Some(options) = ReadOptions::of(request) else { return Ok(None) };
        let shared = match opened.entry(options) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Arc::new(open(options, plan, notes)?)),
        };
        Ok(Some(Arc::clone(shared)))
    });
    datasets.collect()
}

/// Whether two variants can share their datasets.
pub fn are_read_alike(one: &Plan, other: &Plan) -> bool {
    one.requests.iter().map(ReadOptions::of).eq(other.requests.iter().map(ReadOptions::of))
}

fn open(options: ReadOptions, plan: &Plan, notes: &mut Vec<String>) -> Result<Dataset, Error> {
    let (dataset, file_name) = (options.dataset, FileName(&options.dataset.path));
    let types = RequestTypeId::of(&plan.requests)
        .filter(|&id| ReadOptions::of(&plan.requests[id]) == Some(options));
    let mut builder = Builder {
        reader: RowReader::new(options, plan, types.collect()),
        writer: DatasetWriter::new()?,
        max_rows: dataset.max_rows.unwrap_or(u64::MAX),
    };
    match &dataset.hub {
        None => builder.read(&dataset.path, notes)?,
        Some(wanted) => {
            let hub = Hub::from_environment();
            let split = Split::find(&hub, wanted)?;
            if dataset.max_rows.is_none() {
                split.check_size()?;
            }
            notes.push(file_name.note(&split.description()));
            for path in split.files() {
                builder.read(&path?, notes)?;
                if builder.is_full() {
                    break;
                }
            }
        }
    }
    let Builder { reader, writer, .. } = builder;
    if writer.row_count() == 0 {
        return Err(reader.notes.nothing_left(file_name));
    } else if let Some(column) = reader.unseen.first() {
        return Err(file_name.error(format!("no row has the column {}", quoted(column))));
    }
    notes.extend(reader.notes.notes(file_name));
    writer.finish()
}

struct Builder<'a> {
    reader: RowReader<'a>,
    writer: DatasetWriter,
    max_rows: u64,
}

impl Builder<'_> {
    fn is_full(&self) -> bool {
        self.writer.row_count() >= self.max_rows
    }

    fn read(&mut self, path: &Path, notes: &mut Vec<String>) -> Result<(), Error> {
        let source = Source::open(path)?;
        let (file_name, named) =
            (source.file_name, &self.reader.rules.options.dataset.prompt_column);
        let names = &self.reader.names;
        // A path may go on into the JSON in a cell.
        let is_prompt = |name: &String| {
            names.rank(Part::Prompt, name).is_some()
                || named.as_ref().is_some_and(|path| below(path, name).is_some())
        };
        if source.is_json() {
            let is_row = |fields: &[String]| fields.iter().any(is_prompt);
            let mut rows = JsonRows::unwrapping(source, is_row);
            while !self.is_full()
                && let Some((line, row)) = rows.next_row()?
            {
                let row = serde_json::from_str(row).map_err(RowError::Json);
                let _ =
                    self.push(file_name, line, row.map_err(|it| file_name.error_at(line, it))?)?;
            }
            Ok(())
        } else if source.has_extension(&["csv", "tsv"]) || named.is_some() {
            let is_envelope = |name: &String| names.rank(Part::Envelope, name).is_some();
            let header = Header::find(&source, |header| header.iter().any(is_prompt));
            let header = header.or_else(|| Header::find(&source, |it| it.iter().any(is_envelope)));
            let Some(header) = header else {
                return Err(file_name.error(self.reader.no_prompt(&Header::guess(&source))));
            };
            self.reader.rules.cells = Some(header.number_format());
            let rows = Delimited { source, header };
            let skipped =
                rows.each_row(|line, cells| self.push(file_name, line, cells.object()?))?;
            notes.extend(skipped.notes(file_name));
            Ok(())
        } else {
            source.each_line(|line, text| self.push(file_name, line, text.into()))
        }
    }

    fn push(
        &mut self,
        file_name: FileName,
        line: u64,
        row: Value,
    ) -> Result<ControlFlow<()>, Error> {
        let jobs = self.reader.jobs(line, row).map_err(|cause| file_name.error_at(line, cause))?;
        if jobs.is_empty() {
            self.reader.notes.add(line, "rows with no prompt are left out");
        }
        for job in &jobs {
            self.writer.push(job)?;
            if self.is_full() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

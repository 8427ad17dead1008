//! Reads a trace file of any format into sorted rows.

use std::borrow::Cow;
use std::ops::ControlFlow;

use common::plan::{self, Plan, TraceColumns};
use enum_map::{Enum, EnumMap};

use super::columns::{self, ColumnError, Columns, Field};
use super::prompts;
use super::read::{Contents, Layout, RowReader};
use crate::Error;
use crate::files::{
    Cells, Delimited, Header, JsonFields, JsonRows, Source, below, field_paths, json_cause,
    plain_text, value_at,
};

pub fn read(trace: &plan::Trace, plan: &Plan, notes: &mut Vec<String>) -> Result<Contents, Error> {
    let source = Source::open(&trace.path)?;
    let (file_name, named) = (source.file_name, &trace.columns);
    let layout = |names: &[String], cells: Option<_>| {
        let names = columns::with_named_paths(names, named, cells.is_some());
        let columns = columns::find(&names, named).map_err(|cause| file_name.error(cause))?;
        let prompts =
            columns[Field::Prompt].and_then(|at| prompts::as_dataset(trace, plan, &names[at]));
        Ok(Layout { names, columns, cells, prompts })
    };
    if source.is_json() {
        let mut rows = JsonRows::unwrapping(source, |names| columns::is_row(names, named));
        let layout = layout(&field_paths(&mut rows)?, None)?;
        let mut reader = RowReader::new(trace, plan, &layout, notes)?;
        while let Some((line, row)) = rows.next_row()? {
            let invalid = |error| file_name.error_at(line, json_cause(&error));
            let fields: JsonFields = serde_json::from_str(row).map_err(invalid)?;
            let cells = reader
                .columns
                .map(|_, at| at.map_or("".into(), |at| fields.cell(&layout.names[at])));
            reader.take(line, &cells, || serde_json::from_str(row).map_err(invalid))?;
        }
        return reader.finish(notes);
    }
    let Some(header) = header(&source, named) else {
        let cause = find_in_table(&Header::guess(&source), named).err();
        return Err(file_name.error(cause.map(|cause| cause.to_string()).unwrap_or_default()));
    };
    let (layout, width) =
        (layout(&header.names, Some(header.number_format()))?, header.names.len());
    let mut reader = RowReader::new(trace, plan, &layout, notes)?;
    let skipped = Delimited { source, header }.each_row(|line, row| {
        let mut cells = EnumMap::from_array([const { Cow::Borrowed("") }; Field::LENGTH]);
        for (field, column) in reader.columns {
            match column {
                Some(at) if at < width => cells[field] = row.get(at)?.into(),
                Some(at) => {
                    cells[field] = in_cell(&row, &layout.names[..width], &layout.names[at])?.into()
                }
                None => {}
            }
        }
        reader.take(line, &cells, || row.object()).map(ControlFlow::Continue)
    })?;
    notes.extend(skipped.notes(file_name));
    reader.finish(notes)
}

/// The value at a path into the JSON in a cell.
fn in_cell(row: &Cells, header: &[String], path: &str) -> Result<String, Error> {
    let start = header.iter().enumerate().find_map(|(at, name)| Some((at, below(path, name)?)));
    let Some((column, rest)) = start else { return Ok(String::new()) };
    Ok(value_at(&row.get(column)?.into(), rest).map_or(String::new(), |value| plain_text(&value)))
}

fn find_in_table(header: &[String], named: &TraceColumns) -> Result<Columns, ColumnError> {
    columns::find(&columns::with_named_paths(header, named, true), named)
}

/// A title line such as `Date,2024-05-12` looks like a header, so prefer a row that also names
/// token counts.
fn header(source: &Source, named: &TraceColumns) -> Option<Header> {
    let has_lengths = |columns: Columns| columns[Field::Input].or(columns[Field::Output]).is_some();
    Header::find(source, |names| find_in_table(names, named).is_ok_and(has_lengths))
        .or_else(|| Header::find(source, |names| find_in_table(names, named).is_ok()))
}

//! Reads a trace file of any format into sorted rows.

use std::ops::ControlFlow;

use common::plan::{self, Plan};
use common::{Micros, RequestTypeId};
use enum_map::{Enum, EnumMap};

use super::columns::{self, Columns, Field};
use super::row::{BLOCK_TOKENS, Row};
use super::store::{SortedRows, Sorter};
use super::time::{TimeError, TimeParser};
use crate::Error;
use crate::error::{quoted, quoted_list};
use crate::files::{
    Delimited, FileName, Header, JsonFields, JsonRows, NumberError, NumberFormat, RowNotes, Source,
    field_paths, json_cause,
};

#[derive(Debug, thiserror::Error)]
enum RowError {
    #[error(transparent)]
    Time(#[from] TimeError),
    #[error(transparent)]
    Tokens(#[from] NumberError),
    #[error("{} is not a request type; the profile has {known}", quoted(.name))]
    UnknownRequestType { name: String, known: String },
    #[error("hash_ids {} is not a list of whole numbers", quoted(.0))]
    MalformedBlocks(String),
    #[error("{count} hash_ids are too many for {tokens} tokens; each must stand for {size}", size = BLOCK_TOKENS)]
    TooManyBlocks { count: usize, tokens: u32 },
}

/// Returns the rows, and the time of the file's first request.
pub fn read(
    trace: &plan::Trace,
    plan: &Plan,
    notes: &mut Vec<String>,
) -> Result<(SortedRows, i64), Error> {
    let source = Source::open(&trace.path)?;
    let file_name = source.file_name;
    let mut reader;
    if source.is_json() {
        let mut rows = JsonRows::unwrapping(source, |names| columns::is_row(names, &trace.columns));
        let mut names = field_paths(&mut rows)?;
        columns::add_named_paths(&mut names, &trace.columns);
        reader = RowReader::new(file_name, trace, plan, &names, NumberFormat::POINT, notes)?;
        let columns = reader.columns.into_array();
        while let Some((line, row)) = rows.next_row()? {
            let fields: JsonFields = serde_json::from_str(row)
                .map_err(|error| file_name.error_at(line, json_cause(&error)))?;
            let cells =
                columns.map(|column| column.map_or("".into(), |at| fields.cell(&names[at])));
            reader.take(line, cells.each_ref().map(|cell| cell.trim()))?;
        }
    } else {
        let Some(header) = header(&source, &trace.columns) else {
            let cause = columns::find(&Header::guess(&source), &trace.columns).err();
            return Err(file_name.error(cause.map(|cause| cause.to_string()).unwrap_or_default()));
        };
        reader =
            RowReader::new(file_name, trace, plan, &header.names, header.number_format(), notes)?;
        let columns = reader.columns.into_array();
        let file = Delimited { source, header };
        let skipped = file.each_row(|line, row| {
            let mut cells = [""; Field::LENGTH];
            for (cell, column) in cells.iter_mut().zip(columns) {
                *cell = column.map_or(Ok(""), |column| row.get(column))?;
            }
            reader.take(line, cells).map(ControlFlow::Continue)
        })?;
        notes.extend(skipped.notes(file_name));
    }
    if reader.rows == 0 {
        return Err(reader.row_notes.nothing_left(file_name));
    }
    let (rows, span) = (reader.rows, Micros(reader.latest_us.abs_diff(reader.earliest_us)));
    let noun = if rows == 1 { "request" } else { "requests" };
    notes.push(file_name.note(&format!("read as {rows} {noun} over {span}")));
    notes.extend(reader.row_notes.notes(file_name));
    Ok((reader.sorter.finish().map_err(Error::TempFile)?, reader.earliest_us))
}

/// A title line such as `Date,2024-05-12` looks like a header, so prefer a row that also names
/// token counts.
fn header(source: &Source, named: &plan::TraceColumns) -> Option<Header> {
    let has_lengths = |columns: Columns| columns[Field::Input].or(columns[Field::Output]).is_some();
    Header::find(source, |names| columns::find(names, named).is_ok_and(has_lengths))
        .or_else(|| Header::find(source, |names| columns::find(names, named).is_ok()))
}

struct RowReader<'a> {
    file_name: FileName<'a>,
    plan: &'a Plan,
    columns: Columns,
    is_type_column_named: bool,
    number_format: NumberFormat,
    time_parser: TimeParser,
    /// In a run's own records, the endpoint whose requests are replayed.
    endpoint: Option<String>,
    earliest_us: i64,
    latest_us: i64,
    rows: u64,
    sorter: Sorter,
    row_notes: RowNotes,
}

impl<'a> RowReader<'a> {
    fn new(
        file_name: FileName<'a>,
        trace: &plan::Trace,
        plan: &'a Plan,
        header: &[String],
        number_format: NumberFormat,
        notes: &mut Vec<String>,
    ) -> Result<Self, Error> {
        let named = &trace.columns;
        let mut columns = columns::find(header, named).map_err(|cause| file_name.error(cause))?;
        let lengths = [
            ("input_tokens", columns[Field::Input].or(columns[Field::AskedInput])),
            ("output_tokens", columns[Field::Output].or(columns[Field::AskedOutput])),
        ];
        for (key, _) in lengths.iter().filter(|(_, column)| column.is_none()) {
            notes.push(file_name.note(&format!(
                "no column is known to hold {key}, so the profile's is used; the columns are {}",
                quoted_list(header)
            )));
        }
        if plan.endpoints.iter().all(|endpoint| !endpoint.api.capabilities().has_output) {
            // Embeddings have no output, so 0 output tokens does not mean that a request failed.
            columns[Field::Output] = None;
        }
        let unit_us = named.time_unit.map(|unit| unit.0 as f64);
        Ok(Self {
            file_name,
            plan,
            columns,
            is_type_column_named: named.request.is_some(),
            number_format,
            time_parser: TimeParser::new(
                unit_us,
                columns::time_unit_us(&columns, header),
                named.time_format.clone(),
                number_format,
            ),
            endpoint: None,
            earliest_us: i64::MAX,
            latest_us: i64::MIN,
            rows: 0,
            sorter: Sorter::new().map_err(Error::TempFile)?,
            row_notes: RowNotes::default(),
        })
    }

    fn take(&mut self, line: u64, cells: [&str; Field::LENGTH]) -> Result<(), Error> {
        let row = self.row(line, EnumMap::from_array(cells));
        if let Some(row) = row.map_err(|cause| self.file_name.error_at(line, cause))? {
            self.rows += 1;
            self.sorter.push(&row).map_err(Error::TempFile)?;
        }
        Ok(())
    }

    fn row(&mut self, line: u64, cells: EnumMap<Field, &str>) -> Result<Option<Row>, RowError> {
        let is_own_log = self.columns[Field::Phase].is_some();
        if is_own_log && let Some(note) = self.reason_to_skip_record(&cells) {
            self.row_notes.add(line, note);
            return Ok(None);
        }
        if cells[Field::Weight].parse().is_ok_and(|weight: f64| weight > 1.0) {
            self.row_notes.add(line, "records are a sample, so the replay is lighter than the run");
        }
        let time_us = self.time_parser.read(cells[Field::Time])?;
        self.earliest_us = self.earliest_us.min(time_us);
        self.latest_us = self.latest_us.max(time_us);

        let tokens = |asked, counted| -> Result<_, RowError> {
            Ok(self.number_format.tokens(asked)?.or(self.number_format.tokens(counted)?))
        };
        // After the first turn, the asked length leaves out the history, so prefer the counted one.
        let input_tokens = match cells[Field::Turn] {
            "" | "0" => tokens(cells[Field::AskedInput], cells[Field::Input])?,
            _ => tokens(cells[Field::Input], cells[Field::AskedInput])?,
        };
        let cached = |field| self.number_format.tokens(cells[field]);
        let cached =
            cached(Field::CacheRead)?.unwrap_or(0) + cached(Field::CacheWrite)?.unwrap_or(0);
        let input_tokens = input_tokens.map(|uncached| uncached + cached);
        let output_tokens = tokens(cells[Field::AskedOutput], cells[Field::Output])?;
        let lacks =
            |column: Option<usize>, tokens: Option<u32>| column.is_some() && tokens.is_none();
        if !is_own_log && output_tokens == Some(0) {
            self.row_notes.add(line, "failed requests, with 0 output tokens, are left out");
            return Ok(None);
        } else if !is_own_log
            && (lacks(self.columns[Field::Input], input_tokens)
                || lacks(self.columns[Field::Output], output_tokens))
        {
            self.row_notes.add(line, "requests with an empty token count are left out");
            return Ok(None);
        }
        // Only a run's own failed requests get here with no count; they take the profile's.
        let input_tokens = input_tokens.filter(|&tokens| !is_own_log || tokens > 0);
        Ok(Some(Row {
            time_us,
            input_tokens: input_tokens.map(|tokens| tokens.max(1)),
            output_tokens: output_tokens.filter(|&tokens| tokens > 0),
            request_type: self.request_type(line, cells[Field::Request])?,
            blocks: blocks(cells[Field::Blocks], input_tokens)?,
        }))
    }

    fn reason_to_skip_record(&mut self, cells: &EnumMap<Field, &str>) -> Option<&'static str> {
        if !["measured", "warmup"].contains(&cells[Field::Phase]) {
            return Some("probe and baseline requests are left out");
        }
        let endpoint = self.endpoint.get_or_insert_with(|| cells[Field::Endpoint].into());
        (endpoint != cells[Field::Endpoint])
            .then_some("requests to all but the first endpoint are left out")
    }

    fn request_type(&mut self, line: u64, name: &str) -> Result<Option<RequestTypeId>, RowError> {
        if self.columns[Field::Request].is_none() {
            return Ok(None);
        }
        let requests = &self.plan.requests;
        let found = requests.iter().position(|request| request.name == name);
        if found.is_none() && self.is_type_column_named {
            let known = quoted_list(requests.iter().map(|request| &request.name));
            return Err(RowError::UnknownRequestType { name: name.into(), known });
        } else if found.is_none() && requests.len() > 1 {
            self.row_notes.add(line, "requests of a type that the profile lacks get one by weight");
        }
        Ok(found.map(RequestTypeId::from_index))
    }
}

fn blocks(cell: &str, input_tokens: Option<u32>) -> Result<Vec<u64>, RowError> {
    if cell.is_empty() {
        return Ok(Vec::new());
    }
    // Dataframes save whole numbers as `1.0` or as `"1"`, and CSV files may drop the brackets.
    let ids = cell.split(['[', ']', ',', '"', ' ', '\n']).filter(|id| !id.is_empty());
    let ids: Vec<u64> = ids
        .map(|id| id.trim_end_matches(".0").parse())
        .collect::<Result<_, _>>()
        .map_err(|_| RowError::MalformedBlocks(cell.into()))?;
    match input_tokens {
        Some(tokens) if ids.len() > (tokens / BLOCK_TOKENS + 1) as usize => {
            Err(RowError::TooManyBlocks { count: ids.len(), tokens })
        }
        _ => Ok(ids),
    }
}

//! Reads a trace file of any format into sorted rows.

use common::plan::{self, Plan};
use common::{Micros, RequestTypeId};
use enum_map::{Enum, EnumMap};

use super::columns::{self, Columns, Field};
use super::store::{Sorter, Store};
use super::time::Clock;
use super::{BLOCK_TOKENS, Row};
use crate::Error;
use crate::error::{quoted, quoted_list};
use crate::files::{
    Delimited, Header, JsonFields, JsonRows, Notation, Origin, Remarks, Source, json_cause,
};

/// Returns the rows, and the time of the file's first request.
pub fn read(
    trace: &plan::Trace,
    plan: &Plan,
    notes: &mut Vec<String>,
) -> Result<(Store, i64), Error> {
    let source = Source::open(&trace.path)?;
    let origin = source.origin;
    let mut reader;
    if source.is_json() {
        let names = JsonRows::names(&source)?;
        reader = RowReader::new(origin, trace, plan, &names, Notation::POINT, notes)?;
        let columns = reader.columns.into_array();
        let mut rows = JsonRows::new(source);
        while let Some((line, row)) = rows.next_row()? {
            let fields: JsonFields = serde_json::from_str(row)
                .map_err(|error| origin.error_at(line, json_cause(&error)))?;
            let cells =
                columns.map(|column| column.map_or("".into(), |at| fields.cell(&names[at])));
            reader.take(line, cells.each_ref().map(|cell| cell.trim()))?;
        }
    } else {
        let Some(header) = header(&source, &trace.columns) else {
            let cause = columns::find(&Header::guess(&source), &trace.columns).err();
            return Err(origin.error(cause.unwrap_or_default()));
        };
        reader = RowReader::new(origin, trace, plan, &header.names, header.notation(), notes)?;
        let columns = reader.columns.into_array();
        let table = Delimited { source, header };
        notes
            .extend(table.each_row(columns, |line, cells| reader.take(line, cells))?.notes(origin));
    }
    if reader.rows == 0 {
        return Err(reader.remarks.nothing_left(origin));
    }
    let (rows, span) = (reader.rows, Micros(reader.latest_us.abs_diff(reader.earliest_us)));
    let noun = if rows == 1 { "request" } else { "requests" };
    notes.push(origin.note(&format!("read as {rows} {noun} over {span}")));
    notes.extend(reader.remarks.notes(origin));
    Ok((reader.sorter.finish().map_err(Error::Spool)?, reader.earliest_us))
}

/// A title such as `Date,2024-05-12` also names a time, so a row with lengths too comes first.
fn header(source: &Source, named: &plan::TraceColumns) -> Option<Header> {
    let has_lengths = |columns: Columns| columns[Field::Input].or(columns[Field::Output]).is_some();
    Header::find(source, |names| columns::find(names, named).is_ok_and(has_lengths))
        .or_else(|| Header::find(source, |names| columns::find(names, named).is_ok()))
}

struct RowReader<'a> {
    origin: Origin<'a>,
    plan: &'a Plan,
    columns: Columns,
    is_type_column_named: bool,
    notation: Notation,
    clock: Clock,
    /// In a run's own records, the endpoint whose requests are replayed.
    endpoint: Option<String>,
    earliest_us: i64,
    latest_us: i64,
    rows: u64,
    sorter: Sorter,
    remarks: Remarks,
}

impl<'a> RowReader<'a> {
    fn new(
        origin: Origin<'a>,
        trace: &plan::Trace,
        plan: &'a Plan,
        header: &[String],
        notation: Notation,
        notes: &mut Vec<String>,
    ) -> Result<Self, Error> {
        let named = &trace.columns;
        let mut columns = columns::find(header, named).map_err(|cause| origin.error(cause))?;
        let lengths = [
            ("input_tokens", columns[Field::Input].or(columns[Field::AskedInput])),
            ("output_tokens", columns[Field::Output].or(columns[Field::AskedOutput])),
        ];
        for (key, _) in lengths.iter().filter(|(_, column)| column.is_none()) {
            notes.push(origin.note(&format!(
                "no column is known to hold {key}, so the profile's is used; the columns are {}",
                quoted_list(header)
            )));
        }
        if plan.endpoints.iter().all(|endpoint| !endpoint.api.capabilities().has_output) {
            // Embeddings have no output, so none is no sign of failure.
            columns[Field::Output] = None;
        }
        let unit_us = named.time_unit.map(|unit| unit.0 as f64);
        Ok(Self {
            origin,
            plan,
            columns,
            is_type_column_named: named.request.is_some(),
            notation,
            clock: Clock::new(
                unit_us,
                columns::time_unit_us(&columns, header),
                named.time_format.clone(),
                notation,
            ),
            endpoint: None,
            earliest_us: i64::MAX,
            latest_us: i64::MIN,
            rows: 0,
            sorter: Sorter::new().map_err(Error::Spool)?,
            remarks: Remarks::default(),
        })
    }

    fn take(&mut self, line: u64, cells: [&str; Field::LENGTH]) -> Result<(), Error> {
        let row = self.row(line, EnumMap::from_array(cells));
        if let Some(row) = row.map_err(|cause| self.origin.error_at(line, cause))? {
            self.rows += 1;
            self.sorter.push(&row).map_err(Error::Spool)?;
        }
        Ok(())
    }

    fn row(&mut self, line: u64, cells: EnumMap<Field, &str>) -> Result<Option<Row>, String> {
        let is_ours = self.columns[Field::Phase].is_some();
        if is_ours && let Some(remark) = self.reason_to_skip_record(&cells) {
            self.remarks.add(line, remark);
            return Ok(None);
        }
        if cells[Field::Weight].parse().is_ok_and(|weight: f64| weight > 1.0) {
            self.remarks.add(line, "records are a sample, so the replay is lighter than the run");
        }
        let time_us = self.clock.read(cells[Field::Time])?;
        self.earliest_us = self.earliest_us.min(time_us);
        self.latest_us = self.latest_us.max(time_us);

        let tokens = |asked, counted| -> Result<_, String> {
            Ok(self.notation.tokens(asked)?.or(self.notation.tokens(counted)?))
        };
        // What a later turn asked for leaves out the conversation before it.
        let input_tokens = match cells[Field::Turn] {
            "" | "0" => tokens(cells[Field::AskedInput], cells[Field::Input])?,
            _ => tokens(cells[Field::Input], cells[Field::AskedInput])?,
        };
        let output_tokens = tokens(cells[Field::AskedOutput], cells[Field::Output])?;
        let lacks =
            |column: Option<usize>, tokens: Option<u32>| column.is_some() && tokens.is_none();
        if !is_ours && output_tokens == Some(0) {
            self.remarks.add(line, "failed requests, with 0 output tokens, are left out");
            return Ok(None);
        } else if !is_ours
            && (lacks(self.columns[Field::Input], input_tokens)
                || lacks(self.columns[Field::Output], output_tokens))
        {
            self.remarks.add(line, "requests with an empty token count are left out");
            return Ok(None);
        }
        // Only a run's own failed requests get here with no count; they take the profile's.
        let input_tokens = input_tokens.filter(|&tokens| !is_ours || tokens > 0);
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

    fn request_type(&mut self, line: u64, name: &str) -> Result<Option<RequestTypeId>, String> {
        if self.columns[Field::Request].is_none() {
            return Ok(None);
        }
        let requests = &self.plan.requests;
        let found = requests.iter().position(|request| request.name == name);
        if found.is_none() && self.is_type_column_named {
            let names = quoted_list(requests.iter().map(|request| &request.name));
            return Err(format!("{} is not a request type; the profile has {names}", quoted(name)));
        } else if found.is_none() && requests.len() > 1 {
            self.remarks.add(line, "requests of a type that the profile lacks get one by weight");
        }
        Ok(found.map(RequestTypeId::from_index))
    }
}

fn blocks(cell: &str, input_tokens: Option<u32>) -> Result<Vec<u64>, String> {
    if cell.is_empty() {
        return Ok(Vec::new());
    }
    // Dataframes save whole numbers as `1.0` or as `"1"`, and CSV files may drop the brackets.
    let ids = cell.split(['[', ']', ',', '"', ' ', '\n']).filter(|id| !id.is_empty());
    let ids: Vec<u64> =
        ids.map(|id| id.trim_end_matches(".0").parse())
            .collect::<Result<_, _>>()
            .map_err(|_| format!("hash_ids {} is not a list of whole numbers", quoted(cell)))?;
    match input_tokens {
        Some(tokens) if ids.len() > (tokens / BLOCK_TOKENS + 1) as usize => Err(format!(
            "{} hash_ids are too many for {tokens} tokens; each must stand for {BLOCK_TOKENS}",
            ids.len()
        )),
        _ => Ok(ids),
    }
}

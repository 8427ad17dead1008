//! What the cells of a trace's rows mean.

use std::borrow::Cow;

use common::plan::{self, Api, Images, Plan};
use common::{Micros, RequestTypeId};
use enum_map::EnumMap;
use serde_json::Value;

use super::blocks::{BlockError, BlockReader};
use super::columns::{self, Columns, Field};
use super::prompts::PromptReader;
use super::row::Row;
use super::store::{SortedRows, Sorter};
use super::time::{TimeError, TimeParser};
use crate::Error;
use crate::dataset::Dataset;
use crate::error::{quoted, quoted_list};
use crate::files::{FileName, NumberError, NumberFormat, RowNotes};

const MAX_IMAGES: u32 = 1000;
/// Times in milliseconds seldom come closer than this on average, and times in seconds seldom
/// further apart. With a fraction, they are ten times as likely to be seconds.
const MIN_MOONCAKE_GAP: Micros = Micros::from_millis(20);

#[derive(Debug, thiserror::Error)]
enum RowError {
    #[error(transparent)]
    Time(#[from] TimeError),
    #[error(transparent)]
    Tokens(#[from] NumberError),
    #[error(transparent)]
    Blocks(#[from] BlockError),
    #[error("{} is not a request type; the profile has {known}", quoted(.name))]
    UnknownRequestType { name: String, known: String },
    #[error("{} is not a number of images up to {max}, which is the limit at their size", quoted(.text))]
    ImageCount { text: String, max: u32 },
    #[error("the request has images, and the {0} API takes none")]
    TakesNoImages(Api),
}

/// Where a file keeps what.
pub struct Layout {
    pub names: Vec<String>,
    pub columns: Columns,
    /// How numbers are written, if the file is a table.
    pub cells: Option<NumberFormat>,
    /// How its own prompts are read, if they are sent.
    pub prompts: Option<plan::Dataset>,
}

pub struct Contents {
    pub store: SortedRows,
    /// The time of the file's first request.
    pub earliest_us: i64,
    pub block_tokens: u32,
    pub prompts: Option<Dataset>,
}

pub struct RowReader<'a> {
    file_name: FileName<'a>,
    plan: &'a Plan,
    /// Those whose cells it needs.
    pub columns: Columns,
    is_type_column_named: bool,
    number_format: NumberFormat,
    time_parser: TimeParser,
    /// Only its likeness to Mooncake says that the times are milliseconds.
    assumes_milliseconds: bool,
    has_fractions_of_ms: bool,
    blocks: BlockReader,
    prompts: Option<PromptReader<'a>>,
    /// In a run's own records, the endpoint whose requests are replayed.
    endpoint: Option<String>,
    earliest_us: i64,
    latest_us: i64,
    rows: u64,
    rows_with_prompt: u64,
    sorter: Sorter,
    row_notes: RowNotes,
}

impl<'a> RowReader<'a> {
    pub fn new(
        trace: &'a plan::Trace,
        plan: &'a Plan,
        layout: &'a Layout,
        notes: &mut Vec<String>,
    ) -> Result<Self, Error> {
        let (file_name, named) = (FileName(&trace.path), &trace.columns);
        let (header, mut columns) = (&layout.names, layout.columns);
        let number_format = layout.cells.unwrap_or(NumberFormat::POINT);
        let mut row_notes = RowNotes::default();
        columns[Field::Prompt] = None;
        let used = columns.values().flatten().map(|&at| header[at].clone());
        let prompts = layout.prompts.as_ref();
        let prompts = prompts.map(|it| PromptReader::new(it, plan, used.collect(), layout.cells));
        let lengths = [
            ("input_tokens", columns[Field::Input].or(columns[Field::AskedInput])),
            ("output_tokens", columns[Field::Output].or(columns[Field::AskedOutput])),
        ];
        for (key, _) in lengths.iter().filter(|(_, column)| column.is_none() && prompts.is_none()) {
            notes.push(file_name.note(&format!(
                "no column is known to hold {key}, so the profile's is used; the columns are {}",
                quoted_list(header)
            )));
        }
        if prompts.is_none() && columns[Field::Phase].is_none() {
            columns::unused(header, &columns).for_each(|name| row_notes.add_unsent(name));
        }
        if plan.endpoints.iter().all(|endpoint| !endpoint.api.capabilities().has_output) {
            // Embeddings have no output, so 0 output tokens does not mean that a request failed.
            columns[Field::Output] = None;
        }
        let known_unit_us = columns::time_unit_us(&columns, header);
        let assumes_milliseconds =
            known_unit_us.is_none() && columns::is_like_mooncake(&columns, header);
        Ok(Self {
            file_name,
            plan,
            columns,
            is_type_column_named: named.request.is_some(),
            number_format,
            time_parser: TimeParser::new(
                named.time_unit.map(|unit| unit.0 as f64),
                known_unit_us.or(assumes_milliseconds.then_some(1e3)),
                named.time_format.clone(),
                number_format,
            ),
            assumes_milliseconds,
            has_fractions_of_ms: false,
            blocks: BlockReader::new(named.block_tokens),
            prompts: prompts.transpose()?,
            endpoint: None,
            earliest_us: i64::MAX,
            latest_us: i64::MIN,
            rows: 0,
            rows_with_prompt: 0,
            sorter: Sorter::new().map_err(Error::TempFile)?,
            row_notes,
        })
    }

    /// `whole` gives the row with all its fields, if they are needed.
    pub fn take(
        &mut self,
        line: u64,
        cells: &EnumMap<Field, Cow<str>>,
        whole: impl FnOnce() -> Result<Value, Error>,
    ) -> Result<(), Error> {
        let row = self.row(line, EnumMap::from_fn(|field| cells[field].trim()));
        let Some(mut row) = row.map_err(|cause| self.file_name.error_at(line, cause))? else {
            return Ok(());
        };
        if let Some(prompts) = &mut self.prompts {
            row.prompt = prompts.take(line, whole()?, row.input_tokens)?;
        }
        let lacks = |field, tokens: Option<u32>| self.columns[field].is_some() && tokens.is_none();
        let lacks_length =
            lacks(Field::Input, row.input_tokens) || lacks(Field::Output, row.output_tokens);
        // A run's own failed requests have no count, and take the profile's.
        if row.prompt.is_none() && lacks_length && self.columns[Field::Phase].is_none() {
            self.row_notes.add(line, "requests with an empty token count are left out");
            return Ok(());
        } else if self.prompts.is_some() && row.prompt.is_none() && row.input_tokens.is_none() {
            self.row_notes.add(line, "rows with no prompt are left out");
            return Ok(());
        }
        self.rows += 1;
        self.rows_with_prompt += u64::from(row.prompt.is_some());
        self.sorter.push(&row).map_err(Error::TempFile)
    }

    pub fn finish(self, notes: &mut Vec<String>) -> Result<Contents, Error> {
        let (file_name, rows) = (self.file_name, self.rows);
        if rows == 0 {
            return Err(self.row_notes.nothing_left(file_name));
        }
        let span = Micros(self.latest_us.abs_diff(self.earliest_us));
        let min_gap = MIN_MOONCAKE_GAP.0 * if self.has_fractions_of_ms { 10 } else { 1 };
        if self.assumes_milliseconds
            && self.time_parser.has_used_likely_unit()
            && (1..min_gap * (rows - 1)).contains(&span.0)
        {
            return Err(file_name.error(format!(
                "its {rows} requests span {span} if the times are milliseconds, and {} if they are \
                 seconds; set load.columns.time_unit to \"ms\" or \"s\"",
                Micros(span.0 * 1000)
            )));
        }
        let block_tokens = self.blocks.block_tokens().map_err(|cause| file_name.error(cause))?;
        let noun = if rows == 1 { "request" } else { "requests" };
        let mut read_as = format!("read as {rows} {noun} over {span}");
        read_as.extend(block_tokens.map(|tokens| format!(", in blocks of {tokens} tokens")));
        if self.rows_with_prompt > 0 {
            read_as += &format!("; the logged prompts of {} are sent", self.rows_with_prompt);
        }
        notes.push(file_name.note(&read_as));
        notes.extend(self.row_notes.notes(file_name));
        Ok(Contents {
            store: self.sorter.finish().map_err(Error::TempFile)?,
            earliest_us: self.earliest_us,
            block_tokens: block_tokens.unwrap_or(0),
            prompts: self.prompts.map(|prompts| prompts.finish(notes)).transpose()?,
        })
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
        self.has_fractions_of_ms |= time_us % 1000 != 0;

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
        if !is_own_log && output_tokens == Some(0) {
            self.row_notes.add(line, "failed requests, with 0 output tokens, are left out");
            return Ok(None);
        }
        let input_tokens = input_tokens.filter(|&tokens| !is_own_log || tokens > 0);
        let stated = self.number_format.tokens(cells[Field::BlockTokens])?.filter(|&size| size > 0);
        self.blocks.stated_tokens = self.blocks.stated_tokens.or(stated);
        Ok(Some(Row {
            time_us,
            input_tokens: input_tokens.map(|tokens| tokens.max(1)),
            output_tokens: output_tokens.filter(|&tokens| tokens > 0),
            request_type: self.request_type(line, cells[Field::Request])?,
            blocks: self.blocks.read(cells[Field::Blocks], input_tokens)?,
            prompt: None,
            image_count: self.image_count(cells[Field::Images])?,
        }))
    }

    fn image_count(&self, text: &str) -> Result<Option<u32>, RowError> {
        if text.is_empty() {
            return Ok(None);
        }
        let sizes = self.plan.requests.iter().filter_map(|request| request.images);
        let room = sizes.map(|size| Images::MAX_BYTES / Images { count: 1, ..size }.bytes());
        let max = room.fold(MAX_IMAGES.into(), u64::min) as u32;
        let count = self.number_format.tokens(text).ok().flatten().filter(|&count| count <= max);
        let count = count.ok_or_else(|| RowError::ImageCount { text: text.into(), max })?;
        match self.plan.endpoints.iter().find(|it| !it.api.capabilities().takes_images) {
            Some(endpoint) if count > 0 => Err(RowError::TakesNoImages(endpoint.api)),
            _ => Ok(Some(count)),
        }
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

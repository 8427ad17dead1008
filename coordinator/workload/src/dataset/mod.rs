//! The user's own prompts. Every row is checked once and kept on disk as the turns it becomes.

mod chat;
mod error;
mod row;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::sync::Arc;

use common::RequestTypeId;
use common::plan::{self, Plan, RequestType};
use proto::turn::Input;
use proto::{Job, Message, Turn};

use self::error::RowError;
use self::row::{ColumnNames, RowReader};
use crate::Error;
use crate::error::quoted_list;
use crate::files::{
    Delimited, FileName, Header, JsonRows, RowNotes, Source, TempFile, TempFileWriter, find_column,
};
use crate::turn::turn_of;

pub struct Dataset {
    rows: TempFile,
    /// Where each row starts in `rows`, and where the last one ends.
    bounds: TempFile,
}

/// All that decides how a file is read.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ReadOptions<'a> {
    dataset: &'a plan::Dataset,
    checks_expected: bool,
    adds_to_prompts: bool,
}

impl<'a> ReadOptions<'a> {
    fn of(request: &'a RequestType) -> Option<Self> {
        let plan::Input::Dataset(dataset) = &request.input else { return None };
        Some(Self {
            dataset,
            checks_expected: request.checks.expected,
            adds_to_prompts: request.images.is_some() || request.system.is_some(),
        })
    }
}

impl Dataset {
    /// Each request type's dataset. Types that read a file in the same way share it.
    pub fn of_types(plan: &Plan, notes: &mut Vec<String>) -> Result<Vec<Option<Arc<Self>>>, Error> {
        let mut opened = HashMap::new();
        let datasets = plan.requests.iter().map(|request| {
            let Some(options) = ReadOptions::of(request) else { return Ok(None) };
            let shared = match opened.entry(options) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(Arc::new(Self::open(options, plan, notes)?)),
            };
            Ok(Some(Arc::clone(shared)))
        });
        datasets.collect()
    }

    /// Whether two variants can share their datasets.
    pub fn are_read_alike(one: &Plan, other: &Plan) -> bool {
        one.requests.iter().map(ReadOptions::of).eq(other.requests.iter().map(ReadOptions::of))
    }

    fn open(options: ReadOptions, plan: &Plan, notes: &mut Vec<String>) -> Result<Self, Error> {
        let dataset = options.dataset;
        let source = Source::open(&dataset.path)?;
        let (file_name, names) = (source.file_name, ColumnNames::new(dataset));
        let mut builder = Builder::new(file_name, options).map_err(Error::TempFile)?;
        if source.is_json() {
            let types = RequestTypeId::of(&plan.requests)
                .filter(|&id| ReadOptions::of(&plan.requests[id]) == Some(options));
            let mut reader = RowReader::new(&names, plan, types.collect());
            let mut rows = JsonRows::new(source);
            while let Some((line, row)) = rows.next_row()? {
                let turns = serde_json::from_str(row).map_err(RowError::Json).and_then(|row| {
                    reader.turns(row, &mut |note| builder.row_notes.add(line, note))
                });
                builder.push(line, turns)?;
            }
        } else if source.has_extension(&["csv", "tsv"]) || dataset.prompt_column.is_some() {
            notes.extend(read_delimited(source, &names, &mut builder)?.notes(file_name));
        } else {
            source.each_line(|line, text| {
                builder.push(line, Ok(vec![turn_of(Input::Text(text.into()))]))
            })?;
        }
        notes.extend(builder.row_notes.notes(file_name));
        builder.finish()
    }

    pub fn bytes(&self) -> u64 {
        self.rows.length()
    }

    pub fn row_count(&self) -> u64 {
        self.bounds.length() / 8 - 1
    }

    /// After the last row comes the first again. An output limit of 0 means that the row has none.
    pub fn row(&self, ordinal: u64) -> Result<Vec<Turn>, Error> {
        let place = ordinal % self.row_count();
        let read = || {
            let bounds = self.bounds.numbers(place..place + 2)?;
            Ok(Job::decode(&self.rows.bytes(bounds[0]..bounds[1])?[..])?.turns)
        };
        read().map_err(Error::TempFile)
    }
}

fn read_delimited(
    source: Source,
    names: &ColumnNames,
    builder: &mut Builder,
) -> Result<RowNotes, Error> {
    let file_name = source.file_name;
    let has_prompt = |header: &[String]| find_column(header, &names.prompt).is_some();
    let Some(header) = Header::find(&source, has_prompt) else {
        return Err(file_name.error(names.no_prompt(quoted_list(&Header::guess(&source)))));
    };
    let number_format = header.number_format();
    let [prompt, system, limit, expected] =
        [&names.prompt[..], row::SYSTEM, row::LIMIT, &names.expected]
            .map(|names| find_column(&header.names, names));
    let context = row::context_of(&header.names, prompt);
    let holds_chats = find_column(&header.names, row::CHAT) == prompt;
    let file = Delimited { source, header };
    file.each_row([prompt, context, system, limit, expected], |line, cells| {
        let [prompt, context, system, limit, expected] = cells;
        let turns = match holds_chats && prompt.starts_with('[') {
            true => chat::of_json(system, prompt),
            false => Ok(chat::of_prompts(system, [row::with_context(prompt, context)])),
        };
        let finish = |turns| {
            Ok(row::with_limit_and_answer(
                turns,
                number_format.tokens(limit)?,
                Some(expected.into()),
            ))
        };
        builder.push(line, turns.and_then(finish))
    })
}

struct Builder<'a> {
    file_name: FileName<'a>,
    options: ReadOptions<'a>,
    rows: TempFileWriter,
    bounds: TempFileWriter,
    row_notes: RowNotes,
}

impl<'a> Builder<'a> {
    fn new(file_name: FileName<'a>, options: ReadOptions<'a>) -> io::Result<Self> {
        let (rows, mut bounds) = (TempFileWriter::new()?, TempFileWriter::new()?);
        bounds.append(&0_u64.to_le_bytes())?;
        Ok(Self { file_name, options, rows, bounds, row_notes: RowNotes::default() })
    }

    fn push(&mut self, line: u64, turns: Result<Vec<Turn>, RowError>) -> Result<(), Error> {
        let mut turns = turns.map_err(|cause| self.file_name.error_at(line, cause))?;
        let Some(last) = turns.last() else {
            self.row_notes.add(line, "rows with no prompt are left out");
            return Ok(());
        };
        if self.options.adds_to_prompts && matches!(last.input, Some(Input::Body(_))) {
            self.row_notes
                .add(line, "whole bodies go without the profile's system prompt and images");
        }
        if !self.options.checks_expected {
            turns.iter_mut().for_each(|turn| turn.expected = None);
        } else if last.expected.is_none() {
            let cause =
                "the row has no expected answer to check; fill it in, or set expected_column";
            return Err(self.file_name.error_at(line, cause));
        }
        let bytes = Job { turns, ..Job::default() }.encode_to_vec();
        self.rows.append(&bytes).map_err(Error::TempFile)?;
        self.bounds.append(&self.rows.length().to_le_bytes()).map_err(Error::TempFile)
    }

    fn finish(self) -> Result<Dataset, Error> {
        if self.rows.length() == 0 {
            return Err(self.row_notes.nothing_left(self.file_name));
        }
        let rows = self.rows.finish().map_err(Error::TempFile)?;
        Ok(Dataset { rows, bounds: self.bounds.finish().map_err(Error::TempFile)? })
    }
}

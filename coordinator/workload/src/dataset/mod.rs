//! The user's own prompts. Every row is checked once and kept on disk as the turns it becomes.

mod chat;
mod row;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::sync::Arc;

use common::plan::{self, Plan};
use proto::turn::Input;
use proto::{Job, Message, Turn};

use self::row::{Names, RowReader};
use crate::Error;
use crate::error::quoted_list;
use crate::files::{
    Delimited, Header, JsonRows, Origin, Remarks, Source, Spool, SpoolWriter, find_column,
    json_cause,
};
use crate::schedule::turn_of;

pub struct Dataset {
    rows: Spool,
    /// Where each row starts in `rows`, and where the last one ends.
    bounds: Spool,
}

/// All that decides how a file is read.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Reading<'a> {
    dataset: &'a plan::Dataset,
    checks_expected: bool,
    adds_to_prompts: bool,
}

impl Dataset {
    /// Each request type's dataset. Types that read a file in the same way share it.
    pub fn of_types(plan: &Plan, notes: &mut Vec<String>) -> Result<Vec<Option<Arc<Self>>>, Error> {
        let mut opened = HashMap::new();
        let datasets = plan.requests.iter().map(|request| {
            let plan::Input::Dataset(dataset) = &request.input else { return Ok(None) };
            let reading = Reading {
                dataset,
                checks_expected: request.checks.expected,
                adds_to_prompts: request.images.is_some() || request.system.is_some(),
            };
            let shared = match opened.entry(reading) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(Arc::new(Self::open(reading, plan, notes)?)),
            };
            Ok(Some(Arc::clone(shared)))
        });
        datasets.collect()
    }

    fn open(reading: Reading, plan: &Plan, notes: &mut Vec<String>) -> Result<Self, Error> {
        let dataset = reading.dataset;
        let source = Source::open(&dataset.path)?;
        let (origin, names) = (source.origin, Names::new(dataset));
        let mut builder = Builder::new(origin, reading).map_err(Error::Spool)?;
        if source.is_json() {
            let (mut reader, mut rows) = (RowReader::new(&names, plan), JsonRows::new(source));
            while let Some((line, row)) = rows.next_row()? {
                let turns =
                    serde_json::from_str(row).map_err(|error| json_cause(&error)).and_then(|row| {
                        reader.turns(row, &mut |remark| builder.remarks.add(line, remark))
                    });
                builder.push(line, turns)?;
            }
        } else if source.has_extension(&["csv", "tsv"]) || dataset.prompt_column.is_some() {
            notes.extend(read_table(source, &names, &mut builder)?.notes(origin));
        } else {
            source.each_line(|line, text| {
                builder.push(line, Ok(vec![turn_of(Input::Text(text.into()))]))
            })?;
        }
        notes.extend(builder.remarks.notes(origin));
        builder.finish()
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
        read().map_err(Error::Spool)
    }
}

fn read_table(source: Source, names: &Names, builder: &mut Builder) -> Result<Remarks, Error> {
    let origin = source.origin;
    let has_prompt = |header: &[String]| find_column(header, &names.prompt).is_some();
    let Some(header) = Header::find(&source, has_prompt) else {
        return Err(origin.error(names.no_prompt(&quoted_list(&Header::guess(&source)))));
    };
    let notation = header.notation();
    let [prompt, system, limit, expected] =
        [&names.prompt[..], row::SYSTEM, row::LIMIT, &names.expected]
            .map(|names| find_column(&header.names, names));
    let context = row::context_of(&header.names, prompt);
    let holds_chats = find_column(&header.names, row::CHAT) == prompt;
    let table = Delimited { source, header };
    table.each_row([prompt, context, system, limit, expected], |line, cells| {
        let [prompt, context, system, limit, expected] = cells;
        let turns = match holds_chats && prompt.starts_with('[') {
            true => chat::of_json(system, prompt),
            false => Ok(chat::of_prompts(system, [row::with_context(prompt, context)])),
        };
        let finish =
            |turns| Ok(row::finished(turns, notation.tokens(limit)?, Some(expected.into())));
        builder.push(line, turns.and_then(finish))
    })
}

struct Builder<'a> {
    origin: Origin<'a>,
    reading: Reading<'a>,
    rows: SpoolWriter,
    bounds: SpoolWriter,
    remarks: Remarks,
}

impl<'a> Builder<'a> {
    fn new(origin: Origin<'a>, reading: Reading<'a>) -> io::Result<Self> {
        let (rows, mut bounds) = (SpoolWriter::new()?, SpoolWriter::new()?);
        bounds.append(&0_u64.to_le_bytes())?;
        Ok(Self { origin, reading, rows, bounds, remarks: Remarks::default() })
    }

    fn push(&mut self, line: u64, turns: Result<Vec<Turn>, String>) -> Result<(), Error> {
        let mut turns = turns.map_err(|cause| self.origin.error_at(line, cause))?;
        let Some(last) = turns.last() else {
            self.remarks.add(line, "rows with no prompt are left out");
            return Ok(());
        };
        if self.reading.adds_to_prompts && matches!(last.input, Some(Input::Body(_))) {
            self.remarks
                .add(line, "whole bodies go without the profile's system prompt and images");
        }
        if !self.reading.checks_expected {
            turns.iter_mut().for_each(|turn| turn.expected = None);
        } else if last.expected.is_none() {
            let cause =
                "the row has no expected answer to check; fill it in, or set expected_column";
            return Err(self.origin.error_at(line, cause));
        }
        let bytes = Job { turns, ..Job::default() }.encode_to_vec();
        self.rows.append(&bytes).map_err(Error::Spool)?;
        self.bounds.append(&self.rows.length().to_le_bytes()).map_err(Error::Spool)
    }

    fn finish(self) -> Result<Dataset, Error> {
        if self.rows.length() == 0 {
            return Err(self.remarks.nothing_left(self.origin));
        }
        let rows = self.rows.finish().map_err(Error::Spool)?;
        Ok(Dataset { rows, bounds: self.bounds.finish().map_err(Error::Spool)? })
    }
}

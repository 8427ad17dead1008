//! The prompts of a log that has them, read as a dataset's rows are.

use common::RequestTypeId;
use common::plan::{self, Input, Plan};
use proto::{Job, Message};
use serde_json::Value;

use crate::Error;
use crate::dataset::{Dataset, DatasetWriter, ReadOptions, RowReader};
use crate::files::{FileName, NumberFormat};

/// For a chat template, and text that the server adds.
const SPARE_TOKENS: u64 = 256;
/// What logs put in place of text that they do not keep.
const CUT_MARKS: [&str; 4] = ["redacted", "truncated", "...", "…"];

pub struct PromptReader<'a> {
    file_name: FileName<'a>,
    reader: RowReader<'a>,
    writer: DatasetWriter,
}

/// How the prompts at `path` are read. `None` if every request type has text of its own.
pub fn as_dataset(trace: &plan::Trace, plan: &Plan, path: &str) -> Option<plan::Dataset> {
    takers(plan).next().map(|_| plan::Dataset {
        path: trace.path.clone(),
        prompt_column: Some(path.into()),
        recorded_lengths: true,
        ..plan::Dataset::default()
    })
}

fn takers(plan: &Plan) -> impl Iterator<Item = RequestTypeId> {
    let types = RequestTypeId::of(&plan.requests);
    types.filter(|&id| matches!(plan.requests[id].input, Input::Synthetic(_)))
}

impl<'a> PromptReader<'a> {
    /// `used_paths` are the trace's other columns, and `cells` says that the file is a table.
    pub fn new(
        dataset: &'a plan::Dataset,
        plan: &'a Plan,
        used_paths: Vec<String>,
        cells: Option<NumberFormat>,
    ) -> Result<Self, Error> {
        let mut requests = takers(plan).map(|id| &plan.requests[id]);
        let options = ReadOptions {
            dataset,
            checks_expected: false,
            adds_to_prompts: requests.any(|it| it.system.is_some() || it.images.is_some()),
            min_recorded_tokens: 1,
            is_traced: true,
        };
        let mut reader = RowReader::new(options, plan, takers(plan).collect());
        (reader.rules.used_paths, reader.rules.cells) = (used_paths, cells);
        Ok(Self { file_name: FileName(&dataset.path), reader, writer: DatasetWriter::new()? })
    }

    /// Keeps the row's prompt, and returns its number. `None` if generated text is to stand in.
    pub fn take(
        &mut self,
        line: u64,
        row: Value,
        logged_tokens: Option<u32>,
    ) -> Result<Option<u32>, Error> {
        let jobs = self.reader.jobs(line, row).map_err(|it| self.file_name.error_at(line, it))?;
        let Some(mut job) = jobs.into_iter().next() else { return Ok(None) };
        job.turns.truncate(1);
        if logged_tokens.is_some_and(|logged| u64::from(logged) > max_tokens(&job) + SPARE_TOKENS) {
            let text = String::from_utf8_lossy(&job.encode_to_vec()).to_lowercase();
            if CUT_MARKS.iter().any(|mark| text.contains(mark)) {
                let note = "prompts that the log has cut or redacted are generated, at their logged length";
                self.reader.notes.add(line, note);
                return Ok(None);
            }
            let note = "prompts are far shorter than their logged token count; to send generated text \
                        of that length, set load.columns.prompt to \"none\"";
            self.reader.notes.add(line, note);
        }
        self.writer.push(&job)?;
        Ok(u32::try_from(self.writer.row_count() - 1).ok())
    }

    pub fn finish(self, notes: &mut Vec<String>) -> Result<Dataset, Error> {
        notes.extend(self.reader.notes.notes(self.file_name));
        self.writer.finish()
    }
}

fn max_tokens(job: &Job) -> u64 {
    let mut turn = job.turns[0].clone();
    turn.measure(0);
    let extras = turn.extras.iter().filter_map(|extras| extras.size);
    let sizes = extras.chain(turn.size).map(|size| size.text_pieces + size.spare_tokens);
    sizes.sum()
}

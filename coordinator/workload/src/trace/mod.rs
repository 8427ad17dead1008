//! Replaying a log of real requests.

mod blocks;
mod columns;
mod file;
mod prompts;
mod read;
mod row;
mod store;
mod time;

use common::plan::{self, Plan};
use common::random::Key;
use common::{BASELINE_REQUESTS, Micros, RequestTypeId, Span};
use rand::RngExt;

pub use self::blocks::BLOCK_TOKENS;
use self::read::Contents;
pub use self::row::Row;
use self::store::{Rows, SortedRows};
pub use self::time::TimeParser;
use crate::Error;
use crate::dataset::Dataset;
use crate::files::FileName;

pub struct Trace {
    store: SortedRows,
    earliest_us: i64,
    window: Span,
    /// What each of a row's blocks stands for.
    pub block_tokens: u32,
    pub prompts: Option<Dataset>,
    /// Random rows for the baseline: those of each request type, then those that name none.
    samples: Vec<Vec<Row>>,
}

impl Trace {
    pub fn open(source: &plan::Trace, plan: &Plan, notes: &mut Vec<String>) -> Result<Self, Error> {
        let file_name = FileName(&source.path);
        let Contents { store, earliest_us, block_tokens, prompts } =
            file::read(source, plan, notes)?;
        let (window, samples) = (source.window, Vec::new());
        let mut trace = Self { store, earliest_us, window, block_tokens, prompts, samples };
        trace.samples = trace.draw_samples(plan)?;
        if trace.samples.iter().all(Vec::is_empty) {
            let cause = "no row is in the window, which counts from the trace's first row";
            return Err(file_name.error(cause));
        }
        if plan
            .requests
            .iter()
            .any(|request| request.turns.is_some_and(|turns| turns.largest() > 1))
        {
            notes.push(file_name.note("each row is one request, so turns has no effect"));
        }
        Ok(trace)
    }

    fn draw_samples(&self, plan: &Plan) -> Result<Vec<Vec<Row>>, Error> {
        let unnamed = plan.requests.len();
        let (mut samples, mut seen) = (vec![Vec::new(); unnamed + 1], vec![0; unnamed + 1]);
        let (mut replay, mut generator) = (self.replay(), Key(plan.seed).generator());
        while let Some(row) = replay.next_row()? {
            let kind = row.request_type.map_or(unnamed, RequestTypeId::index);
            seen[kind] += 1;
            if seen[kind] <= BASELINE_REQUESTS {
                samples[kind].push(row);
            } else if let Some(kept) =
                samples[kind].get_mut(generator.random_range(0..seen[kind]) as usize)
            {
                *kept = row;
            }
        }
        Ok(samples)
    }

    pub fn sample(&self, request_type: RequestTypeId, ordinal: u64) -> Option<Row> {
        let rows = self.samples[request_type.index()].iter().chain(self.samples.last()?);
        rows.cycle().nth(ordinal as usize).cloned()
    }

    pub fn replay(&self) -> Replay {
        Replay { rows: self.store.rows(), earliest_us: self.earliest_us, window: self.window }
    }
}

/// The rows in the window, in order, with times counted from its start.
pub struct Replay {
    rows: Rows,
    earliest_us: i64,
    window: Span,
}

impl Replay {
    pub fn next_row(&mut self) -> Result<Option<Row>, Error> {
        while let Some(row) = self.rows.next_row().map_err(Error::TempFile)? {
            let time = Micros(row.time_us.abs_diff(self.earliest_us));
            if time >= self.window.from {
                let time_us = (time - self.window.from).0 as i64;
                return Ok((time < self.window.until).then_some(Row { time_us, ..row }));
            }
        }
        Ok(None)
    }
}

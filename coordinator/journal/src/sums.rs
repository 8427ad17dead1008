//! Which sums a frame's results count toward.

use std::collections::{BTreeMap, BTreeSet};

use common::{Cell, Cells, EndpointId, Results, RunLog, Step, Totals};
use rusqlite::Connection;

use crate::store::{self, RunRow};
use crate::timeline::{self, Seconds};
use crate::{Error, OTHER_BACKENDS, Slice, SliceKey};

/// A header that differs in every reply must not make a slice for each.
const MAX_BACKENDS_PER_ENDPOINT: usize = 100;

pub type Slices = BTreeMap<SliceKey, Totals>;

/// The pending results that the run's stored sums lack. Workers' own slices are not in here.
#[derive(Default)]
pub struct Delta {
    pub cells: Cells,
    pub slices: Slices,
    pub seconds: Seconds,
    /// By endpoint, stored ones included.
    backends: BTreeMap<EndpointId, BTreeSet<String>>,
}

impl Delta {
    pub fn load(db: &Connection, run: &RunRow) -> Result<Self, Error> {
        let mut delta = Self::default();
        for key in store::json_rows::<SliceKey>(db, "SELECT key FROM slices")? {
            if let Slice::Backend(name) = key.slice {
                delta.backends.entry(key.lane.endpoint).or_default().insert(name);
            }
        }
        let sql = "SELECT results FROM pending WHERE id > ? ORDER BY id";
        store::for_each_row(db, sql, [run.summed], |row| {
            delta.add(&run.log, &store::decode_results(store::blob(row, 0)?)?);
            Ok(())
        })?;
        Ok(delta)
    }

    pub fn add(&mut self, log: &RunLog, results: &Results) {
        for (key, totals) in &results.pieces {
            let cell = key.cell;
            self.cells.entry(cell).or_default().merge(totals);
            if step_of(log, cell).is_some_and(Step::is_load) {
                self.seconds
                    .entry((key.second, cell.lane))
                    .or_default()
                    .totals
                    .tally
                    .merge(&totals.tally);
            }
            if is_measured(log, cell) {
                add_to(&mut self.slices, Slice::Turn(key.turn), cell, totals);
                if let Some(tokens) = key.context {
                    add_to(&mut self.slices, Slice::Context(tokens), cell, totals);
                }
                if let Some(name) = &key.backend {
                    let backend = self.backend(cell.lane.endpoint, name);
                    add_to(&mut self.slices, backend, cell, totals);
                }
            }
        }
        for (&key, flow) in &results.flows {
            self.seconds.entry(key).or_default().flow.merge(flow);
        }
    }

    fn backend(&mut self, endpoint: EndpointId, name: &str) -> Slice {
        let known = self.backends.entry(endpoint).or_default();
        if known.len() < MAX_BACKENDS_PER_ENDPOINT {
            known.insert(name.into());
        }
        Slice::Backend(if known.contains(name) { name } else { OTHER_BACKENDS }.into())
    }

    /// Moves it all into the stored sums.
    pub fn fold(&mut self, db: &Connection, latest_second: u64) -> Result<(), Error> {
        store::add_totals(db, "cells", std::mem::take(&mut self.cells))?;
        store::add_totals(db, "slices", std::mem::take(&mut self.slices))?;
        timeline::add(db, std::mem::take(&mut self.seconds), latest_second)?;
        store::execute(
            db,
            "UPDATE run SET summed = coalesce((SELECT max(id) FROM pending), summed)",
            [],
        )?;
        Ok(())
    }
}

/// Adds one worker's pending results, up to `last_id`, to its slices.
pub fn add_pending_of_worker(
    db: &Connection,
    log: &RunLog,
    worker: &str,
    last_id: i64,
    slices: &mut Slices,
) -> Result<(), Error> {
    // The coordinator's own counts belong to no worker.
    if worker.is_empty() {
        return Ok(());
    }
    let sql = "SELECT results FROM pending WHERE worker = ? AND id <= ? ORDER BY id";
    store::for_each_row(db, sql, (worker, last_id), |row| {
        for (key, totals) in store::decode_results(store::blob(row, 0)?)?.pieces {
            if is_measured(log, key.cell) {
                add_to(slices, Slice::Worker(worker.into()), key.cell, &totals);
            }
        }
        Ok(())
    })
}

fn step_of(log: &RunLog, cell: Cell) -> Option<&Step> {
    log.steps.get(cell.step.index()).map(|entry| &entry.step)
}

fn is_measured(log: &RunLog, cell: Cell) -> bool {
    step_of(log, cell).is_some_and(|step| step.is_measured(cell.stage))
}

fn add_to(slices: &mut Slices, slice: Slice, cell: Cell, totals: &Totals) {
    slices.entry(SliceKey { slice, step: cell.step, lane: cell.lane }).or_default().merge(totals);
}

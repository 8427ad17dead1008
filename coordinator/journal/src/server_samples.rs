//! Samples of servers' metrics pages, thinned with age but for those at the edges of a step.

use std::collections::BTreeMap;

use common::{EndpointId, Micros, RunLog, ServerSample, StageId, StepId};
use rusqlite::Connection;

use crate::store::{self, execute, to_json};
use crate::timeline::{Widening, widenings};
use crate::{Commit, Error};

/// A step, its stage, and whether its load and then its last reply had ended.
type Period = Option<(StepId, StageId, bool, bool)>;

fn period(log: &RunLog, at: Micros) -> Period {
    let logged = log.steps.iter().rfind(|logged| logged.clock.start <= at)?;
    let (shape, offset) = (&logged.step.shape, logged.clock.offset(at));
    let is_draining = at >= logged.clock.offered_until() || offset >= shape.duration();
    let has_ended = logged.ended.is_some_and(|ended| at >= ended);
    Some((logged.step.id, shape.stage_at(offset), is_draining, has_ended))
}

/// Holds each page's latest sample, which turns out to be at an edge only when the next one comes.
#[derive(Default)]
pub struct SampleWriter(BTreeMap<(EndpointId, u32), (ServerSample, Period)>);

impl SampleWriter {
    /// Keeps each page's first sample in each of the timeline's intervals. A step's figures are the
    /// difference between the samples at its edges, so those are also kept for good, in rows of
    /// width 0 whose start is in microseconds.
    pub fn add(
        &mut self,
        db: &Connection,
        commit: &Commit,
        latest_second: u64,
    ) -> Result<(), Error> {
        let insert = |width: u64, start: u64, sample: &ServerSample| {
            let values = (width, start, sample.endpoint.0, sample.replica, to_json(sample)?);
            execute(db, "INSERT OR IGNORE INTO server_samples VALUES (?, ?, ?, ?, ?)", values)
        };
        for sample in &commit.server_samples {
            insert(1, sample.at.whole_secs(), sample)?;
            if sample.totals.is_empty() {
                continue;
            }
            let now = period(&commit.log, sample.at);
            let before = self.0.insert((sample.endpoint, sample.replica), (sample.clone(), now));
            if before.as_ref().is_none_or(|(_, then)| *then != now) {
                for edge in before.iter().map(|(before, _)| before).chain([sample]) {
                    insert(0, edge.at.0, edge)?;
                }
            }
        }
        for Widening { from, to, before } in widenings(latest_second) {
            let sql = "INSERT OR IGNORE INTO server_samples
                SELECT ?3, start / ?3 * ?3, endpoint, replica, json FROM server_samples
                WHERE width = ?1 AND start < ?2 ORDER BY start";
            execute(db, sql, [from, before, to])?;
            execute(
                db,
                "DELETE FROM server_samples WHERE width = ? AND start < ?",
                [from, before],
            )?;
        }
        Ok(())
    }
}

pub fn read(db: &Connection) -> Result<Vec<ServerSample>, Error> {
    let mut samples: Vec<ServerSample> = store::json_rows(db, "SELECT json FROM server_samples")?;
    let key = |sample: &ServerSample| (sample.at, sample.endpoint, sample.replica);
    samples.sort_by_key(key);
    samples.dedup_by_key(|sample| key(sample));
    Ok(samples)
}

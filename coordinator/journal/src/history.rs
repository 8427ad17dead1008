//! The lists that a run keeps within bounds: events and the slowest requests.

use common::Event;
use prost::Message;
use rusqlite::{Connection, params};

use crate::store::{self, execute, to_json};
use crate::{Error, WorkerRecord};

pub const FIRST_EVENTS_KEPT: usize = 2_000;
pub const LAST_EVENTS_KEPT: usize = 3_000;
const SLOWEST_PER_ENDPOINT: u32 = 20;

pub fn add_events(db: &Connection, events: &[Event]) -> Result<(), Error> {
    for event in events {
        execute(db, "INSERT INTO events (json) VALUES (?)", [to_json(event)?])?;
        let sql = "DELETE FROM events WHERE id > ? AND id <= last_insert_rowid() - ?";
        execute(db, sql, [FIRST_EVENTS_KEPT, LAST_EVENTS_KEPT])?;
    }
    Ok(())
}

/// Where some were left out, an event in their place says how many.
pub fn events(db: &Connection) -> Result<Vec<Event>, Error> {
    let mut events: Vec<Event> = store::json_rows(db, "SELECT json FROM events ORDER BY id")?;
    let sql = "SELECT coalesce(max(id), 0) - count(*) FROM events";
    let left_out: u64 = db.query_row(sql, [], |row| row.get(0))?;
    if let (1.., Some(&Event { at, .. })) = (left_out, events.get(FIRST_EVENTS_KEPT)) {
        let text = format!("{left_out} earlier events were not kept");
        events.insert(FIRST_EVENTS_KEPT, Event { at, text });
    }
    Ok(events)
}

pub fn add_slowest(db: &Connection, worker: &str, records: &[proto::Record]) -> Result<(), Error> {
    for record in records {
        let (Some(cell), Some(e2e_us)) = (record.cell, record.e2e_us) else { continue };
        let e2e_us = i64::try_from(e2e_us).unwrap_or(i64::MAX);
        let sql = "INSERT INTO slowest SELECT NULL, ?1, ?2, ?3, ?4
            WHERE (SELECT count(*) FROM slowest WHERE endpoint = ?1 AND e2e_us >= ?2) < ?5";
        let encoded = record.encode_to_vec();
        let values = params![cell.endpoint, e2e_us, worker, encoded, SLOWEST_PER_ENDPOINT];
        if execute(db, sql, values)? > 0 {
            let sql = "DELETE FROM slowest WHERE id IN
                (SELECT id FROM slowest WHERE endpoint = ? ORDER BY e2e_us DESC, id LIMIT -1 OFFSET ?)";
            execute(db, sql, [cell.endpoint, SLOWEST_PER_ENDPOINT])?;
        }
    }
    Ok(())
}

pub fn slowest(db: &Connection) -> Result<Vec<WorkerRecord>, Error> {
    db.prepare("SELECT worker, record FROM slowest ORDER BY e2e_us DESC, id")?
        .query_and_then([], |row| {
            Ok(WorkerRecord { worker: row.get(0)?, record: store::decode(store::blob(row, 1)?)? })
        })?
        .collect()
}

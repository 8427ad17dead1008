//! Values to and from rows.

use std::collections::BTreeMap;

use common::{Results, RunLog, Totals};
use prost::Message;
use rusqlite::{Connection, OptionalExtension, Params, Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Error;

pub fn execute(db: &Connection, sql: &str, params: impl Params) -> Result<usize, Error> {
    Ok(db.prepare_cached(sql)?.execute(params)?)
}

pub fn for_each_row(
    db: &Connection,
    sql: &str,
    params: impl Params,
    mut visit: impl FnMut(&Row) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut statement = db.prepare_cached(sql)?;
    let mut rows = statement.query(params)?;
    while let Some(row) = rows.next()? {
        visit(row)?;
    }
    Ok(())
}

pub fn to_json(value: &impl Serialize) -> Result<String, Error> {
    serde_json::to_string(value)
        .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()).into())
}

pub fn from_json<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
    serde_json::from_str(text).map_err(Error::damaged)
}

/// The JSON in the first column of every row.
pub fn json_rows<T: DeserializeOwned>(db: &Connection, sql: &str) -> Result<Vec<T>, Error> {
    db.prepare(sql)?.query_and_then([], |row| from_json(text(row, 0)?))?.collect()
}

pub fn text<'a>(row: &'a Row, column: usize) -> Result<&'a str, Error> {
    row.get_ref(column)?.as_str().map_err(Error::damaged)
}

pub fn blob<'a>(row: &'a Row, column: usize) -> Result<&'a [u8], Error> {
    row.get_ref(column)?.as_blob().map_err(Error::damaged)
}

pub fn decode<M: Message + Default>(bytes: &[u8]) -> Result<M, Error> {
    M::decode(bytes).map_err(Error::damaged)
}

pub fn decode_results(bytes: &[u8]) -> Result<Results, Error> {
    (&decode::<proto::Results>(bytes)?).try_into().map_err(Error::damaged)
}

pub fn decode_totals(bytes: &[u8]) -> Result<Totals, Error> {
    (&decode::<proto::Totals>(bytes)?).try_into().map_err(Error::damaged)
}

pub fn encode_totals(totals: &Totals) -> Vec<u8> {
    proto::Totals::from(totals).encode_to_vec()
}

/// The one row of the `run` table.
pub struct RunRow {
    pub log: RunLog,
    /// The highest `log.now` so far, which decides how wide the timeline's intervals are.
    pub latest_second: u64,
    pub records_kept: u64,
    pub summed: i64,
}

impl RunRow {
    pub fn load(db: &Connection) -> Result<Self, Error> {
        db.query_row_and_then(
            "SELECT log, latest_second, records_kept, summed FROM run",
            [],
            |row| {
                Ok(Self {
                    log: from_json(text(row, 0)?)?,
                    latest_second: row.get(1)?,
                    records_kept: row.get(2)?,
                    summed: row.get(3)?,
                })
            },
        )
    }
}

/// Adds to the rows of `cells` or `slices`.
pub fn add_totals(
    db: &Connection,
    table: &str,
    additions: BTreeMap<impl Serialize, Totals>,
) -> Result<(), Error> {
    let mut select = db.prepare_cached(&format!("SELECT totals FROM {table} WHERE key = ?"))?;
    let mut replace = db.prepare_cached(&format!("REPLACE INTO {table} VALUES (?, ?)"))?;
    for (key, addition) in additions {
        let key = to_json(&key)?;
        let stored: Option<Vec<u8>> = select.query_row([&key], |row| row.get(0)).optional()?;
        let mut totals = decode_totals(&stored.unwrap_or_default())?;
        totals.merge(&addition);
        replace.execute(params![key, encode_totals(&totals)])?;
    }
    Ok(())
}

/// The rows of `cells` or `slices`, with `additions` added.
pub fn totals_with<K: DeserializeOwned + Ord>(
    db: &Connection,
    table: &str,
    additions: BTreeMap<K, Totals>,
) -> Result<BTreeMap<K, Totals>, Error> {
    let mut all = BTreeMap::<K, Totals>::new();
    for_each_row(db, &format!("SELECT key, totals FROM {table}"), [], |row| {
        all.insert(from_json(text(row, 0)?)?, decode_totals(blob(row, 1)?)?);
        Ok(())
    })?;
    for (key, addition) in additions {
        all.entry(key).or_default().merge(&addition);
    }
    Ok(all)
}

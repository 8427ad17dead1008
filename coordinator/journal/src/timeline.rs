//! The timeline, whose intervals widen with age.

use std::collections::BTreeMap;

use common::{EndpointId, Flow, Histogram, Lane, Micros, RegionId, Span, Totals};
use prost::Message;
use rusqlite::{Connection, Row, params};

use crate::{Error, Interval, store};

const MINUTE: u64 = 60;
const HOUR: u64 = 60 * MINUTE;
/// Pairs of an age and the width that intervals have beyond it, in seconds. Each width divides the next.
const WIDTH_BY_AGE: [(u64, u64); 4] =
    [(15 * MINUTE, 10), (2 * HOUR, MINUTE), (8 * HOUR, 10 * MINUTE), (48 * HOUR, HOUR)];
/// Thousands of full histograms would take gigabytes to report on.
const ROUND_AFTER_SECONDS: u64 = 15 * MINUTE;
/// Later than any run, and still a valid time in microseconds.
const LAST_SECOND: u64 = 1 << 40;

/// Whether the timeline of a run this long has rounded histograms.
pub fn rounds_timeline(now: Micros) -> bool {
    now.whole_secs() > ROUND_AFTER_SECONDS
}

#[derive(Default)]
pub struct Sums {
    pub totals: Totals,
    pub flow: Flow,
}

impl Sums {
    fn merge(&mut self, other: &Self) {
        self.totals.merge(&other.totals);
        self.flow.merge(&other.flow);
    }
}

/// By the second at which each interval starts.
pub type Seconds = BTreeMap<(u64, Lane), Sums>;

/// Intervals that are `from` seconds wide, and start before `before`, are due to become `to` wide.
pub struct Widening {
    pub from: u64,
    pub to: u64,
    pub before: u64,
}

/// The narrowest first.
pub fn widenings(latest_second: u64) -> impl Iterator<Item = Widening> {
    WIDTH_BY_AGE.into_iter().scan(1, move |width, (age, to)| {
        let before = latest_second.saturating_sub(age) / to * to;
        Some(Widening { from: std::mem::replace(width, to), to, before })
    })
}

/// The start and width of the interval that holds `second`.
fn interval_of(second: u64, latest_second: u64) -> (u64, u64) {
    let passed = widenings(latest_second).filter(|widening| second < widening.before);
    let width = passed.last().map_or(1, |widening| widening.to);
    (second.min(LAST_SECOND) / width * width, width)
}

fn regroup(into: &mut Seconds, (second, lane): (u64, Lane), sums: Sums, latest_second: u64) {
    let (start, _) = interval_of(second, latest_second);
    let known = into.entry((start, lane)).and_modify(|known| known.merge(&sums)).or_insert(sums);
    if rounds_timeline(Micros::from_secs(latest_second)) {
        known.totals.tally.latencies.values_mut().for_each(Histogram::round);
    }
}

fn regroup_row(into: &mut Seconds, row: &Row, latest_second: u64) -> Result<(), Error> {
    let lane =
        Lane { endpoint: EndpointId(row.get("endpoint")?), region: RegionId(row.get("region")?) };
    regroup(into, (row.get("start")?, lane), sums_of(row)?, latest_second);
    Ok(())
}

fn sums_of(row: &Row) -> Result<Sums, Error> {
    Ok(Sums {
        totals: store::decode_totals(&row.get::<_, Vec<u8>>("totals")?)?,
        flow: (&store::decode::<proto::Flow>(&row.get::<_, Vec<u8>>("flow")?)?).into(),
    })
}

/// Stores new seconds, and widens the intervals that have aged.
pub fn add(db: &Connection, seconds: Seconds, latest_second: u64) -> Result<(), Error> {
    let mut changed = Seconds::new();
    for Widening { from, before, .. } in widenings(latest_second) {
        let sql = "DELETE FROM timeline WHERE width = ? AND start < ? RETURNING *";
        store::for_each_row(db, sql, [from, before], |row| {
            regroup_row(&mut changed, row, latest_second)
        })?;
    }
    for (key, sums) in seconds {
        regroup(&mut changed, key, sums, latest_second);
    }
    for ((start, lane), mut sums) in changed {
        let (_, width) = interval_of(start, latest_second);
        let sql = "SELECT * FROM timeline WHERE (width, start, endpoint, region) = (?, ?, ?, ?)";
        store::for_each_row(db, sql, (width, start, lane.endpoint.0, lane.region.0), |row| {
            sums.merge(&sums_of(row)?);
            Ok(())
        })?;
        let totals = store::encode_totals(&sums.totals);
        let flow = proto::Flow::new(start, lane, &sums.flow).encode_to_vec();
        let values = params![width, start, lane.endpoint.0, lane.region.0, totals, flow];
        store::execute(db, "REPLACE INTO timeline VALUES (?, ?, ?, ?, ?, ?)", values)?;
    }
    Ok(())
}

/// The stored timeline, with `seconds` added.
pub fn read(db: &Connection, seconds: Seconds, latest_second: u64) -> Result<Vec<Interval>, Error> {
    let mut all = Seconds::new();
    store::for_each_row(db, "SELECT * FROM timeline", [], |row| {
        regroup_row(&mut all, row, latest_second)
    })?;
    for (key, sums) in seconds {
        regroup(&mut all, key, sums, latest_second);
    }
    let intervals = all.into_iter().map(|((start, lane), Sums { totals, flow })| {
        let (_, width) = interval_of(start, latest_second);
        let span = Span { from: Micros::from_secs(start), until: Micros::from_secs(start + width) };
        Interval { span, lane, tally: totals.tally, flow }
    });
    Ok(intervals.collect())
}

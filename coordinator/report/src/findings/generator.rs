//! Whether the load generator, not the endpoint, was the limit.

use std::collections::BTreeSet;

use common::{Metric, Micros, Share};

use super::finding::Findings;
use crate::summary::{Summary, Worker};
use crate::text::{self, millis, percent};

const SATURATED_TIME: f64 = 0.1;
const LATE_SEND: Micros = Micros::from_millis(20);
const LATE_LOOP_MS: f64 = 5.0;
const EXHAUSTED_SHARE: f64 = 0.9;
/// The share of its cores, files or ports that a worker can use and still send on time.
const TARGET_UTILIZATION: f64 = 0.6;

/// The workers whose `measure` is at least `limit`, and the highest value.
fn over(
    workers: &[Worker],
    measure: fn(&Worker) -> Option<f64>,
    limit: f64,
) -> Option<(String, f64)> {
    let measured = workers.iter().filter_map(|worker| Some((&worker.name, measure(worker)?)));
    let (names, values): (BTreeSet<_>, Vec<_>) =
        measured.filter(|(_, value)| *value >= limit).unzip();
    let highest = values.into_iter().reduce(f64::max)?;
    Some((text::some_of(&Vec::from_iter(names)), highest))
}

/// The count of ports is of the whole machine, and a port can serve several destinations, so it
/// means something only if connections also failed.
fn lacked_ports(summary: &Summary) -> bool {
    summary.overall.errors.contains_key(&common::ErrorKind::Connect)
}

/// How many workers like these would carry the load at the target utilization, and how many there
/// were.
fn workers_needed(summary: &Summary) -> (u64, u64) {
    let workers = &summary.workers;
    let had = workers.iter().map(|worker| &worker.name).collect::<BTreeSet<_>>().len() as f64;
    let use_of = |worker: &Worker| {
        let cpu = worker.mean_cores_used.map(|used| used / f64::from(worker.cores.max(1)));
        [cpu, worker.open_files_used, worker.local_ports_used.filter(|_| lacked_ports(summary))]
            .into_iter()
            .flatten()
            .fold(0.0, f64::max)
    };
    let mean_use = workers.iter().map(use_of).sum::<f64>() / workers.len() as f64;
    let tally = &summary.overall.tally;
    let wanted =
        common::ratio(tally.sent() + tally.counts[common::Count::SkippedInOutage], tally.sent());
    let needed =
        (had * mean_use * wanted.unwrap_or(1.0) / TARGET_UTILIZATION).ceil().max(had + 1.0);
    (needed as u64, had as u64)
}

impl Findings {
    pub(super) fn generator(&mut self, summary: &Summary) {
        let workers = &summary.workers;
        let shortage = [
            over(workers, |worker| worker.saturated, SATURATED_TIME).map(|(names, share)| {
                format!("{names} had a core over 90% busy for up to {} of the time", percent(share))
            }),
            over(workers, |worker| worker.open_files_used, EXHAUSTED_SHARE).map(
                |(names, share)| format!("{names} used {} of the open-file limit", percent(share)),
            ),
            over(workers, |worker| worker.local_ports_used, EXHAUSTED_SHARE)
                .filter(|_| lacked_ports(summary))
                .map(|(names, share)| {
                    format!("{names} used {} of the local ports", percent(share))
                }),
        ];
        let (share, lags) = (Share::P99, &summary.overall.tally.latencies[Metric::SendLag]);
        // One late send among a few is no pattern.
        let share = if lags.count() >= share.samples_needed() { share } else { Share::P50 };
        let lag = lags
            .percentile(share)
            .filter(|&lag| lag >= LATE_SEND && summary.overall.requests.succeeded > 0);
        let lateness = [
            lag.map(|lag| format!("sends were {lag} late at p{}", share.as_percent())),
            over(workers, |worker| worker.mean_loop_delay_ms, LATE_LOOP_MS)
                .map(|(names, delay)| format!("{names} woke {} late on average", millis(delay))),
        ];
        let signs: Vec<_> =
            shortage.iter().chain(&lateness).flatten().map(String::as_str).collect();
        let signs = signs.join("; ");
        if shortage.iter().any(Option::is_some) {
            let (needed, had) = workers_needed(summary);
            let text = format!(
                "The load generator was the limit: {signs}. The figures may show its delay, not the \
                 endpoint's. This load needs at least {needed} workers of this size; it had {had}."
            );
            self.warn("generator_limited", text);
        } else if !signs.is_empty() {
            let text = format!(
                "The load generator ran late: {signs}. Its own CPU use was low, so other work on its \
                 machine may have held it up."
            );
            self.warn("generator_late", text);
        }
    }
}

//! What ended in the last few seconds, for the live status.

use std::collections::BTreeMap;
use std::ops::Range;

use common::{Count, EndpointId, Metric, Micros, PieceKey, Tally};

pub const RECENT_SECONDS: u64 = 5;
pub const SHOWN_METRICS: [Metric; 3] = [Metric::Ttft, Metric::Itl, Metric::E2e];

/// By second of run time and endpoint.
#[derive(Default)]
pub struct Recent(BTreeMap<(u64, EndpointId), Tally>);

impl Recent {
    pub fn add(&mut self, now: Micros, key: &PieceKey, tally: &Tally) {
        let recent = self.0.entry((key.second, key.cell.lane.endpoint)).or_default();
        for count in [Count::Succeeded, Count::OutputTokens] {
            recent.add(count, tally.counts[count]);
        }
        for metric in SHOWN_METRICS {
            recent.latencies[metric].merge(&tally.latencies[metric]);
        }
        let oldest_kept = now.whole_secs().saturating_sub(RECENT_SECONDS + 2);
        while self.0.first_key_value().is_some_and(|((second, _), _)| *second < oldest_kept) {
            self.0.pop_first();
        }
    }

    pub fn sum(&self, seconds: Range<u64>, endpoint: EndpointId) -> Tally {
        let tallies = self.0.range((seconds.start, EndpointId(0))..(seconds.end, EndpointId(0)));
        tallies.filter(|((_, its), _)| *its == endpoint).map(|(_, tally)| tally).sum()
    }
}

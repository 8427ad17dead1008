//! Splits metrics into messages that any collector takes.

use super::family::{Family, Labels, Points};

/// A quarter of gRPC's usual limit, since some hosted collectors take no more.
const MAX_BATCH_BYTES: usize = 1_000_000;
// Upper bounds on what protobuf adds.
const FAMILY_BYTES: usize = 256;
const POINT_BYTES: usize = 64;
const LABEL_BYTES: usize = 16;
/// A count and a bound.
const BUCKET_BYTES: usize = 16;

/// Each message spends `header_bytes` on other things than its metrics.
pub fn split(families: Vec<Family>, header_bytes: usize) -> Vec<Vec<Family>> {
    let capacity = MAX_BATCH_BYTES.saturating_sub(header_bytes).max(MAX_BATCH_BYTES / 2);
    let mut batches = Batches { full: Vec::new(), open: Vec::new(), bytes: 0, capacity };
    for Family { name, unit, help, points } in families {
        let family = |points| Family { name, unit, help, points };
        match points {
            Points::Counter(all) => batches.add(all, |_| 0, |part| family(Points::Counter(part))),
            Points::Gauge(all) => batches.add(all, |_| 0, |part| family(Points::Gauge(part))),
            Points::Histogram(all) => batches.add(
                all,
                |buckets| buckets.counts.len() * BUCKET_BYTES,
                |part| family(Points::Histogram(part)),
            ),
        }
    }
    batches.full.push(batches.open);
    batches.full
}

struct Batches {
    full: Vec<Vec<Family>>,
    open: Vec<Family>,
    bytes: usize,
    capacity: usize,
}

impl Batches {
    fn add<T>(
        &mut self,
        points: Vec<(Labels, T)>,
        value_bytes: impl Fn(&T) -> usize,
        family: impl Fn(Vec<(Labels, T)>) -> Family,
    ) {
        let mut part = Vec::new();
        self.bytes += FAMILY_BYTES;
        for (labels, value) in points {
            let label_bytes =
                labels.iter().map(|(name, text)| LABEL_BYTES + name.len() + text.len());
            let bytes = POINT_BYTES + label_bytes.sum::<usize>() + value_bytes(&value);
            if self.bytes + bytes > self.capacity {
                self.open.push(family(std::mem::take(&mut part)));
                self.full.push(std::mem::take(&mut self.open));
                self.bytes = FAMILY_BYTES;
            }
            self.bytes += bytes;
            part.push((labels, value));
        }
        self.open.push(family(part));
    }
}

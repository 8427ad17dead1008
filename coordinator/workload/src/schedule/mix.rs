//! Assigns numbered places by weight: in exact proportion, yet in no fixed order.

use common::RequestTypeId;
use common::random::Key;

/// Picks `part` of every `whole` places, evenly spaced. Each round starts at a random phase, so
/// every place is equally likely and dealing in turn over workers favours none of them.
#[derive(Clone, Copy)]
pub struct Split {
    part: u64,
    whole: u64,
}

impl Split {
    pub fn new(part: u64, whole: u64) -> Self {
        let (mut divisor, mut rest) = (whole.max(1), part);
        while rest > 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        Self { part: part / divisor, whole: whole.max(1) / divisor }
    }

    /// Whether `place` is picked, and how many places before it are.
    pub fn pick(self, key: Key, place: u64) -> (bool, u64) {
        let (round, within) = (place / self.whole, place % self.whole);
        let progress = within * self.part + key.with(round).0 % self.whole;
        (progress % self.whole + self.part >= self.whole, round * self.part + progress / self.whole)
    }
}

/// Each request type in turn splits its share off the places that are left.
pub struct Mix {
    splits: Vec<(RequestTypeId, Split)>,
    heaviest: RequestTypeId,
}

impl Mix {
    pub fn new(weights: &[f64]) -> Self {
        // Seven digits of the largest weight, so that weights as people write them stay exact.
        let largest = weights.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        let unit = 10_f64.powf(largest.log10().floor() - 6.0);
        let mut parts: Vec<_> = weights
            .iter()
            .map(|weight| (weight / unit).round() as u64)
            .zip(RequestTypeId::of(weights))
            .collect();
        parts.sort_unstable();
        let mut left = parts.iter().map(|&(part, _)| part).sum();
        let heaviest = parts.pop().map_or(RequestTypeId(0), |(_, request_type)| request_type);
        let splits = parts.into_iter().map(|(part, request_type)| {
            let split = Split::new(part, left);
            left -= part;
            (request_type, split)
        });
        Self { splits: splits.collect(), heaviest }
    }

    /// The type of job `index`, and how many jobs of that type come before it.
    pub fn choose(&self, key: Key, index: u64) -> (RequestTypeId, u64) {
        let mut place = index;
        for &(request_type, split) in &self.splits {
            match split.pick(key.with(request_type.0.into()), place) {
                (true, before) => return (request_type, before),
                (false, before) => place -= before,
            }
        }
        (self.heaviest, place)
    }
}

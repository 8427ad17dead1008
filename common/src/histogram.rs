//! An HDR histogram of microseconds, at three digits, that stores only the buckets in use.
//!
//! A dense one takes 184 KiB, and a run holds thousands.

use rustc_hash::FxHashMap;

use crate::{Micros, Share};

const SIGNIFICANT_DIGITS: u8 = 3;
/// Three digits need 2,048 sub-buckets; each doubling after the first adds half as many.
const SUB_BUCKET_BITS: u32 = 11;
const BUCKETS_PER_DOUBLING: u64 = 1 << (SUB_BUCKET_BITS - 1);
/// About 13 days, which is longer than any timeout.
const MAX_VALUE: u64 = (1 << 40) - 1;
const V2_COOKIE: u64 = 0x1c84_9313;
const V2_HEADER_BYTES: usize = 40;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    buckets: FxHashMap<u16, u64>,
    count: u64,
    exact: Exact,
}

/// What the buckets would only approximate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Exact {
    pub sum: Micros,
    pub min: Micros,
    pub max: Micros,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed histogram: {0}")]
pub struct MalformedHistogram(&'static str);

fn bucket_of(value: u64) -> u16 {
    let shift = (u64::BITS - value.leading_zeros()).saturating_sub(SUB_BUCKET_BITS);
    (u64::from(shift) * BUCKETS_PER_DOUBLING + (value >> shift)) as u16
}

fn middle_of(bucket: u16) -> u64 {
    let shift = (u64::from(bucket) / BUCKETS_PER_DOUBLING).saturating_sub(1);
    ((u64::from(bucket) - shift * BUCKETS_PER_DOUBLING) << shift) + (1 << shift >> 1)
}

impl Histogram {
    pub fn record(&mut self, value: Micros) {
        self.record_many(value, 1);
    }

    pub fn record_many(&mut self, value: Micros, count: u64) {
        if count > 0 {
            let value = value.min(Micros(MAX_VALUE));
            *self.buckets.entry(bucket_of(value.0)).or_default() += count;
            self.include(count, Exact { sum: value.times(count), min: value, max: value });
        }
    }

    pub fn merge(&mut self, other: &Self) {
        if other.count > 0 {
            // Reserve first: copying a large hash map into a small one in order causes many
            // collisions.
            self.buckets.reserve(other.buckets.len().saturating_sub(self.buckets.len()));
            for (&bucket, &count) in &other.buckets {
                *self.buckets.entry(bucket).or_default() += count;
            }
            self.include(other.count, other.exact);
        }
    }

    fn include(&mut self, count: u64, exact: Exact) {
        self.exact.min = if self.count == 0 { exact.min } else { self.exact.min.min(exact.min) };
        self.exact.max = self.exact.max.max(exact.max);
        self.exact.sum += exact.sum;
        self.count += count;
    }

    /// Merges each eight buckets above 1 ms into one, which adds up to 0.4% of error. Rounding
    /// before a merge and after it gives the same result as rounding only after it.
    pub fn round(&mut self) {
        let (lowest, highest) = (bucket_of(self.exact.min.0), bucket_of(self.exact.max.0));
        for (bucket, count) in std::mem::take(&mut self.buckets) {
            let is_fine = u64::from(bucket) < BUCKETS_PER_DOUBLING;
            let pooled = if is_fine { bucket } else { (bucket / 8 * 8 + 4).clamp(lowest, highest) };
            *self.buckets.entry(pooled).or_default() += count;
        }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// `None` when there are no samples.
    pub fn exact(&self) -> Option<Exact> {
        (self.count > 0).then_some(self.exact)
    }

    pub fn mean_ms(&self) -> Option<f64> {
        self.exact().map(|exact| exact.sum.as_millis_f64() / self.count as f64)
    }

    /// Each used bucket's value and count, in no order.
    fn values(&self) -> impl Iterator<Item = (Micros, u64)> {
        let value = |bucket| Micros(middle_of(bucket)).clamp(self.exact.min, self.exact.max);
        self.buckets.iter().map(move |(&bucket, &count)| (value(bucket), count))
    }

    /// Each used bucket's value and count, in rising order.
    pub fn sorted(&self) -> Vec<(Micros, u64)> {
        let mut buckets: Vec<_> = self.values().collect();
        buckets.sort_unstable();
        buckets
    }

    /// Each bucket's middle and count, in no order. Unlike in `sorted`, a sample's value never
    /// changes as others are added.
    pub fn middles(&self) -> impl Iterator<Item = (Micros, u64)> {
        self.buckets.iter().map(|(&bucket, &count)| (Micros(middle_of(bucket)), count))
    }

    pub fn count_above(&self, limit: Micros) -> u64 {
        let above = self.values().filter(|(value, _)| *value > limit).map(|(_, count)| count);
        above.sum::<u64>().max((self.exact.max > limit).into())
    }

    /// Of one sample, in square microseconds; 0 with fewer than two.
    pub fn variance(&self) -> f64 {
        let mean = self.exact.sum.0 as f64 / self.count.max(1) as f64;
        let squares =
            self.values().map(|(value, count)| (value.0 as f64 - mean).powi(2) * count as f64);
        if self.count > 1 { squares.sum::<f64>() / (self.count - 1) as f64 } else { 0.0 }
    }

    /// The values that another sample could hardly go beyond: three times as far from the median
    /// as any has been. `None` with too few to show a spread.
    pub fn reach(&self) -> Option<[Micros; 2]> {
        const MIN_SAMPLES: u64 = 5;
        let median = self.percentile(Share::P50).filter(|_| self.count >= MIN_SAMPLES)?;
        let Exact { min, max, .. } = self.exact;
        Some([min - (median - min).times(2), max + (max - median).times(2)])
    }

    /// Takes the samples that both have out of each, and gives them. What is left keeps the
    /// minimum, maximum and sum of the whole.
    pub fn take_shared(&mut self, other: &mut Self) -> Self {
        let mut shared = Self::default();
        for (&bucket, count) in &mut self.buckets {
            let Some(theirs) = other.buckets.get_mut(&bucket) else { continue };
            let both = (*count).min(*theirs);
            (*count, *theirs) = (*count - both, *theirs - both);
            shared.record_many(Micros(middle_of(bucket)), both);
        }
        for histogram in [self, other] {
            histogram.buckets.retain(|_, count| *count > 0);
            histogram.count -= shared.count;
        }
        shared
    }

    /// The `rank`th smallest sample, counted from 1; `None` past the last.
    pub fn at_rank(&self, rank: u64) -> Option<Micros> {
        self.find_rank(&self.sorted(), rank)
    }

    fn find_rank(&self, sorted: &[(Micros, u64)], rank: u64) -> Option<Micros> {
        let mut seen = 0;
        let (value, _) = sorted.iter().find(|(_, count)| {
            seen += count;
            seen >= rank
        })?;
        Some(if rank == self.count { self.exact.max } else { *value })
    }

    pub fn percentile(&self, share: Share) -> Option<Micros> {
        self.at_rank(share.rank_among(self.count))
    }

    /// Several percentiles for the price of one sort.
    pub fn percentiles<const N: usize>(&self, shares: [Share; N]) -> [Option<Micros>; N] {
        let sorted = self.sorted();
        shares.map(|share| self.find_rank(&sorted, share.rank_among(self.count)))
    }

    pub fn to_dense(&self) -> hdrhistogram::Histogram<u64> {
        let largest = self.largest_bucket_value();
        let mut dense = hdrhistogram::Histogram::new_with_bounds(1, largest, SIGNIFICANT_DIGITS)
            .expect("the bounds and digits are valid");
        for (&bucket, &count) in &self.buckets {
            dense.saturating_record_n(middle_of(bucket), count);
        }
        dense
    }

    /// The standard V2 encoding, written from the sparse buckets: a frame can hold thousands of
    /// histograms, and the `hdrhistogram` writer would scan a dense copy of each.
    pub fn to_v2(&self) -> Vec<u8> {
        let mut buckets: Vec<_> =
            self.buckets.iter().map(|(&bucket, &count)| (u64::from(bucket), count)).collect();
        buckets.sort_unstable();
        let (mut payload, mut next) = (Vec::with_capacity(2 * buckets.len()), 0);
        for (bucket, count) in buckets {
            if bucket > next {
                put_varint(&mut payload, 2 * (bucket - next) - 1);
            }
            put_varint(&mut payload, 2 * count);
            next = bucket + 1;
        }
        let layout = [V2_COOKIE as u32, payload.len() as u32, 0, SIGNIFICANT_DIGITS.into()];
        let range = [1, self.largest_bucket_value(), 1.0_f64.to_bits()];
        [
            layout.map(u32::to_be_bytes).as_flattened(),
            range.map(u64::to_be_bytes).as_flattened(),
            &payload,
        ]
        .concat()
    }

    fn largest_bucket_value(&self) -> u64 {
        middle_of(bucket_of(self.exact.max.0)).max(2)
    }

    /// Reads V2 straight into sparse buckets. The `hdrhistogram` reader allocates whatever the
    /// header claims, up to 4 GiB, and would re-bucket another layout silently.
    pub fn from_v2(bytes: &[u8], exact: Exact) -> Result<Self, MalformedHistogram> {
        let (header, mut payload) =
            bytes.split_at_checked(V2_HEADER_BYTES).ok_or(MalformedHistogram("no header"))?;
        let field = |from: usize, until: usize| {
            header[from..until].iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
        };
        if field(0, 4) != V2_COOKIE || field(4, 8) != payload.len() as u64 {
            return Err(MalformedHistogram("not V2, or cut short"));
        }
        if (field(8, 12), field(12, 16), field(16, 24)) != (0, SIGNIFICANT_DIGITS.into(), 1) {
            return Err(MalformedHistogram("not microseconds at three digits"));
        }
        if exact.min > exact.max || exact.max.0 > MAX_VALUE {
            return Err(MalformedHistogram("its minimum and maximum are out of range"));
        }
        let used = u64::from(bucket_of(exact.min.0))..=u64::from(bucket_of(exact.max.0));
        let mut histogram = Self { exact, ..Self::default() };
        let mut bucket = 0_u64;
        while !payload.is_empty() {
            // Zigzag: an odd number is a run of empty buckets, an even one is twice a count.
            let number = take_varint(&mut payload)?;
            let count = if number % 2 == 0 { number / 2 } else { 0 };
            if count > 0 {
                if !used.contains(&bucket) {
                    return Err(MalformedHistogram(
                        "a sample lies outside its minimum and maximum",
                    ));
                }
                histogram.buckets.insert(bucket as u16, count);
                histogram.count += count;
            }
            bucket = bucket.saturating_add(if number % 2 == 0 { 1 } else { number / 2 + 1 });
        }
        Ok(if histogram.count == 0 { Self::default() } else { histogram })
    }
}

fn put_varint(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

/// Six bytes hold any real count, and keep every sum of them far from overflow.
fn take_varint(bytes: &mut &[u8]) -> Result<u64, MalformedHistogram> {
    let last = bytes.iter().take(6).position(|byte| byte & 0x80 == 0);
    let (digits, rest) =
        bytes.split_at(1 + last.ok_or(MalformedHistogram("a count is cut or too large"))?);
    *bytes = rest;
    Ok(digits.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
}

#[cfg(test)]
mod tests {
    use hdrhistogram::serialization::{Deserializer, Serializer, V2Serializer};
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn of(values: impl IntoIterator<Item = u64>) -> Histogram {
        let mut histogram = Histogram::default();
        values.into_iter().for_each(|value| histogram.record(Micros(value)));
        histogram
    }

    #[test]
    fn any_split_over_workers_and_frames_merges_to_one_process() {
        for seed in 0..40 {
            let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
            let mut samples: Vec<u64> = (0..rng.random_range(1..2000))
                .map(|_| rng.random::<u64>() >> rng.random_range(31..64))
                .collect();
            let mut frames = vec![Histogram::default(); rng.random_range(1..20)];
            let mut one_process = hdrhistogram::Histogram::<u64>::new(3).unwrap();
            for &sample in &samples {
                let frame = rng.random_range(0..frames.len());
                frames[frame].record(Micros(sample));
                one_process.record(sample).unwrap();
            }
            let mut merged = Histogram::default();
            for frame in &frames {
                merged.merge(&Histogram::from_v2(&frame.to_v2(), frame.exact).unwrap());
            }
            assert_eq!(merged, of(samples.iter().copied()), "seed {seed}");
            let standard: hdrhistogram::Histogram<u64> =
                Deserializer::new().deserialize(&mut &merged.to_v2()[..]).unwrap();
            assert_eq!(standard, one_process, "seed {seed}");
            let mut from_library = Vec::new();
            V2Serializer::new().serialize(&one_process, &mut from_library).unwrap();
            assert_eq!(Histogram::from_v2(&from_library, merged.exact).as_ref(), Ok(&merged));

            samples.sort_unstable();
            for share in
                [Share(1), Share::P50, Share(550_000), Share::P95, Share::P999, Share::WHOLE]
            {
                let truth = samples[(share.0 as usize * samples.len()).div_ceil(1_000_000) - 1];
                let error = merged.percentile(share).unwrap().0.abs_diff(truth);
                assert!(error * 1000 <= truth, "seed {seed}: {share} is off by {error} of {truth}");
            }
        }
    }

    #[test]
    fn rounding_saves_buckets_and_keeps_percentiles_within_half_a_percent() {
        let mut rounded = of(1..=100_000);
        rounded.round();
        assert_eq!(rounded.exact(), of(1..=100_000).exact());
        assert!(rounded.buckets.len() < 2000);
        for rank in (1..=100_000).step_by(499) {
            assert!(rounded.at_rank(rank).unwrap().0.abs_diff(rank) * 200 <= rank, "{rank}");
        }
    }

    #[test]
    fn ranks_are_exact_where_floats_are_not() {
        assert_eq!(of(1..=1000).percentile(Share::P999), Some(Micros(999)));
        assert_eq!(of(1..=100).percentile(Share(550_000)), Some(Micros(55)));
        assert_eq!(Histogram::default().percentile(Share::P50), None);
    }

    #[test]
    fn a_slow_worker_does_not_shift_the_pooled_percentile() {
        let mut pooled = of([100_000; 990]);
        pooled.merge(&of([2_000_000; 10]));
        assert!(pooled.percentile(Share::P95).unwrap().0.abs_diff(100_000) <= 100);
        assert_eq!(pooled.exact().unwrap().max, Micros(2_000_000));
        assert_eq!(pooled.mean_ms(), Some(119.0));
    }

    #[test]
    fn other_layouts_and_damaged_bytes_are_refused() {
        let good = of([5, 70_000]);
        let mut two_digits = hdrhistogram::Histogram::<u64>::new(2).unwrap();
        two_digits.record(5).unwrap();
        let mut other_layout = Vec::new();
        V2Serializer::new().serialize(&two_digits, &mut other_layout).unwrap();
        let bytes = good.to_v2();
        for bad in
            [&other_layout[..], &bytes[..bytes.len() - 1], &bytes[..10], &of([5, 90_000]).to_v2()]
        {
            assert!(Histogram::from_v2(bad, good.exact).is_err());
        }
    }

    #[test]
    fn a_header_that_claims_a_huge_range_costs_nothing() {
        let good = of([5]);
        let mut bytes = good.to_v2();
        bytes[24..32].copy_from_slice(&i64::MAX.to_be_bytes());
        assert_eq!(Histogram::from_v2(&bytes, good.exact), Ok(good));
    }
}

//! A serialized histogram is refused, or is safe to use and survives another round trip.
//! The first 24 bytes are its exact sum, least and greatest value.
#![no_main]

use common::{Exact, Histogram, Micros, Share};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((figures, bytes)) = input.split_at_checked(24) else {
        return;
    };
    let [sum, min, max] =
        [0, 1, 2].map(|index| Micros(u64::from_le_bytes(figures.as_chunks().0[index])));
    let exact = Exact { sum, min, max };
    let Ok(histogram) = Histogram::from_v2(bytes, exact) else {
        return;
    };
    let again = Histogram::from_v2(&histogram.to_v2(), exact).expect("it was just written");
    assert_eq!(again.sorted(), histogram.sorted());
    assert_eq!(histogram.percentile(Share::P99).is_some(), histogram.count() > 0);
});

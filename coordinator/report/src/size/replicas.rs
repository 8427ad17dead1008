//! The arithmetic of whole replicas.

use serde::Serialize;

/// A twelfth of a year, as clouds bill it.
pub const HOURS_A_MONTH: f64 = 730.0;

/// How many replicas that each take `capacity` a load needs.
pub fn replicas_for(load: f64, capacity: f64) -> u64 {
    // 100 × 1.1 ÷ 11 must not come out as just over 10.
    ((load / capacity * (1.0 - 1e-12)).ceil() as u64).max(1)
}

/// The loads at which replicas cost less than paying by the token. Their cost rises in steps, so
/// just past a step the tokens may be cheaper again.
#[derive(Debug, PartialEq, Serialize)]
pub struct BreakEven {
    /// Below it, the tokens always cost less.
    pub first: f64,
    /// Above it, the replicas always do.
    pub always: f64,
}

impl BreakEven {
    /// `worth` is the load whose tokens cost as much as one replica, and `capacity` is the load that
    /// a replica is given. `None` if even a full replica costs more.
    pub fn new(worth: f64, capacity: f64) -> Option<Self> {
        // The nth replica comes at (n − 1) × capacity, and n are paid for from n × worth.
        let last_to_lose = || ((capacity / (capacity - worth)).ceil() - 1.0).max(1.0);
        (worth < capacity).then(|| Self { first: worth, always: last_to_lose() * worth })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_load_that_just_fits_needs_no_further_replica() {
        assert_eq!([100.0 * 1.1, 110.01, 0.001].map(|load| replicas_for(load, 11.0)), [10, 11, 1]);
    }

    #[test]
    fn the_break_even_agrees_with_both_bills_at_every_load() {
        for worth in (1..=24).map(|halves| f64::from(halves) / 2.0) {
            let loads = (0..40_000).map(|step| (f64::from(step) + 0.5) / 100.0);
            let (wins, losses): (Vec<_>, Vec<_>) =
                loads.partition(|&load| replicas_for(load, 10.0) as f64 * worth < load);
            match BreakEven::new(worth, 10.0) {
                None => assert!(wins.is_empty(), "{worth}"),
                Some(BreakEven { first, always }) => {
                    assert!((wins[0] - first).abs() < 0.01, "{worth}");
                    assert!((losses[losses.len() - 1] - always).abs() < 0.01, "{worth}");
                }
            }
        }
    }
}

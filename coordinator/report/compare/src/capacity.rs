//! The change in the load that an endpoint holds, from the ranges that two searches found.

use common::Axis;

use crate::estimate::{Change, Estimate};

#[derive(Clone, Debug)]
pub struct Capacity {
    pub endpoint: String,
    pub axis: Axis,
    /// The load that held. It is 0 if the endpoint missed the SLO at every load.
    pub level: f64,
    /// Where the true capacity lies. It has no top if no load was too much.
    pub range: (f64, Option<f64>),
    pub reply_length: Option<Estimate>,
}

impl Capacity {
    /// The change to `other`. An end of its interval is infinite where a range has no top.
    pub fn change_to(&self, other: &Self) -> Option<Change> {
        let [base, new] = [self, other].map(|it| [it.range.0, it.range.1.unwrap_or(f64::INFINITY)]);
        let is_closed = |[low, high]: [f64; 2]| low > 0.0 && high.is_finite();
        let ratios = if is_closed(base) && is_closed(new) {
            // The two searches err independently, so both are rarely at opposite ends.
            let middle = |[low, high]: [f64; 2]| (low * high).sqrt();
            let half_width = |[low, high]: [f64; 2]| (high / low).ln() / 2.0;
            let margin = half_width(base).hypot(half_width(new));
            [-margin, margin].map(|by| middle(new) / middle(base) * by.exp())
        } else {
            [new[0] / base[1], new[1] / base[0]]
        };
        let estimate = other.level / self.level - 1.0;
        let interval = [estimate.min(ratios[0] - 1.0), estimate.max(ratios[1] - 1.0)];
        estimate.is_finite().then_some(Change { estimate, interval: Some(interval) })
    }
}

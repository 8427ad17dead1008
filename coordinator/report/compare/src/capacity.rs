//! The change in the load that an endpoint holds, from the ranges that two searches found.

use common::Axis;

use crate::estimate::{Change, Estimate};

/// The share of a range's half-width that makes a one-sided 95% bound, as measured on modelled
/// servers. It is under 1 because both ends of a range lean outward, in every search alike.
const SHARE_FOR_A_BOUND: f64 = 0.7;

#[derive(Clone, Debug)]
pub struct Capacity {
    pub endpoint: String,
    /// Its place in a grid.
    pub variant: Option<String>,
    pub axis: Axis,
    /// The load that held. It is 0 if the endpoint missed the SLO at every load.
    pub level: f64,
    /// The lightest load above it that did not hold.
    pub next_level: Option<f64>,
    /// The lightest load that missed beyond chance. The true capacity is under it.
    pub upper_bound: Option<f64>,
    pub reply_length: Option<Estimate>,
}

impl Capacity {
    /// The middle of its bracket, and how far off that may be, as logarithms.
    fn middle_and_margin(&self, share: f64) -> Option<(f64, f64)> {
        let half_width_to = |top: f64| (top / self.level).ln() / 2.0;
        let [bracket, range] = [self.next_level?, self.upper_bound?].map(half_width_to);
        (self.level > 0.0).then(|| (self.level.ln() + bracket, bracket.max(range * share)))
    }

    /// The change to `other`. An end of its interval is infinite where a range has no top.
    pub fn change_to(&self, other: &Self) -> Option<Change> {
        self.change_with(other, 1.0)
    }

    /// The narrower interval whose lower end a pass must have within its limit.
    pub fn bounds_of_change_to(&self, other: &Self) -> Option<[f64; 2]> {
        self.change_with(other, SHARE_FOR_A_BOUND)?.interval
    }

    fn change_with(&self, other: &Self, share: f64) -> Option<Change> {
        let top = |it: &Self| it.upper_bound.unwrap_or(f64::INFINITY);
        let ratios = match self.middle_and_margin(share).zip(other.middle_and_margin(share)) {
            Some(((base, base_margin), (new, new_margin))) => {
                let margin = base_margin.hypot(new_margin);
                [-margin, margin].map(|by| (new - base + by).exp())
            }
            None => [other.level / top(self), top(other) / self.level],
        };
        let estimate = other.level / self.level - 1.0;
        let interval = [estimate.min(ratios[0] - 1.0), estimate.max(ratios[1] - 1.0)];
        estimate.is_finite().then_some(Change { estimate, interval: Some(interval) })
    }
}

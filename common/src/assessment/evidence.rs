//! The two ways in which samples decide an objective: by the share of them that are bad, or by
//! their mean. Either way, what is unknown counts against a pass and for the endpoint in a miss.

use super::check::{Check, Doubt, Quantity, Standing};
use crate::Share;
use crate::stats::{Proportion, Z_95};

/// With this many times the samples that it needs and no miss among them, an objective is beyond
/// chance (the rule of three).
pub const AMPLE: u64 = 3;
/// A mean says little about a load of which more than this share is unknown.
const MAX_UNKNOWN_IN_A_MEAN: f64 = 0.05;

/// Requests that could be good or bad.
#[derive(Clone, Copy)]
pub struct Unknown {
    pub count: u64,
    pub doubt: Doubt,
    /// They are among the samples, and counted as good there.
    pub is_sampled: bool,
}

/// For an objective that lets a share of its samples be bad.
pub struct Counted {
    pub allowed: Share,
    pub bad: u64,
    pub samples: u64,
    pub samples_needed: u64,
    pub unknowns: Vec<Unknown>,
    /// Bad samples that a start in lockstep may explain.
    pub lockstep: u64,
    /// How many of the samples tell as much as one independent one.
    pub design_effect: f64,
    /// All samples are on one side of the limit, and too far from it for another to cross.
    pub is_far: bool,
}

impl Counted {
    fn allows(&self, bad: u64, samples: u64) -> bool {
        u128::from(bad) * u128::from(Share::WHOLE.0)
            <= u128::from(samples) * u128::from(self.allowed.0)
    }

    /// As if a `share` of the samples were bad.
    pub fn proportion(&self, share: f64) -> Proportion {
        let trials = self.samples as f64 / self.design_effect;
        Proportion { hits: share * trials, trials }
    }

    fn certainty(&self) -> f64 {
        let is_ample = self.bad > 0 || self.samples >= AMPLE * self.samples_needed;
        if (self.is_far && is_ample) || self.allowed.0 == 0 {
            return f64::INFINITY;
        }
        let share = self.bad as f64 / self.samples.max(1) as f64;
        self.proportion(share).z_from(self.allowed.as_fraction()).abs()
    }

    fn standing(&self, certainty: f64) -> Standing {
        let Self { bad, samples, lockstep, .. } = *self;
        let is_few = samples < self.samples_needed;
        if !self.allows(bad, samples) {
            let lost = self.unknowns.iter().filter(|it| it.doubt == Doubt::LostRequests);
            let excused = lockstep.min(bad).min(samples / 2);
            let excuses = [
                (
                    self.allows(bad, samples + lost.map(|it| it.count).sum::<u64>()),
                    Doubt::LostRequests,
                ),
                (self.allows(bad - excused, samples - excused), Doubt::Lockstep),
                (is_few && certainty < Z_95, Doubt::TooFewSamples),
            ];
            let excuse = excuses.into_iter().find(|(applies, _)| *applies);
            return excuse.map_or(Standing::Missed, |(_, doubt)| Standing::Undecided(doubt));
        }
        let total = |sampled| -> u64 {
            self.unknowns.iter().filter(|it| it.is_sampled == sampled).map(|it| it.count).sum()
        };
        if !self.allows((bad + total(true)).min(samples) + total(false), samples + total(false)) {
            return Standing::Undecided(commonest(&self.unknowns));
        }
        match samples {
            0 => Standing::Undecided(Doubt::NoSamples),
            _ if is_few => Standing::Undecided(Doubt::TooFewSamples),
            _ => Standing::Met,
        }
    }

    pub fn decide(&self, check: Check) -> Check {
        let Self { samples, samples_needed, .. } = *self;
        let certainty = self.certainty();
        let standing = self.standing(certainty);
        let is_few = standing == Standing::Undecided(Doubt::TooFewSamples);
        let detail = is_few.then(|| format!("{samples} of the {samples_needed} that it needs"));
        let is_far = self.is_far && self.bad == 0;
        Check {
            standing,
            samples,
            samples_needed,
            misses: Some(self.bad),
            certainty,
            is_far,
            detail,
            ..check
        }
    }
}

fn commonest(unknowns: &[Unknown]) -> Doubt {
    let most = unknowns.iter().max_by_key(|unknown| (unknown.count, unknown.doubt));
    most.map_or(Doubt::LostRequests, |unknown| unknown.doubt)
}

/// For a floor on a rate, or a ceiling on a cost.
pub struct Averaged {
    pub value: f64,
    pub limit: f64,
    pub is_floor: bool,
    /// The standard error, as a share of the value.
    pub relative_error: Option<f64>,
    pub samples: u64,
    pub unknowns: Vec<Unknown>,
}

impl Averaged {
    /// The share of all requests that these are.
    fn share(&self, wanted: impl Fn(&Unknown) -> bool) -> f64 {
        let count = |wanted: &dyn Fn(&Unknown) -> bool| -> u64 {
            self.unknowns.iter().filter(|it| wanted(it)).map(|it| it.count).sum()
        };
        (count(&wanted) as f64 / (self.samples + count(&|it| !it.is_sampled)).max(1) as f64)
            .min(1.0)
    }

    pub fn decide(&self, check: Check, quantity: fn(f64) -> Quantity) -> Check {
        let Self { value, limit, samples, .. } = *self;
        // Whether it holds if it were `factor` times as good.
        let holds = |factor: f64| {
            if self.is_floor { value * factor >= limit } else { value <= limit * factor }
        };
        let (lost, unknown) =
            (self.share(|it| it.doubt == Doubt::LostRequests), self.share(|_| true));
        let standing = if !holds(1.0 / (1.0 - lost).max(f64::EPSILON)) {
            Standing::Missed
        } else if !holds(1.0 - unknown) || unknown > MAX_UNKNOWN_IN_A_MEAN {
            Standing::Undecided(commonest(&self.unknowns))
        } else {
            Standing::Met
        };
        let error = self.relative_error.map(|share| share * value);
        Check {
            actual: Some(quantity(value)),
            interval: [-Z_95, Z_95]
                .map(|z| error.map(|error| quantity((value + z * error).max(0.0)))),
            standing,
            samples,
            certainty: error
                .map_or(0.0, |error| (value - limit).abs() / error.max(f64::MIN_POSITIVE)),
            is_far: holds(0.5),
            ..check
        }
    }
}

//! Time and shares, as integers.

use std::fmt;
use std::ops::{Add, AddAssign, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A length of time, or an instant counted from a stated origin. Subtraction stops at zero.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Micros(pub u64);

impl Micros {
    pub const ZERO: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);
    pub const SECOND: Self = Self::from_secs(1);
    pub const HOUR: Self = Self::from_secs(3600);

    pub const fn from_millis(millis: u64) -> Self {
        Self(millis * 1_000)
    }

    pub const fn from_secs(secs: u64) -> Self {
        Self(secs * 1_000_000)
    }

    pub fn from_secs_f64(secs: f64) -> Self {
        Self((secs * 1e6).round() as u64)
    }

    pub fn as_secs_f64(self) -> f64 {
        self.0 as f64 / 1e6
    }

    pub fn as_millis_f64(self) -> f64 {
        self.0 as f64 / 1e3
    }

    pub const fn whole_secs(self) -> u64 {
        self.0 / Self::SECOND.0
    }

    pub const fn times(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor))
    }
}

impl Add for Micros {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Micros {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Micros {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl From<Duration> for Micros {
    fn from(duration: Duration) -> Self {
        Self(duration.as_micros().try_into().unwrap_or(u64::MAX))
    }
}

impl From<Micros> for Duration {
    fn from(micros: Micros) -> Self {
        Duration::from_micros(micros.0)
    }
}

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let secs = self.whole_secs();
        match self.0 {
            ..10_000 => write!(f, "{:.2} ms", self.as_millis_f64()),
            10_000..1_000_000 => write!(f, "{:.1} ms", self.as_millis_f64()),
            1_000_000..120_000_000 => write!(f, "{:.2} s", self.as_secs_f64()),
            120_000_000..7_200_000_000 => write!(f, "{}m {:02}s", secs / 60, secs % 60),
            _ => write!(f, "{}h {:02}m", secs / 3600, secs % 3600 / 60),
        }
    }
}

/// The time from `from` up to, but not including, `until`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub from: Micros,
    pub until: Micros,
}

impl Span {
    pub fn length(self) -> Micros {
        self.until - self.from
    }

    pub fn contains(self, instant: Micros) -> bool {
        self.from <= instant && instant < self.until
    }

    /// The same time, as spans in order that do not overlap.
    pub fn union(spans: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut spans: Vec<_> = spans.into_iter().collect();
        spans.sort_unstable_by_key(|span| span.from);
        spans.dedup_by(|next, kept| {
            let joins = next.from <= kept.until;
            if joins {
                kept.until = kept.until.max(next.until);
            }
            joins
        });
        spans
    }

    /// From the first start to the last end.
    pub fn covering(spans: impl IntoIterator<Item = Self>) -> Self {
        let both = |one: Self, other: Self| Self {
            from: one.from.min(other.from),
            until: one.until.max(other.until),
        };
        spans.into_iter().reduce(both).unwrap_or_default()
    }

    pub fn overlap(self, other: Self) -> Self {
        Self { from: self.from.max(other.from), until: self.until.min(other.until) }
    }
}

/// A part of a whole, in millionths, so that ranks and limits need no floats.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Share(pub u32);

impl Share {
    pub const WHOLE: Self = Self(1_000_000);
    pub const P50: Self = Self(500_000);
    pub const P90: Self = Self(900_000);
    pub const P95: Self = Self(950_000);
    pub const P99: Self = Self(990_000);
    pub const P999: Self = Self(999_000);
    /// The percentiles that a report gives.
    pub const REPORTED: [Self; 5] = [Self::P50, Self::P90, Self::P95, Self::P99, Self::P999];

    pub fn as_fraction(self) -> f64 {
        f64::from(self.0) / f64::from(Self::WHOLE.0)
    }

    pub fn as_percent(self) -> f64 {
        f64::from(self.0) / 10_000.0
    }

    /// The nearest rank, ⌈share · count⌉, and at least 1.
    pub fn rank_among(self, count: u64) -> u64 {
        let product = u128::from(self.0) * u128::from(count);
        (product.div_ceil(Self::WHOLE.0.into()) as u64).max(1)
    }

    /// The fewest samples for which this percentile is not simply the largest one.
    pub fn samples_needed(self) -> u64 {
        match Self::WHOLE.0.saturating_sub(self.0) {
            0 => 1,
            tail => Self::WHOLE.0.div_ceil(tail).into(),
        }
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", self.as_percent())
    }
}

//! Money as integers.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};

use serde::{Deserialize, Serialize};

/// Picodollars: every published token price is a whole number of them. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Money(pub u64);

impl Money {
    pub const ZERO: Self = Self(0);
    pub const UNLIMITED: Self = Self(u64::MAX);
    /// Leaves a worker's cumulative grants ample room in 64 bits.
    pub const MAX_CAP: Self = Self(1_000_000 * 1_000_000_000_000);

    pub fn from_usd(usd: f64) -> Self {
        Self((usd * 1e12).round() as u64)
    }

    pub fn as_usd(self) -> f64 {
        self.0 as f64 / 1e12
    }

    pub const fn times(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor))
    }

    /// This amount × `part` ÷ `whole`, rounded down; nothing if `whole` is zero.
    pub fn scaled(self, part: u64, whole: u64) -> Self {
        let exact = (u128::from(self.0) * u128::from(part)).checked_div(whole.into());
        Self(exact.unwrap_or(0).try_into().unwrap_or(u64::MAX))
    }
}

impl Add for Money {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Money {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl AddAssign for Money {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Money {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Money {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

impl fmt::Display for Money {
    /// Cents, or three significant digits of a smaller amount.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = self.0.checked_ilog10().map_or(2, |digits| 14_u32.saturating_sub(digits));
        write!(f, "${:.*}", decimals.clamp(2, 12) as usize, self.as_usd())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_amounts_keep_three_digits() {
        let shown = [0.0, 12.5, 0.5, 0.000_123_4].map(|usd| Money::from_usd(usd).to_string());
        assert_eq!(shown, ["$0.00", "$12.50", "$0.500", "$0.000123"]);
    }
}

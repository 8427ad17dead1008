//! Numbers with a range or a unit.

use std::ops::RangeInclusive;

use common::plan::Distribution;
use common::plan::MAX_TOKENS;
use common::{Micros, Money, Share};

use crate::keys::{Counts, Times};
use crate::node::{Node, Result};

const MAX_TIME: Micros = Micros::from_secs(3660 * 24 * 3600);
const RATES_PER_S: RangeInclusive<f64> = 0.000_01..=1_000_000.0;
/// Where a normal distribution is cut off unless it says otherwise.
const STANDARD_DEVIATIONS: f64 = 3.0;

/// `usd` × 10^`power`, rounded up. It works on the decimal digits, so that 0.15 is exact.
pub fn scale_up(usd: f64, power: i32) -> Option<Money> {
    let scientific = format!("{usd:.14e}");
    let (digits, exponent) = scientific.split_once('e')?;
    let digits: u128 = digits.replace('.', "").parse().ok()?;
    let shift = exponent.parse::<i32>().ok()? - 14 + power;
    let factor = 10_u128.saturating_pow(shift.unsigned_abs());
    let scaled = if shift < 0 { digits.div_ceil(factor) } else { digits.checked_mul(factor)? };
    scaled.try_into().ok().map(Money)
}

impl Node<'_> {
    pub fn number(&self, range: RangeInclusive<f64>) -> Result<f64> {
        let (min, max) = (range.start(), range.end());
        let number = self.value.as_f64().filter(|number| range.contains(number));
        let number = number.map(f64::abs); // Turns -0.0 into 0.0.
        number.ok_or_else(|| self.invalid(format_args!("must be a number from {min} to {max}")))
    }

    pub fn whole(&self, range: RangeInclusive<u64>) -> Result<u64> {
        let (min, max) = (range.start(), range.end());
        let exact = |number: &f64| number.fract() == 0.0 && (0.0..9e15).contains(number);
        let whole = self.value.as_u64().or(self.value.as_f64().filter(exact).map(|n| n as u64));
        whole
            .filter(|whole| range.contains(whole))
            .ok_or_else(|| self.invalid(format_args!("must be a whole number from {min} to {max}")))
    }

    pub fn count(&self, range: RangeInclusive<u32>) -> Result<u32> {
        self.whole((*range.start()).into()..=(*range.end()).into()).map(|whole| whole as u32)
    }

    pub fn tokens(&self) -> Result<u64> {
        self.whole(1..=MAX_TOKENS)
    }

    /// Requests a second, or "600/min".
    pub fn rate_per_s(&self) -> Result<f64> {
        let with_unit = || {
            let (count, unit) = self.str().split_once('/')?;
            let period = humantime::parse_duration(&format!("1{}", unit.trim())).ok()?;
            let has_no_digit = !unit.contains(|c: char| c.is_ascii_digit() || c == 'M');
            has_no_digit.then_some(count.trim().parse::<f64>().ok()? / period.as_secs_f64())
        };
        let Some(rate) = self.value.as_f64().or_else(with_unit) else {
            return Err(self.invalid("must be a rate such as \"100/s\" or \"600/min\""));
        };
        let (min, max) = RATES_PER_S.into_inner();
        self.ensure(
            RATES_PER_S.contains(&rate),
            format_args!("must be from {min} to {max} a second"),
        )?;
        Ok(rate)
    }

    pub fn time_or_zero(&self) -> Result<Micros> {
        let text = self.to_text();
        let text = text.trim();
        if text.parse::<f64>().is_ok_and(|number| number == 0.0) {
            return Ok(Micros::ZERO);
        }
        self.ensure(!text.starts_with('-'), "cannot be negative")?;
        if let Ok(number @ ..1e9) = text.parse::<f64>() {
            let problem = format_args!("needs a unit: write \"{number}s\" or \"{number}ms\"");
            return Err(self.invalid(problem));
        }
        // humantime reads M as months, where the user probably meant minutes.
        let parsed = humantime::parse_duration(text).ok().filter(|_| !text.contains('M'));
        let time = Micros::from(parsed.ok_or_else(|| {
            self.invalid("must be a time such as \"250ms\", \"1.5s\", \"10m\", \"2h\" or \"7d\"")
        })?);
        self.ensure(time <= MAX_TIME, "must be at most 10 years")?;
        Ok(time)
    }

    pub fn time(&self) -> Result<Micros> {
        let time = self.time_or_zero()?;
        self.ensure(time > Micros::ZERO, "must be longer than zero")?;
        Ok(time)
    }

    pub fn time_or_never(&self) -> Result<Option<Micros>> {
        if self.str() == "never" { Ok(None) } else { self.time().map(Some) }
    }

    pub fn share(&self) -> Result<Share> {
        let text = self.to_text();
        let percent = match text.trim().parse::<f64>() {
            Ok(0.0) => Some(0.0),
            Ok(number @ 0.0..=1.0) => {
                let percent = (number * 1e8).round() / 1e6;
                let problem = format_args!("is ambiguous: write \"{percent}%\" or \"{number}%\"");
                return Err(self.invalid(problem));
            }
            _ => text.trim().strip_suffix('%').and_then(|number| number.trim().parse().ok()),
        };
        percent.and_then(share_of_percent).ok_or_else(|| {
            self.invalid("must be a percentage from \"0%\" to \"100%\", with at most 4 decimals")
        })
    }

    pub fn usd(&self) -> Result<Money> {
        self.scaled_usd(12)
    }

    /// The price of one token, from dollars per million.
    pub fn token_price(&self) -> Result<Money> {
        // A price per token, taken for one per million, would let a run spend a million times its cap.
        self.ensure(
            !self.value.as_f64().is_some_and(|usd| usd > 0.0 && usd < 0.0001),
            "looks like a price per token: give US dollars per million tokens",
        )?;
        self.scaled_usd(6)
    }

    fn scaled_usd(&self, power: i32) -> Result<Money> {
        let usd = self.number(0.0..=Money::MAX_CAP.as_usd())?;
        scale_up(usd, power).ok_or_else(|| self.invalid("is too large"))
    }
}

impl Counts<'_> {
    pub fn distribution(&self, max: u64) -> Result<Option<Distribution>> {
        self.distribution_from(1, max)
    }

    pub fn distribution_from(&self, min: u64, max: u64) -> Result<Option<Distribution>> {
        let keys = [&self.min, &self.max, &self.mean, &self.stddev];
        let bound = |node: &Node| node.whole(min..=max);
        self.read(|node| distribution(node, keys, min..=max, bound, |n| n.number(0.0..=max as f64)))
    }
}

impl Times<'_> {
    pub fn distribution(&self) -> Result<Option<Distribution>> {
        let keys = [&self.min, &self.max, &self.mean, &self.stddev];
        let micros = |node: &Node| node.time_or_zero().map(|time| time.0);
        self.read(|node| {
            distribution(node, keys, 0..=MAX_TIME.0, micros, |n| Ok(micros(n)? as f64))
        })
    }
}

/// `read_bound` reads a fixed value, `min` or `max`. `read_moment` reads `mean` or `stddev`.
fn distribution(
    node: &Node,
    [min_key, max_key, mean_key, stddev_key]: [&Node; 4],
    range: RangeInclusive<u64>,
    read_bound: impl Fn(&Node) -> Result<u64>,
    read_moment: impl Fn(&Node) -> Result<f64>,
) -> Result<Distribution> {
    const NEEDED: &str = "`min` and `max`, or `mean` and `stddev`";
    if !node.value.is_object() {
        return read_bound(node).map(Distribution::Fixed);
    }
    if !mean_key.is_set() && !stddev_key.is_set() {
        let min = read_bound(min_key.require(NEEDED)?)?;
        let max = read_bound(max_key.require(NEEDED)?)?;
        max_key.ensure(min <= max, "is below `min`")?;
        return Ok(Distribution::Uniform { min, max });
    }
    let mean = read_moment(mean_key.require(NEEDED)?)?;
    let stddev = read_moment(stddev_key.require(NEEDED)?)?;
    let spread = STANDARD_DEVIATIONS * stddev;
    let within = |value: f64| (value as u64).clamp(*range.start(), *range.end());
    let min = min_key.read(&read_bound)?.unwrap_or(within((mean - spread).floor()));
    let max = max_key.read(&read_bound)?.unwrap_or(within((mean + spread).ceil()));
    let is_between = (min as f64..=max as f64).contains(&mean);
    mean_key.ensure(is_between, "must lie between `min` and `max`")?;
    Ok(Distribution::Normal { mean, stddev, min, max })
}

pub fn share_of_percent(percent: f64) -> Option<Share> {
    let millionths = percent * 10_000.0;
    let is_exact = (millionths - millionths.round()).abs() < 1e-6;
    ((0.0..=100.0).contains(&percent) && is_exact).then(|| Share(millionths.round() as u32))
}

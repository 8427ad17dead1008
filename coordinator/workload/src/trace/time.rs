//! A trace's times: numbers in some unit, or dates in any usual spelling.

use common::Micros;
use jiff::civil::DateTime;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

use crate::error::quoted;
use crate::files::{NumberError, NumberFormat};

const DATES: [&str; 19] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%y",
    "%d/%m/%y",
    "%m/%d/%y",
    "%d-%b-%y",
    "%d.%m.%Y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d-%b-%Y",
    "%d/%b/%Y",
    "%d %b %Y",
    "%b %d, %Y",
    "%a, %d %b %Y",
    "%d %B %Y",
    "%B %d, %Y",
];
const SEPARATORS: [&str; 4] = [" ", ", ", "T", ":"];
const TIMES: [&str; 2] = ["%H:%M:%S%.f", "%I:%M:%S%.f %p"];
const ZONES: [&str; 6] = ["", "Z", " UTC", " GMT", " %z", " %:z"];

#[derive(Debug, thiserror::Error)]
pub enum TimeError {
    #[error("the row has no time")]
    Missing,
    #[error(transparent)]
    Number(#[from] NumberError),
    #[error("{} is not a number like the times above it", quoted(.0))]
    NotNumeric(String),
    #[error("a spreadsheet has rounded the time to {}", quoted(.0))]
    Rounded(String),
    #[error("the time {} has no unit; set load.columns.time_unit, such as \"s\" or \"ms\"", quoted(.0))]
    NoUnit(String),
    #[error("the time {} is too large; check load.columns.time_unit", quoted(.0))]
    TooLarge(String),
    #[error("{} is not a date and time like {pattern:?}; see load.columns.time_format", quoted(.text))]
    WrongPattern { text: String, pattern: String },
    #[error(
        "{} is not a number, nor a date with a time to the second; set load.columns.time_format, \
         such as \"%d/%m/%Y %H:%M\"",
        quoted(.0)
    )]
    Unrecognised(String),
    #[error(
        "{} could have its day or its month first; set load.columns.time_format to {pattern:?} or \
         {other:?}",
        quoted(.text)
    )]
    AmbiguousDate { text: String, pattern: String, other: String },
}

pub struct TimeParser {
    /// The unit of a numeric column, in microseconds.
    unit_us: Option<f64>,
    /// The unit that the header suggests. A value that looks like a Unix time overrides it.
    likely_unit_us: Option<f64>,
    number_format: NumberFormat,
    /// The `strftime` pattern that the user gave, or that the first date was found to have.
    pattern: Option<String>,
    is_pattern_given: bool,
    is_unit_likely: bool,
    /// Whether the first time was a number. The rest must agree.
    is_numeric: Option<bool>,
}

impl TimeParser {
    pub fn new(
        unit_us: Option<f64>,
        likely_unit_us: Option<f64>,
        pattern: Option<String>,
        number_format: NumberFormat,
    ) -> Self {
        Self {
            unit_us,
            likely_unit_us,
            number_format,
            is_pattern_given: pattern.is_some(),
            is_unit_likely: false,
            pattern,
            is_numeric: None,
        }
    }

    /// Whether the times were read in the unit that the header suggests.
    pub fn has_used_likely_unit(&self) -> bool {
        self.is_unit_likely
    }

    /// Microseconds since some origin, the same for every row.
    pub fn read(&mut self, text: &str) -> Result<i64, TimeError> {
        if text.is_empty() {
            return Err(TimeError::Missing);
        }
        let number = match self.is_pattern_given || self.is_numeric == Some(false) {
            true => None,
            false => self.number_format.number(text)?,
        };
        match (*self.is_numeric.get_or_insert(number.is_some()), number) {
            (true, Some(number)) => self.of_number(number, text),
            (true, None) => Err(TimeError::NotNumeric(text.into())),
            (false, _) => self.of_date(text),
        }
    }

    fn of_number(&mut self, number: f64, text: &str) -> Result<i64, TimeError> {
        if text.contains("E+") && text.len() < 14 && number >= 1e9 {
            return Err(TimeError::Rounded(text.into()));
        }
        // Between 2001 and 2096, the size of a Unix time tells its unit.
        let unix_unit = || {
            [1e6, 1e3, 1.0, 1e-3].into_iter().find(|unit| (1e15..4e15).contains(&(number * unit)))
        };
        self.unit_us = self.unit_us.or_else(unix_unit);
        self.is_unit_likely |= self.unit_us.is_none();
        self.unit_us = self.unit_us.or(self.likely_unit_us);
        let unit_us = self.unit_us.ok_or_else(|| TimeError::NoUnit(text.into()))?;
        match (number * unit_us).round() {
            micros if micros.abs() < 1e18 => Ok(micros as i64),
            _ => Err(TimeError::TooLarge(text.into())),
        }
    }

    fn of_date(&mut self, text: &str) -> Result<i64, TimeError> {
        if self.pattern.is_none()
            && let Some(micros) = by_standard(text)
        {
            return Ok(micros);
        }
        if let Some(pattern) = &self.pattern {
            let standard = || by_standard(text).filter(|_| !self.is_pattern_given);
            return by_pattern(pattern, text).or_else(standard).ok_or_else(|| {
                TimeError::WrongPattern { text: text.into(), pattern: pattern.clone() }
            });
        }
        let mut readings = patterns().filter_map(|pattern| {
            // `%Y` would read a two-digit year as the first century, so times before 1970 are
            // refused.
            by_pattern(&pattern, text).filter(|&micros| micros >= 0).map(|micros| (pattern, micros))
        });
        let Some((pattern, micros)) = readings.next() else {
            return Err(TimeError::Unrecognised(text.into()));
        };
        let day_first = |pattern: &str| pattern.starts_with("%d");
        if let Some((other, _)) =
            readings.find(|(other, _)| day_first(other) != day_first(&pattern))
        {
            return Err(TimeError::AmbiguousDate { text: text.into(), pattern, other });
        }
        self.pattern = Some(pattern);
        Ok(micros)
    }
}

fn patterns() -> impl Iterator<Item = String> {
    let then = |endings: &'static [&str]| {
        move |start: String| endings.iter().map(move |ending| format!("{start}{ending}"))
    };
    let dates = DATES.into_iter().map(String::from);
    dates.flat_map(then(&SEPARATORS)).flat_map(then(&TIMES)).flat_map(then(&ZONES))
}

/// ISO 8601 and RFC 3339.
fn by_standard(text: &str) -> Option<i64> {
    let pieces = Pieces::parse(text).ok()?;
    unix_micros(pieces.date().to_datetime(pieces.time()?), pieces.to_numeric_offset())
}

fn by_pattern(pattern: &str, text: &str) -> Option<i64> {
    let parts = BrokenDownTime::parse(pattern, text).ok()?;
    unix_micros(parts.to_datetime().ok()?, parts.offset())
}

/// Only differences matter, so a time with no zone may as well be UTC.
fn unix_micros(time: DateTime, offset: Option<Offset>) -> Option<i64> {
    Some(offset.unwrap_or(Offset::UTC).to_timestamp(time).ok()?.as_microsecond())
}

/// The unit that ends a column's name, as in `due_ms` or `Time (s)`.
pub fn unit_in_name(name: &str) -> Option<f64> {
    let mut words = name.rsplit(|letter: char| !letter.is_alphanumeric());
    match &*words.find(|word| !word.is_empty())?.to_lowercase() {
        "s" | "sec" | "secs" | "seconds" => Some(Micros::SECOND.0 as f64),
        "ms" | "millis" | "milliseconds" => Some(1e3),
        "us" | "µs" | "micros" | "microseconds" => Some(1.0),
        "ns" | "nanos" | "nanoseconds" => Some(1e-3),
        _ => None,
    }
}

//! A trace's times: numbers in some unit, or dates in any usual spelling.

use common::Micros;
use jiff::civil::DateTime;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

use crate::error::quoted;
use crate::files::Notation;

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
const JOINTS: [&str; 4] = [" ", ", ", "T", ":"];
const TIMES: [&str; 2] = ["%H:%M:%S%.f", "%I:%M:%S%.f %p"];
const ZONES: [&str; 6] = ["", "Z", " UTC", " GMT", " %z", " %:z"];

pub struct Clock {
    /// Microseconds in 1 of a numeric column.
    unit_us: Option<f64>,
    /// The unit that the header suggests. A Unix time is believed before it.
    likely_unit_us: Option<f64>,
    notation: Notation,
    /// The `strftime` pattern that the user gave, or that the first date was found to have.
    pattern: Option<String>,
    is_pattern_given: bool,
    /// Whether the first time was a number. The rest must agree.
    is_numeric: Option<bool>,
}

impl Clock {
    pub fn new(
        unit_us: Option<f64>,
        likely_unit_us: Option<f64>,
        pattern: Option<String>,
        notation: Notation,
    ) -> Self {
        Self {
            unit_us,
            likely_unit_us,
            notation,
            is_pattern_given: pattern.is_some(),
            pattern,
            is_numeric: None,
        }
    }

    /// Microseconds since some origin, the same for every row.
    pub fn read(&mut self, text: &str) -> Result<i64, String> {
        if text.is_empty() {
            return Err("the row has no time".into());
        }
        let number = match self.is_pattern_given || self.is_numeric == Some(false) {
            true => None,
            false => self.notation.number(text)?,
        };
        match (*self.is_numeric.get_or_insert(number.is_some()), number) {
            (true, Some(number)) => self.of_number(number, text),
            (true, None) => {
                Err(format!("{} is not a number like the times above it", quoted(text)))
            }
            (false, _) => self.of_date(text),
        }
    }

    fn of_number(&mut self, number: f64, text: &str) -> Result<i64, String> {
        if text.contains("E+") && text.len() < 14 && number >= 1e9 {
            return Err(format!("a spreadsheet has rounded the time to {}", quoted(text)));
        }
        // Between 2001 and 2096, the size of a Unix time tells its unit.
        let unix_unit = || {
            [1e6, 1e3, 1.0, 1e-3].into_iter().find(|unit| (1e15..4e15).contains(&(number * unit)))
        };
        self.unit_us = self.unit_us.or_else(unix_unit).or(self.likely_unit_us);
        let unit_us = self.unit_us.ok_or_else(|| {
            format!(
                "the time {} has no unit; set load.columns.time_unit, such as \"s\" or \"ms\"",
                quoted(text)
            )
        })?;
        match (number * unit_us).round() {
            micros if micros.abs() < 1e18 => Ok(micros as i64),
            _ => {
                Err(format!("the time {} is too large; check load.columns.time_unit", quoted(text)))
            }
        }
    }

    fn of_date(&mut self, text: &str) -> Result<i64, String> {
        if self.pattern.is_none()
            && let Some(micros) = by_standard(text)
        {
            return Ok(micros);
        }
        if let Some(pattern) = &self.pattern {
            let standard = || by_standard(text).filter(|_| !self.is_pattern_given);
            return by_pattern(pattern, text).or_else(standard).ok_or_else(|| {
                format!(
                    "{} is not a date and time like {pattern:?}; see load.columns.time_format",
                    quoted(text)
                )
            });
        }
        let mut readings = patterns().filter_map(|pattern| {
            // `%Y` takes a year of two digits for one in the first century, which is no reading.
            by_pattern(&pattern, text).filter(|&micros| micros >= 0).map(|micros| (pattern, micros))
        });
        let Some((pattern, micros)) = readings.next() else {
            return Err(format!(
                "{} is not a number, nor a date with a time to the second; set load.columns.time_format, such as \
                 \"%d/%m/%Y %H:%M\"",
                quoted(text)
            ));
        };
        let day_first = |pattern: &str| pattern.starts_with("%d");
        if let Some((other, _)) =
            readings.find(|(other, _)| day_first(other) != day_first(&pattern))
        {
            return Err(format!(
                "{} could have its day or its month first; set load.columns.time_format to {pattern:?} or {other:?}",
                quoted(text)
            ));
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
    dates.flat_map(then(&JOINTS)).flat_map(then(&TIMES)).flat_map(then(&ZONES))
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

//! Parses the values of options.

use std::time::Duration;

use crate::prompts::WORDS_PER_BLOCK;

const MAX_TIME: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error("write a time of at most a year with its unit, such as 40ms or 2s")]
    Time,
    #[error("write a share from 0% to 100%, such as 5% or 0.05")]
    Share,
    #[error("write a number from 0.01 to 100, such as 1.3")]
    Ratio,
    #[error("write a multiple of {WORDS_PER_BLOCK}, such as 128")]
    Block,
}

pub fn time(text: &str) -> Result<Duration, ValueError> {
    humantime::parse_duration(text).ok().filter(|time| *time <= MAX_TIME).ok_or(ValueError::Time)
}

pub fn share(text: &str) -> Result<f64, ValueError> {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    let share = number.trim().parse().ok().map(|number: f64| number / whole);
    share.filter(|share| (0.0..=1.0).contains(share)).ok_or(ValueError::Share)
}

pub fn block(text: &str) -> Result<usize, ValueError> {
    let is_whole = |&words: &usize| words > 0 && words.is_multiple_of(WORDS_PER_BLOCK);
    text.parse().ok().filter(is_whole).ok_or(ValueError::Block)
}

pub fn ratio(text: &str) -> Result<f64, ValueError> {
    let ratio = text.parse().ok().filter(|ratio| (0.01..=100.0).contains(ratio));
    ratio.ok_or(ValueError::Ratio)
}

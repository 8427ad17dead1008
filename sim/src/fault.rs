//! The faults, and which request gets which.

use std::str::FromStr;
use std::time::Duration;

use strum::VariantNames;

use crate::parse::{ValueError, share, time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Fault {
    #[strum(serialize = "500")]
    ServerError,
    #[strum(serialize = "503")]
    Overloaded,
    #[strum(serialize = "429")]
    RateLimited,
    #[strum(serialize = "401")]
    Unauthorized,
    Quota,
    Redirect,
    Html,
    Empty,
    ErrorBeforeText,
    ErrorAfterText,
    Cut,
    Reset,
    StallBeforeText,
    StallAfterText,
    DripKeepalives,
    DripTokens,
    EndlessLine,
    IgnoreLimit,
    NoUsage,
    NoText,
    ContentFilter,
}

#[derive(Debug, thiserror::Error)]
pub enum RuleError {
    #[error("no such fault; use one of {}", Fault::VARIANTS.join(", "))]
    UnknownFault,
    #[error("write the period as @10s..30s, @10s.. or @..30s")]
    MalformedPeriod,
    #[error("the period must end after it starts")]
    EmptyPeriod,
    #[error(transparent)]
    Value(#[from] ValueError),
}

impl Fault {
    pub(crate) fn named(name: &str) -> Result<Self, RuleError> {
        name.parse().map_err(|_| RuleError::UnknownFault)
    }
}

pub(crate) fn help() -> String {
    format!(
        "Give a share of requests a fault, repeatable: 500=5%, or cut=50%@10s..30s for a period \
         since the server's start. Kinds: {}",
        Fault::VARIANTS.join(", ")
    )
}

/// A fault for a share of requests, during a period counted from the server's start.
#[derive(Clone, Debug, PartialEq)]
pub struct FaultRule {
    pub fault: Fault,
    pub share: f64,
    pub from: Duration,
    pub until: Option<Duration>,
}

impl FaultRule {
    /// A rule that always holds. `share` is from 0 to 1.
    pub fn new(fault: Fault, share: f64) -> Self {
        Self { fault, share, from: Duration::ZERO, until: None }
    }

    fn weight_at(&self, uptime: Duration) -> i64 {
        let holds = uptime >= self.from && self.until.is_none_or(|until| uptime < until);
        if holds { (self.share * ALL_REQUESTS as f64).round() as i64 } else { 0 }
    }
}

impl FromStr for FaultRule {
    type Err = RuleError;

    fn from_str(text: &str) -> Result<Self, RuleError> {
        let (rule, period) = text.split_once('@').unwrap_or((text, ".."));
        let (name, share_text) = rule.split_once('=').unwrap_or((rule, "100%"));
        let (from, until) = period.split_once("..").ok_or(RuleError::MalformedPeriod)?;
        let bound = |text: &str| (!text.is_empty()).then(|| time(text)).transpose();
        let (from, until) = (bound(from)?.unwrap_or_default(), bound(until)?);
        if until.is_some_and(|until| until <= from) {
            return Err(RuleError::EmptyPeriod);
        }
        Ok(Self { fault: Fault::named(name)?, share: share(share_text)?, from, until })
    }
}

const ALL_REQUESTS: i64 = 1_000_000;

/// Picks faults by smooth weighted round robin, so shares are exact and never overlap.
pub(crate) struct FaultPicker {
    rules: Vec<FaultRule>,
    /// How far behind its share each outcome is: first no fault, then each rule.
    credits: Vec<i64>,
}

impl FaultPicker {
    pub fn new(rules: Vec<FaultRule>) -> Self {
        Self { credits: vec![0; rules.len() + 1], rules }
    }

    pub fn next(&mut self, uptime: Duration) -> Option<Fault> {
        let faulty = self.rules.iter().map(|rule| rule.weight_at(uptime));
        let faulty_total: i64 = faulty.clone().sum();
        let weights = [ALL_REQUESTS - faulty_total].into_iter().chain(faulty);
        let (mut winner, mut max_credit) = (0, i64::MIN);
        for (outcome, weight) in weights.enumerate().filter(|(_, weight)| *weight > 0) {
            self.credits[outcome] += weight;
            if self.credits[outcome] > max_credit {
                (winner, max_credit) = (outcome, self.credits[outcome]);
            }
        }
        self.credits[winner] -= faulty_total.max(ALL_REQUESTS);
        winner.checked_sub(1).map(|rule| self.rules[rule].fault)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn picker(rules: &[&str]) -> FaultPicker {
        FaultPicker::new(rules.iter().map(|rule| rule.parse().unwrap()).collect())
    }

    #[test]
    fn shares_are_exact_and_do_not_overlap() {
        let mut picker = picker(&["500=50%", "cut=0.3"]);
        for _ in 0..100 {
            let ten: Vec<_> = (0..10).map(|_| picker.next(Duration::ZERO)).collect();
            let count = |fault| ten.iter().filter(|picked| **picked == fault).count();
            assert_eq!([Some(Fault::ServerError), Some(Fault::Cut), None].map(count), [5, 3, 2]);
        }
    }

    #[test]
    fn a_rule_holds_only_in_its_period() {
        let mut picker = picker(&["503@2s..4s"]);
        let hit = [1, 2, 3, 4].map(|second| picker.next(Duration::from_secs(second)).is_some());
        assert_eq!(hit, [false, true, true, false]);
    }

    #[test]
    fn a_bad_rule_names_the_fix() {
        for (rule, fix) in [
            ("418=5%", "use one of 500"),
            ("500=50", "such as 5%"),
            ("500@10", "@10s..30s"),
            ("500@10..", "with its unit"),
            ("500@2s..1s", "end after"),
        ] {
            assert!(rule.parse::<FaultRule>().unwrap_err().to_string().contains(fix), "{rule}");
        }
    }
}

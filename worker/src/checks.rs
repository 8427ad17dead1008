//! Checks on an answer's text.

use common::plan::Checks;
use regex::Regex;

pub struct AnswerChecks {
    checks: Checks,
    regex: Option<Regex>,
}

impl AnswerChecks {
    /// `None` if there is nothing to check.
    pub fn new(checks: &Checks) -> Result<Option<Self>, regex::Error> {
        let regex = checks.regex.as_deref().map(Regex::new).transpose()?;
        Ok((*checks != Checks::default()).then(|| Self { checks: checks.clone(), regex }))
    }

    pub fn pass(&self, answer: &str, expected: Option<&str>) -> bool {
        let has_expected =
            |expected: &str| answer.to_lowercase().contains(&expected.trim().to_lowercase());
        self.checks.contains.iter().all(|text| answer.contains(text))
            && self.regex.as_ref().is_none_or(|regex| regex.is_match(answer))
            && (!self.checks.json || serde_json::from_str::<serde::de::IgnoredAny>(answer).is_ok())
            && (!self.checks.expected || expected.is_none_or(has_expected))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_check_must_pass() {
        let checks = Checks {
            contains: vec!["city".into()],
            regex: Some(r"\d".into()),
            json: true,
            expected: true,
        };
        let checks = AnswerChecks::new(&checks).unwrap().unwrap();
        let answers = [
            r#"{"city":"Paris 1"}"#,
            r#"{"town":"Paris 1"}"#,
            r#"{"city":"Paris"}"#,
            "city Paris 1",
            r#"{"city":"Rome 1"}"#,
        ];
        assert_eq!(
            answers.map(|answer| checks.pass(answer, Some("paris "))),
            [true, false, false, false, false]
        );
    }
}

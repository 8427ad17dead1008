//! One finding, and the list that collects them.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Severity {
    /// It changes how the figures are to be read.
    Warning,
    Note,
}

#[derive(Serialize)]
pub struct Finding {
    pub kind: &'static str,
    pub severity: Severity,
    pub text: String,
}

#[derive(Default)]
pub struct Findings(pub Vec<Finding>);

impl Findings {
    pub fn add(&mut self, severity: Severity, kind: &'static str, text: String) {
        self.0.push(Finding { kind, severity, text });
    }

    pub fn warn(&mut self, kind: &'static str, text: String) {
        self.add(Severity::Warning, kind, text);
    }

    pub fn note(&mut self, kind: &'static str, text: String) {
        self.add(Severity::Note, kind, text);
    }
}

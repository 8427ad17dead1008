//! What a reader should know, in plain words, with the most pressing first.

mod endpoint;
mod generator;
mod requests;

use serde::Serialize;

use crate::run::Run;
use crate::summary::Summary;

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
struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, severity: Severity, kind: &'static str, text: String) {
        self.0.push(Finding { kind, severity, text });
    }

    fn warn(&mut self, kind: &'static str, text: String) {
        self.add(Severity::Warning, kind, text);
    }

    fn note(&mut self, kind: &'static str, text: String) {
        self.add(Severity::Note, kind, text);
    }
}

pub fn find(run: &Run, summary: &Summary) -> Vec<Finding> {
    let mut findings = Findings::default();
    findings.outcomes(run, summary);
    findings.losses(run, summary);
    findings.generator(summary);
    findings.knees(run, summary);
    findings.causes(run, summary);
    findings.drift(summary);
    findings.replies(run, summary);
    findings.spend(run, summary);
    findings.method(run, summary);
    findings.0.sort_by_key(|finding| finding.severity);
    findings.0
}

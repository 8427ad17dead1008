//! What a reader should know, in plain words, with the most pressing first.

mod cache;
mod endpoint;
mod finding;
mod gateway;
mod generator;
mod grid;
mod recorded;
mod requests;
mod server;

use self::finding::Findings;
pub use self::finding::{Finding, Severity};

use crate::run::Run;
use crate::summary::Summary;

pub fn find(run: &Run, summary: &Summary) -> Vec<Finding> {
    let mut findings = Findings::default();
    findings.outcomes(run, summary);
    findings.recorded(run);
    findings.losses(run, summary);
    findings.generator(summary);
    findings.skipped_cells(run, summary);
    findings.knees(run, summary);
    findings.causes(run, summary);
    findings.queues(run, summary);
    findings.cache(run, summary);
    findings.drift(summary);
    findings.replies(run, summary);
    findings.gateway(run, summary);
    findings.servers(run, summary);
    findings.spend(run, summary);
    findings.method(run, summary);
    findings.0.sort_by_key(|finding| finding.severity);
    findings.0
}

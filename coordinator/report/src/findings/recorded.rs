//! Findings about recorded sessions that were not played whole.

use super::finding::Findings;
use crate::run::Run;
use crate::text::about;

impl Findings {
    pub(super) fn recorded(&mut self, run: &Run) {
        let mut said = Vec::new();
        for plan in run.plan().variants() {
            let text = plan.load.sessions.as_ref().and_then(|it| it.describe_too_long());
            if let Some(text) = text.filter(|text| !said.contains(text)) {
                let sentence = format!("In this run, {text}.");
                self.warn("sessions_too_long", about(&plan.variant.to_string(), &sentence));
                said.push(text);
            }
        }
    }
}

//! Findings about recorded sessions that were not played whole.

use common::{Count, Micros};

use super::finding::Findings;
use crate::run::Run;
use crate::text::{about, counted};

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
        let (load, cut) = (&run.plan().load, run.total(Count::SessionsCut));
        let has_no_length = (load.shape.duration(), load.shape.requests) == (Micros::NEVER, None);
        if load.sessions.is_some() && has_no_length && cut > 0 {
            let text = format!(
                "Not every call was played: {} ended early, and the rest of a session is not sent \
                 after a stop or a lost worker.",
                counted(cut, "session")
            );
            self.warn("sessions_unfinished", text);
        }
    }
}

//! Findings about the cells that a study left out.

use common::SkipCause;

use super::finding::Findings;
use crate::run::{Run, Scope};
use crate::summary::Summary;
use crate::text::{about, counted};

impl Findings {
    pub(super) fn skipped_cells(&mut self, run: &Run, summary: &Summary) {
        let Some(study) = &summary.study else { return };
        let is_overload = |cause| matches!(cause, SkipCause::Overload(_));
        let (heavy, hopeless): (Vec<_>, Vec<_>) =
            study.skipped.iter().partition(|cell| is_overload(cell.cause));
        // With an SLO, the verdict says so.
        if let Some(first) = hopeless.first().filter(|_| !run.has_objectives()) {
            let lines = hopeless.chunk_by(|one, next| one.line == next.line).count();
            let (variants, name) =
                (counted(lines as u64, "variant"), &study.lines[first.line.index()].name);
            let text = format!(
                "{variants} got no load{} {name}: {}.",
                if lines > 1 { ", such as" } else { "," },
                first.reason.trim_end_matches('.')
            );
            self.warn("skipped_variants", text);
        }
        if let Some(first) = heavy.first() {
            let scope = Scope {
                endpoint: Some(first.endpoint_id),
                variant: Some(first.line),
                ..Scope::default()
            };
            let cells = counted(heavy.len() as u64, if study.is_grid() { "cell" } else { "step" });
            let text = format!(
                "{cells} {} skipped as too heavy; --skip never runs every one. The first: {}.",
                if heavy.len() > 1 { "were" } else { "was" },
                about(&run.label(scope), &first.reason)
            );
            self.note("skipped_cells", text);
        }
    }
}

//! One run with all its figures worked out, ready for any output.

use common::plan::Plan;

use crate::figures::{Group, GroupBuilder};
use crate::findings;
use crate::records::{RecordScan, Records};
use crate::run::{Run, Scope};
use crate::slo::Verdict;
use crate::summary::Summary;

pub struct Report {
    pub(crate) run: Run,
    pub(crate) records: Records,
    pub(crate) summary: Summary,
}

impl Report {
    pub(crate) fn new(run: Run, scan: RecordScan) -> Self {
        let records = scan.finish(&run);
        let mut summary = Summary::new(&run, &records);
        summary.findings = findings::find(&run, &summary);
        Self { run, records, summary }
    }

    pub fn plan(&self) -> &Plan {
        self.run.plan()
    }

    pub fn view(&self) -> common::RunView<'_> {
        self.run.view()
    }

    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// Gives a function from any set of requests to its figures, for those that the summary lacks.
    pub fn groups(&self) -> impl Fn(Scope) -> Group {
        let builder = GroupBuilder::new(&self.run, &self.records);
        move |scope| builder.group(scope)
    }

    /// `None` until the run has ended.
    pub fn stop_reason(&self) -> Option<common::StopReason> {
        self.run.stop_reason()
    }

    pub fn verdict(&self) -> Verdict {
        self.summary.verdict
    }
}

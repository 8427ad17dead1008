//! One run with all its figures worked out, ready for any output.

use common::plan::Plan;

use crate::findings;
use crate::records::{RecordScan, Records};
use crate::run::Run;
use crate::summary::Summary;
use crate::verdict::Verdict;

pub struct Report {
    pub(crate) run: Run,
    pub(crate) records: Records,
    pub(crate) summary: Summary,
}

impl Report {
    pub(crate) fn new(run: Run, scan: RecordScan) -> Self {
        let records = scan.finish();
        let mut summary = Summary::new(&run, &records);
        summary.findings = findings::find(&run, &summary);
        Self { run, records, summary }
    }

    pub fn plan(&self) -> &Plan {
        self.run.plan()
    }

    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// `None` until the run has ended.
    pub fn stop_reason(&self) -> Option<common::StopReason> {
        self.run.stop_reason()
    }

    pub fn verdict(&self) -> Verdict {
        self.summary.verdict
    }
}

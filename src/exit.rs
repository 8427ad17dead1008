//! The exit statuses.

use report::Verdict;

pub const HELP: &str = "Exit status:
  0  the run finished and no SLO was missed
  1  an SLO was missed, in the run or its baseline; or `compare` found a regression
  2  bad flags or profile, or they differ from those of the run to resume; nothing was sent
  3  no verdict is possible: nothing succeeded, the run ended early or is inconclusive, or the
     run to resume was already over";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Missed = 1,
    BadInput = 2,
    NoVerdict = 3,
}

impl From<Verdict> for Exit {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Pass | Verdict::NoSlo => Self::Done,
            Verdict::Fail => Self::Missed,
            Verdict::Inconclusive => Self::NoVerdict,
        }
    }
}

//! `junit.xml`: the verdict and each objective as test cases.

use common::assessment::Outcome;
use maud::{PreEscaped, html};

use crate::text::{about, plain};
use crate::{Report, Verdict};

pub fn junit(report: &Report) -> String {
    let summary = &report.summary;
    let overall = match summary.verdict {
        Verdict::Pass | Verdict::NoSlo => Outcome::Met,
        Verdict::Fail => Outcome::Missed,
        Verdict::Inconclusive => Outcome::Undecided,
    };
    let mut cases = vec![("verdict".to_owned(), overall, summary.reason.clone())];
    cases.extend((summary.slo.iter()).map(|judged| {
        (about(&judged.label, &judged.objective.to_string()), judged.result, judged.describe())
    }));
    let count = |wanted| cases.iter().filter(|(_, outcome, _)| *outcome == wanted).count();
    html! {
        (PreEscaped("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"))
        testsuites {
            testsuite name="tokenstorm" tests=(cases.len()) failures=(count(Outcome::Missed))
                errors=(count(Outcome::Undecided)) time=(summary.elapsed_s) {
                @for (name, outcome, message) in &cases {
                    "\n"
                    testcase classname="tokenstorm" name=(plain(name)) {
                        @match outcome {
                            Outcome::Met => system-out { (plain(message)) },
                            Outcome::Missed => failure message=(plain(message)) {},
                            Outcome::Undecided => error message=(plain(message)) {},
                        }
                    }
                }
                "\n"
            }
        }
        "\n"
    }
    .into_string()
}

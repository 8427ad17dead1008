//! What a finished command printed, and left in its run directory.

use std::ops::Deref;

use serde_json::Value;

use super::endpoints::Sim;
use super::process::{Home, Process};
use crate::summary::{Summary, assert_within};

/// Runs a profile on local workers, to its end.
#[track_caller]
pub fn run(profile: &str, flags: &str) -> Report {
    Home::new().run(profile, flags).report()
}

pub struct Report {
    pub process: Process,
    pub home: Home,
    summary: Summary,
}

impl Deref for Report {
    type Target = Summary;

    fn deref(&self) -> &Summary {
        &self.summary
    }
}

impl Process {
    #[track_caller]
    pub fn report(self) -> Report {
        self.report_in("out")
    }

    /// Waits for the process, and checks what must hold of any report.
    #[track_caller]
    pub fn report_in(mut self, dir: &str) -> Report {
        let status = self.status();
        let summary = Summary::read(&self.home.path(dir));
        let due_status = match summary.at("verdict").as_str().unwrap() {
            "pass" | "no_slo" => 0,
            "fail" => 1,
            _ => 3,
        };
        assert_eq!(status, Some(due_status), "the exit status for {}", summary.at("verdict"));
        for line in self.stdout().lines() {
            assert!(line.chars().count() <= 100 && !line.contains("NaN"), "a bad line: {line}");
        }
        Report { home: self.home.clone(), process: self, summary }
    }
}

impl Report {
    /// `expected` maps dotted paths of summary.json to their values.
    #[track_caller]
    pub fn has(&self, expected: Value) -> &Self {
        self.assert_has(&expected);
        self
    }

    #[track_caller]
    pub fn finds(&self, kind: &str) -> &Self {
        self.assert_finds(kind);
        self
    }

    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        self.process.says(text);
        self
    }

    #[track_caller]
    pub fn file(&self, name: &str) -> String {
        self.home.read(&format!("out/{name}"))
    }

    /// The kind of each measured failure, from the records. The summary's count is not fixed: it
    /// calls a failure unknown if its worker stalled meanwhile.
    pub fn failures(&self) -> Vec<&str> {
        self.records_of("measured").iter().filter_map(|record| record["error"].as_str()).collect()
    }

    /// Each timed reply of the group has a first token and this many gaps. A worker that stalls
    /// leaves its replies untimed, so their number is not fixed.
    #[track_caller]
    pub fn has_gaps_in_each_reply(&self, group: &str, gaps: u64) -> &Self {
        let count = |metric| self.count(&format!("{group}.{metric}_ms.count"));
        assert_eq!([count("ttft"), count("itl")], [count("e2e"), count("e2e") * gaps]);
        self
    }

    /// The server saw exactly these requests and tokens, and no prompt twice.
    #[track_caller]
    pub fn agrees_with(&self, sim: &Sim) -> &Self {
        let truth = sim.truth();
        let total = |key| self.records.iter().filter_map(|it| it[key].as_u64()).sum::<u64>();
        assert_eq!(
            [self.sent(), total("input_tokens"), total("output_tokens"), 0],
            [truth.started, truth.prompt_tokens, truth.completion_tokens, truth.duplicate_prompts],
            "requests, input tokens, output tokens and repeated prompts, against the server's"
        );
        let measured = self.records_of("measured");
        let succeeded = measured.iter().filter(|record| record["outcome"] == "succeeded");
        let output: u64 = succeeded.filter_map(|record| record["output_tokens"].as_u64()).sum();
        assert_eq!(self.count("overall.tokens.output"), output);
        self
    }

    /// The server saw each reported request once, and at most the unknown ones besides.
    #[track_caller]
    pub fn brackets(&self, sim: &Sim) -> &Self {
        let truth = sim.truth();
        assert_within(truth.started, self.sent()..=self.sent() + self.requests("unknown"));
        assert_eq!(truth.duplicate_prompts, 0);
        self
    }

    /// The server's bill is between the reported spend and the most that may have been spent.
    #[track_caller]
    pub fn brackets_the_bill_of(&self, sim: &Sim) -> &Self {
        assert_within(sim.bill(), self.number("spend_usd")..=self.number("spend_at_most_usd"));
        self
    }
}

//! What a finished command left in its run directory.

use std::collections::BTreeMap;
use std::ops::Deref;

use super::{Process, Sim, Value};

const OUTCOMES: [&str; 5] = ["succeeded", "failed", "cancelled", "skipped", "unknown"];
const BREAKDOWNS: [&str; 4] = ["by_request", "by_endpoint", "by_region", "by_stage"];

pub struct Report {
    process: Process,
    dir: String,
    summary: Value,
}

impl Deref for Report {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Report {
    /// Waits for the process, and checks what must hold of any report.
    #[track_caller]
    pub fn read(mut process: Process, dir: &str) -> Self {
        let status = process.status();
        let summary = serde_json::from_str(&process.home.read(&format!("{dir}/summary.json")));
        let report = Self { process, dir: dir.into(), summary: summary.unwrap() };
        if report.has_finding("generator_late") && report.requests("skipped") > 0 {
            super::HELD_UP.set(true);
        }
        let due_status = match report.at("verdict").as_str().unwrap() {
            "pass" | "no_slo" => 0,
            "fail" => 1,
            _ => 3,
        };
        assert_eq!(status, Some(due_status), "the exit status for {}", report.at("verdict"));
        let scheduled = report.requests("scheduled");
        assert_eq!(OUTCOMES.map(|outcome| report.requests(outcome)).iter().sum::<u64>(), scheduled);
        for breakdown in BREAKDOWNS {
            let parts = report.each(breakdown, "requests.scheduled");
            let adds_up = parts.is_empty() || parts.values().sum::<u64>() == scheduled;
            assert!(adds_up, "the requests {breakdown} are {parts:?}, of {scheduled}");
        }
        for line in report.stdout().lines() {
            assert!(line.chars().count() <= 100 && !line.contains("NaN"), "a bad line: {line}");
        }
        report
    }

    /// The value at a dotted path of summary.json.
    #[track_caller]
    pub fn at(&self, path: &str) -> &Value {
        let value = self.summary.pointer(&format!("/{}", path.replace('.', "/")));
        value.unwrap_or_else(|| panic!("the summary has no {path}"))
    }

    #[track_caller]
    pub fn number(&self, path: &str) -> f64 {
        self.at(path).as_f64().unwrap_or_else(|| panic!("{path} is {}", self.at(path)))
    }

    #[track_caller]
    pub fn count(&self, path: &str) -> u64 {
        self.number(path) as u64
    }

    #[track_caller]
    pub fn requests(&self, outcome: &str) -> u64 {
        self.count(&format!("overall.requests.{outcome}"))
    }

    /// One count for each group of a breakdown.
    pub fn each(&self, breakdown: &str, path: &str) -> BTreeMap<String, u64> {
        let names = self.at(breakdown).as_object().unwrap().keys();
        names
            .map(|name| (name.clone(), self.count(&format!("{breakdown}.{name}.{path}"))))
            .collect()
    }

    /// `expected` maps dotted paths to their values.
    #[track_caller]
    pub fn has(&self, expected: Value) -> &Self {
        for (path, expected) in expected.as_object().unwrap() {
            let actual = self.at(path);
            let numbers = actual.as_f64().zip(expected.as_f64());
            let same = numbers.map_or(actual == expected, |(a, b)| (a - b).abs() < 1e-9);
            assert!(same, "{path} is {actual}, not {expected}");
        }
        self
    }

    pub fn has_finding(&self, kind: &str) -> bool {
        self.at("findings").as_array().unwrap().iter().any(|finding| finding["kind"] == kind)
    }

    #[track_caller]
    pub fn finds(&self, kind: &str) -> &Self {
        assert!(self.has_finding(kind), "no finding of {kind}");
        self
    }

    pub fn file(&self, name: &str) -> String {
        self.home.read(&format!("{}/{name}", self.dir))
    }

    pub fn records(&self) -> Vec<Value> {
        self.file("requests.jsonl")
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    pub fn measured(&self) -> Vec<Value> {
        self.records().into_iter().filter(|record| record["phase"] == "measured").collect()
    }

    /// The requests of every phase that are known to have gone out.
    pub fn sent(&self) -> u64 {
        let measured = ["succeeded", "failed", "cancelled"].map(|outcome| self.requests(outcome));
        measured.iter().sum::<u64>() + self.count("unmeasured_requests")
    }

    /// The server saw exactly these requests and tokens, and no prompt twice.
    #[track_caller]
    pub fn agrees_with(&self, sim: &Sim) -> &Self {
        let (truth, records) = (sim.truth(), self.records());
        let total = |key| records.iter().filter_map(|record| record[key].as_u64()).sum::<u64>();
        assert_eq!(
            [self.sent(), total("input_tokens"), total("output_tokens"), 0],
            [truth.started, truth.prompt_tokens, truth.completion_tokens, truth.duplicate_prompts],
            "requests, input tokens, output tokens and repeated prompts, against the server's"
        );
        let measured = self.measured();
        let succeeded = measured.iter().filter(|record| record["outcome"] == "succeeded");
        let output: u64 = succeeded.filter_map(|record| record["output_tokens"].as_u64()).sum();
        assert_eq!(self.count("overall.tokens.output"), output);
        self
    }

    /// The server saw each reported request once, and at most the unknown ones besides.
    #[track_caller]
    pub fn brackets(&self, sim: &Sim) -> &Self {
        let truth = sim.truth();
        super::assert_within(truth.started, self.sent()..=self.sent() + self.requests("unknown"));
        assert_eq!(truth.duplicate_prompts, 0);
        self
    }
}

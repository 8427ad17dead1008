//! A run's summary.json and requests.jsonl, for the tests on real and on simulated time.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::RangeBounds;
use std::path::Path;

use serde_json::Value;

const OUTCOMES: [&str; 5] = ["succeeded", "failed", "cancelled", "skipped", "unknown"];
const BREAKDOWNS: [&str; 4] = ["by_request", "by_endpoint", "by_region", "by_stage"];

#[track_caller]
pub fn assert_within<T: PartialOrd + Debug>(value: T, range: impl RangeBounds<T> + Debug) {
    assert!(range.contains(&value), "{value:?} is not in {range:?}");
}

pub struct Summary {
    json: Value,
    pub records: Vec<Value>,
}

impl Summary {
    /// Also checks that its counts add up, as those of any run must.
    #[track_caller]
    pub fn read(dir: &Path) -> Self {
        let read = |name| {
            let text = std::fs::read_to_string(dir.join(name));
            text.unwrap_or_else(|error| panic!("cannot read {name}: {error}"))
        };
        let parse = |text: &str| serde_json::from_str(text).unwrap();
        let summary = Self {
            json: parse(&read("summary.json")),
            records: read("requests.jsonl").lines().map(parse).collect(),
        };
        let scheduled = summary.requests("scheduled");
        assert_eq!(OUTCOMES.map(|it| summary.requests(it)).iter().sum::<u64>(), scheduled);
        // After a search, some groups are of the capacity's step alone.
        let is_search = summary.json["study"]["kind"] == "search";
        for breakdown in BREAKDOWNS.into_iter().filter(|_| !is_search) {
            let parts = summary.each(breakdown, "requests.scheduled");
            let adds_up = parts.is_empty() || parts.values().sum::<u64>() == scheduled;
            assert!(adds_up, "the requests {breakdown} are {parts:?}, of {scheduled}");
        }
        summary
    }

    /// The value at a dotted path.
    #[track_caller]
    pub fn at(&self, path: &str) -> &Value {
        let value = self.json.pointer(&format!("/{}", path.replace('.', "/")));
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

    /// The measured requests with this outcome.
    #[track_caller]
    pub fn requests(&self, outcome: &str) -> u64 {
        self.count(&format!("overall.requests.{outcome}"))
    }

    /// The requests of every phase that are known to have gone out.
    pub fn sent(&self) -> u64 {
        if self.json["study"]["kind"] == "search" {
            return self.records.iter().filter(|record| record["outcome"] != "skipped").count()
                as u64;
        }
        let measured = ["succeeded", "failed", "cancelled"].map(|outcome| self.requests(outcome));
        measured.iter().sum::<u64>() + self.count("unmeasured_requests")
    }

    /// One count for each group of a breakdown.
    pub fn each(&self, breakdown: &str, path: &str) -> BTreeMap<String, u64> {
        let pointer = format!("/{}", path.replace('.', "/"));
        let groups = self.at(breakdown).as_object().unwrap().iter();
        let count = |group: &Value| group.pointer(&pointer).and_then(Value::as_u64).unwrap();
        groups.map(|(name, group)| (name.clone(), count(group))).collect()
    }

    pub fn records_of(&self, phase: &str) -> Vec<&Value> {
        self.records.iter().filter(|record| record["phase"] == phase).collect()
    }

    /// `expected` maps dotted paths to their values.
    #[track_caller]
    pub fn assert_has(&self, expected: &Value) {
        let differs = |(path, expected): (&String, &Value)| {
            let actual = self.at(path);
            let numbers = actual.as_f64().zip(expected.as_f64());
            let same = numbers.map_or(actual == expected, |(a, b)| (a - b).abs() < 1e-9);
            (!same).then(|| format!("{path} is {actual}, not {expected}"))
        };
        let wrong: Vec<_> = expected.as_object().unwrap().iter().filter_map(differs).collect();
        assert!(
            wrong.is_empty(),
            "{}\nThe verdict's reason: {}",
            wrong.join("\n"),
            self.at("reason")
        );
    }

    #[track_caller]
    pub fn assert_finds(&self, kind: &str) {
        let findings = self.at("findings").as_array().unwrap();
        let kinds: Vec<_> = findings.iter().map(|finding| &finding["kind"]).collect();
        assert!(kinds.iter().any(|found| *found == kind), "no finding of {kind} among {kinds:?}");
    }
}

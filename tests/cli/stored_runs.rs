//! A run stored by any release opens, whole, in this one. The fixtures are never rewritten.

use crate::harness::*;

/// Its run was interrupted, resumed and then killed, so it has folded and pending results.
fn report_of_format_1() -> Report {
    let home = Home::new();
    std::fs::create_dir(home.path("out")).unwrap();
    let stored = include_bytes!("../fixtures/format-1/journal.sqlite");
    std::fs::write(home.path("out/journal.sqlite"), stored).unwrap();
    home.spawn("report out").report()
}

#[test]
fn a_journal_of_format_1_opens_whole() {
    let report = report_of_format_1();
    report.has(json!({"stop_reason": "running", "partial": true}));
    assert_eq!(report.at("events")[0]["text"], "the coordinator resumed");
    assert_eq!((report.records.len(), report.file("timeline.csv").lines().count()), (101, 15));
}

/// Conclusions, which a later release may draw better from the same measurements. Each change to
/// one of them belongs in the changelog.
const CONCLUSIONS: [&str; 6] = [
    "slo",
    "findings",
    "time_breakdown",
    "drift",
    "steady_duration_s",
    "steady_output_tokens_per_s",
];

/// Each number in `stored`, with its path and what `now` has there.
fn numbers<'a>(path: &str, stored: &'a Value, now: &'a Value) -> Vec<(String, f64, &'a Value)> {
    match stored {
        Value::Number(number) => vec![(path.into(), number.as_f64().unwrap(), now)],
        Value::Object(fields) => (fields.iter())
            .filter(|(key, _)| !CONCLUSIONS.contains(&key.as_str()))
            .flat_map(|(key, field)| numbers(&format!("{path}/{key}"), field, &now[key]))
            .collect(),
        Value::Array(items) => (items.iter().enumerate())
            .flat_map(|(index, item)| numbers(&format!("{path}/{index}"), item, &now[index]))
            .collect(),
        _ => Vec::new(),
    }
}

#[test]
fn a_journal_of_format_1_gives_every_number_that_its_own_release_reported() {
    let texts = [
        include_str!("../fixtures/format-1/summary.json"),
        &report_of_format_1().file("summary.json"),
    ];
    let [stored, now] = texts.map(|text| serde_json::from_str(text).unwrap());
    let mut numbers = numbers("", &stored, &now);
    assert_within(numbers.len(), 1000..);
    numbers.retain(|(_, was, is)| is.as_f64().is_none_or(|is| (is - was).abs() > 1e-9));
    assert!(numbers.is_empty(), "these numbers have changed: {numbers:?}");
}

//! A run stored by any release opens, whole, in this one. The fixtures are never rewritten.

use crate::harness::{Home, Report, json};

scenarios!(a_journal_of_format_1_opens_whole);

/// Its run was interrupted, resumed and then killed, so it has folded and pending results.
fn a_journal_of_format_1_opens_whole() {
    let home = Home::new();
    std::fs::create_dir(home.path("out")).unwrap();
    let stored = include_bytes!("../fixtures/format-1/journal.sqlite");
    std::fs::write(home.path("out/journal.sqlite"), stored).unwrap();
    let report = Report::read(home.spawn("report out"), "out");
    report.has(json!({
        "stop_reason": "running", "spend_usd": 0.0261, "unmeasured_requests": 26, "contract.seed": 1,
        "partial": true,
        "overall.requests.succeeded": 68, "overall.errors.server_error": 7,
        "overall.tokens.input": 12920, "overall.tokens.cached": 3968, "overall.tokens.output": 544,
        "overall.ttft_ms.p95": 46.96, "overall.itl_ms.count": 476,
        "by_backend.a.requests.succeeded": 26, "by_turn.1.requests.succeeded": 31,
        "by_worker.eu-1.requests.succeeded": 29,
    }));
    assert_eq!(report.at("events")[0]["text"], "the coordinator resumed");
    assert_eq!((report.records().len(), report.file("timeline.csv").lines().count()), (101, 15));
}

use serde_json::json;

use super::studies::sweep;
use super::*;
use crate::vllm::{Scan, results};

fn as_vllm(run: &Fixture) -> Vec<Value> {
    let mut scan = Scan::new(&run.contents);
    run.records.iter().for_each(|(_, record)| scan.add(record));
    results(&run.report(), &scan)
}

/// The expected values are NumPy's, for TTFTs of 100, 200, 400 and 800 ms.
#[test]
fn the_definitions_are_vllms() {
    let mut run = Fixture::new(users(2.0)).with_slo();
    for (sent, ttft) in [(0, 100), (0, 200), (1500, 400), (1500, 800)] {
        run = run.with(Requests {
            count: 1,
            first: ms(sent),
            ttft: ms(ttft),
            e2e: ms(1500),
            ..requests()
        });
    }
    // The usage comes 100 ms after the last token.
    run.records.iter_mut().for_each(|(_, record)| record.after_text_us = 100_000);
    let mut run = run.with(failures(1, ErrorKind::ServerError, ""));
    run.plan().labels =
        [("tp", "2"), ("duration", "long")].map(|(a, b)| (a.into(), b.into())).into();
    let [result] = &as_vllm(&run)[..] else { panic!("one line") };
    for (key, expected) in [
        ("duration", 3.0),
        ("request_throughput", 4.0 / 3.0),
        ("request_goodput", 2.0 / 3.0),
        ("output_throughput", 404.0 / 3.0),
        ("total_token_throughput", 2004.0 / 3.0),
        ("mean_ttft_ms", 375.0),
        ("median_ttft_ms", 300.0),
        ("std_ttft_ms", 268.095),
        ("p99_ttft_ms", 788.0),
        ("p0.1_ttft_ms", 100.3),
        ("mean_tpot_ms", 10.25),
        ("median_e2el_ms", 1400.0),
        // All four touch the second second. The third has 91 and 101 tokens.
        ("max_concurrent_requests", 4.0),
        ("max_output_tokens_per_s", 192.0),
    ] {
        assert_near(&result[key], expected);
    }
    let keys = ["num_prompts", "completed", "failed", "max_concurrency", "request_rate", "tp"];
    assert_eq!(json!(keys.map(|key| &result[key])), json!([5, 4, 1, 2, "inf", "2"]));
}

#[test]
fn the_peak_follows_the_events_own_times_where_they_were_kept() {
    let mut run = Fixture::new(users(1.0)).with(Requests {
        count: 1,
        e2e: secs(4),
        output: 100,
        ..requests()
    });
    run.records[0].1.event_gaps_us = vec![100_000, 3_500_000, 100_000, 100_000];
    assert_eq!(as_vllm(&run)[0]["max_output_tokens_per_s"], 75.0);
}

#[test]
fn there_is_a_line_for_each_step_and_endpoint_and_none_for_a_baseline() {
    let run = sweep(&[(1, 20, 100), (2, 40, 100)]).with_lanes(&["a", "b"], &["eu"]);
    let mut run = run.with(Requests { cell: in_lane(LOAD, 1, 0), ..requests() });
    run = run.with(Requests { cell: cell(BASELINE), count: 5, ..requests() });
    run.plan().endpoints[1].gpus = Some(8);
    let keys = ["label", "max_concurrency", "completed", "gpu_count"];
    let lines: Vec<_> =
        as_vllm(&run).iter().map(|line| keys.map(|key| line[key].clone())).collect();
    assert_eq!(json!(lines), json!([["a", 1, 20, null], ["b", 1, 20, 8], ["a", 2, 40, null]]));
}

#[test]
fn an_open_loop_of_whole_replies_has_a_rate_and_no_figure_that_was_not_measured() {
    let mut run = Fixture::new(arrivals(1.0)).with(requests());
    run.records.iter_mut().for_each(|(_, record)| record.ttft_us = None);
    let result = as_vllm(&run).remove(0);
    let keys = ["request_rate", "burstiness", "max_concurrency", "request_goodput"];
    assert_eq!(json!(keys.map(|key| &result[key])), json!([1.0, "inf", null, null]));
    assert!(
        result
            .as_object()
            .unwrap()
            .keys()
            .all(|key| !key.contains("tpot") && !key.contains("ttft"))
    );
}

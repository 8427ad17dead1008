//! Replies that are easy to count wrongly.

use crate::harness::*;

/// With a cold start, the server's counts and its faults' shares are of these ten alone.
fn ten_requests(url: &str, rest: &str) -> Report {
    run(&profile(url, &format!("[load]\nconcurrency = 5\nrequests = 10\n{rest}")), COLD)
}

#[test]
fn an_error_in_a_200_is_a_failure() {
    let events = "data: {\"error\":{\"message\":\"the GPU fell over\"}}\n\ndata: [DONE]\n\n";
    let mock = Mock::start(move |_, _| http("200 OK", "text/event-stream", events));
    let report = ten_requests(&mock.url, "");
    assert_eq!(report.failures(), ["error_in_stream"; 10]);
    assert!(report.file("requests.jsonl").contains("the GPU fell over"));
    report.has(json!({
        "verdict": "inconclusive", "overall.requests.succeeded": 0,
        "overall.tokens.output": 0, "overall.ttft_ms.count": 0, "overall.e2e_ms.mean": null,
    }));
}

#[test]
fn the_tokens_of_a_failure_are_counted_apart() {
    let sim = Sim::start("--fault error-after-text=50%");
    ten_requests(&sim.url(), "").has(json!({
        "overall.tokens.output": 25, "overall.wasted_tokens.output": 10,
    }));
}

#[test]
fn reasoning_is_text_but_no_answer() {
    let sim = Sim::start("--reasoning-tokens 50");
    ten_requests(&sim.url(), "").has_gaps_in_each_reply("overall", 4).has(json!({
        "overall.tokens.output": 50, "overall.tokens.reasoning": 50,
        "overall.first_answer_ms.p50": null,
    }));
}

/// A busy machine can only add time.
#[test]
fn no_reply_is_timed_as_quicker_than_its_server() {
    let sim = Sim::start("--ttft 200ms --itl 50ms");
    let report = ten_requests(&sim.url(), "");
    for (key, least) in [("ttft_ms", 200.0), ("e2e_ms", 400.0)] {
        let times = report.records.iter().filter_map(|record| record[key].as_f64());
        times.for_each(|time| assert_within(time, least..));
    }
    report.has(json!({"overall.e2e_ms.count": 10 - report.count("overall.quality.untimed")}));
}

#[test]
fn a_short_reply_counts_what_came() {
    let sim = Sim::start("--stop-after 11");
    let report =
        ten_requests(&sim.url(), "[slo]\ne2e = { p50 = '1m' }\n[request]\noutput_tokens = 1000");
    report.finds("short_replies").agrees_with(&sim).has(json!({
        "verdict": "inconclusive", "overall.tokens.output": 110, "overall.quality.short": 10,
    }));
}

#[test]
fn events_are_not_tokens() {
    let sim = Sim::start("--tokens-per-event 4");
    let report = ten_requests(&sim.url(), "[request]\noutput_tokens = 41");
    report.has(json!({"overall.tokens.output": 410})).has_gaps_in_each_reply("overall", 10);
}

#[test]
fn a_last_usage_chunk_is_priced() {
    let mock = Mock::start(|_, _| chat_stream("three short words"));
    let priced = "price = { input = 100, output = 1000 }\n[load]\nconcurrency = 1\nrequests = 10";
    run(&profile(&mock.url, priced), "--max-spend 5").has(json!({
        "overall.tokens.input": 120, "overall.tokens.output": 30, "overall.itl_ms.count": 0,
        "overall.cost_usd": 0.042, "spend_usd": 0.0042 * mock.seen().len() as f64,
    }));
}

#[test]
fn a_reply_without_usage_is_counted_and_said() {
    let sim = Sim::start("--fault no-usage");
    let report = ten_requests(&sim.url(), "");
    report.finds("counting_method");
    report.has(json!({"overall.tokens.output": 50, "overall.counted_by.events": 10}));
}

fn sends_ignore_eos(rest: &str) -> bool {
    let mock = Mock::start(|_, _| chat_stream("fine"));
    ten_requests(&mock.url, rest).has(json!({"overall.requests.succeeded": 10}));
    mock.seen().iter().any(|request| request.body.get("ignore_eos").is_some())
}

#[test]
fn a_model_may_stop_by_itself_by_default() {
    assert!(!sends_ignore_eos(""));
}

#[test]
fn exact_output_asks_for_the_whole_length() {
    assert!(sends_ignore_eos("[request]\nexact_output = true"));
}

#[test]
fn idle_connections_that_close_fail_nothing() {
    let sim = Sim::start("--idle-timeout 100ms");
    let report =
        run(&sim.profile("[load]\nconcurrency = 2\nrequests = 6\nthink_time = '500ms'"), COLD);
    report.has(json!({"overall.requests.succeeded": 6}));
    assert_eq!(sim.truth().completed, 6);
}

/// Gives the second of two runs with one seed.
fn run_twice(sim: &Sim, cache: &str) -> Report {
    let rest =
        "[load]\nconcurrency = 2\nrequests = 10\n[request]\ninput_tokens = 160\noutput_tokens = 2";
    let flags = format!("--seed 7 --set cache={cache} {COLD}");
    let [_, second] = [(); 2].map(|()| run(&sim.profile(rest), &flags));
    second
}

#[test]
fn a_second_run_with_the_same_seed_meets_a_cold_cache() {
    let sim = Sim::start("");
    run_twice(&sim, "cold").has(json!({"overall.tokens.cached": 0}));
    assert_eq!(sim.truth().duplicate_prompts, 0);
}

#[test]
fn repeated_prompts_are_a_choice_and_are_pointed_out() {
    let sim = Sim::start("");
    let second = run_twice(&sim, "repeat");
    second.finds("cache").has(json!({"overall.tokens.cached": sim.truth().cached_tokens}));
    assert_eq!(sim.truth().duplicate_prompts, 10);
}

#[test]
fn percentiles_merged_from_workers_are_those_of_the_records() {
    let sim = Sim::start("--jitter 0.5");
    let report = run(&sim.profile("[load]\nconcurrency = 6\nrequests = 100"), "--workers 3");
    let records = report.records_of("measured");
    let mut times = Vec::from_iter(records.iter().filter_map(|record| record["e2e_ms"].as_f64()));
    times.sort_by(f64::total_cmp);
    for percentile in [50, 90, 95, 99] {
        let merged = report.number(&format!("overall.e2e_ms.p{percentile}"));
        assert_within(merged / times[(times.len() * percentile).div_ceil(100) - 1], 0.999..=1.001);
    }
}

//! Replies that are easy to measure wrongly. A busy machine only adds time, so times have floors.

use crate::harness::*;

scenarios!(
    an_error_in_a_200_is_a_failure,
    failures_stay_out_of_latencies,
    reasoning_is_text_but_no_answer,
    a_short_reply_counts_what_came,
    events_are_not_tokens,
    a_last_usage_chunk_is_priced,
    a_reply_without_usage_is_counted_and_said,
    ignore_eos_is_opt_in,
    idle_connections_that_close_fail_nothing,
    repeated_prompts_are_a_choice,
    a_slow_minority_stays_visible,
);

/// With a cold start, the server's counts and its faults' shares are of these ten alone.
fn ten_requests(url: &str, rest: &str) -> Report {
    run(
        &profile(url, &format!("[load]\nconcurrency = 5\nrequests = 10\n{rest}")),
        "--set cold_start=true",
    )
}

fn an_error_in_a_200_is_a_failure() {
    let events = "data: {\"error\":{\"message\":\"the GPU fell over\"}}\n\ndata: [DONE]\n\n";
    let mock = Mock::start(move |_, _| http("200 OK", "text/event-stream", events));
    let report = ten_requests(&mock.url, "");
    report.says("the GPU fell over");
    report.has(json!({
        "verdict": "inconclusive", "overall.errors": {"error_in_stream": 10},
        "overall.tokens.output": 0, "overall.ttft_ms.count": 0, "overall.e2e_ms.mean": null,
    }));
}

fn failures_stay_out_of_latencies() {
    let sim = Sim::start("--itl 100ms --fault error-after-text=50%");
    let report = ten_requests(&sim.url(), "[slo]\ne2e = { p95 = '1m' }");
    report.has(json!({
        "verdict": "fail", "overall.error_rate": 0.5, "overall.goodput": 0.5,
        "overall.e2e_ms.count": 5, "overall.tokens.output": 25, "overall.wasted_tokens.output": 10,
    }));
    assert_within(report.number("overall.e2e_ms.min"), 400.0..);
}

fn reasoning_is_text_but_no_answer() {
    let sim = Sim::start("--ttft 200ms --reasoning-tokens 50");
    let report = ten_requests(&sim.url(), "");
    report.has(json!({
        "overall.tokens.output": 50, "overall.tokens.reasoning": 50, "overall.ttft_ms.count": 10,
        "overall.itl_ms.count": 40, "overall.first_answer_ms.p50": null,
    }));
    assert_within(report.number("overall.ttft_ms.min"), 200.0..);
}

fn a_short_reply_counts_what_came() {
    let sim = Sim::start("--stop-after 11");
    let report =
        ten_requests(&sim.url(), "[slo]\ne2e = { p50 = '1m' }\n[request]\noutput_tokens = 1000");
    report.finds("short_replies").agrees_with(&sim).has(json!({
        "verdict": "inconclusive", "overall.tokens.output": 110, "overall.quality.short": 10,
    }));
}

fn events_are_not_tokens() {
    let sim = Sim::start("--tokens-per-event 4 --itl 10ms");
    let report = ten_requests(&sim.url(), "[request]\noutput_tokens = 41");
    report.finds("tokens_per_event");
    report.has(json!({"overall.tokens.output": 410, "overall.itl_ms.count": 100}));
    let gap_in_tokens =
        report.number("overall.itl_ms.mean") / report.number("overall.tpot_ms.mean");
    assert_within(gap_in_tokens, 3.95..4.05);
}

fn a_last_usage_chunk_is_priced() {
    let mock = Mock::start(|_, _| chat_stream("three short words"));
    let priced = "price = { input = 100, output = 1000 }\n[load]\nconcurrency = 1\nrequests = 10";
    run(&profile(&mock.url, priced), "--max-spend 5").has(json!({
        "overall.tokens.input": 120, "overall.tokens.output": 30, "overall.itl_ms.count": 0,
        "overall.cost_usd": 0.042, "spend_usd": 0.0042 * mock.seen().len() as f64,
    }));
}

fn a_reply_without_usage_is_counted_and_said() {
    let sim = Sim::start("--fault no-usage");
    let report = ten_requests(&sim.url(), "");
    report.finds("counting_method");
    report.has(json!({"overall.tokens.output": 50, "overall.counted_by.events": 10}));
}

fn ignore_eos_is_opt_in() {
    for (exact, verdict, failed) in [(false, "pass", 0), (true, "fail", 13)] {
        let mock = Mock::start(|request, number| match request.body.get("ignore_eos") {
            Some(_) if number < 13 => {
                http("500 Oops", "application/json", r#"{"error":"bad token id"}"#)
            }
            _ => chat_stream("fine"),
        });
        let rest = "[load]\nconcurrency = 2\nrequests = 20\n[slo]\ne2e = { p50 = '1m' }";
        let flags = format!("--set cold_start=true --set request.exact_output={exact}");
        let report = run(&profile(&mock.url, rest), &flags);
        report.has(json!({"verdict": verdict, "overall.requests.failed": failed}));
        assert_eq!(
            report.stdout().lines().take(6).any(|line| line.contains("bad token id")),
            exact
        );
    }
}

fn idle_connections_that_close_fail_nothing() {
    let sim = Sim::start("--idle-timeout 100ms");
    let load =
        "[load]\nconcurrency = 2\nrequests = 50\nthink_time = { min = '90ms', max = '110ms' }";
    let report = run(&sim.profile(load), "");
    report.has(json!({"overall.requests.succeeded": 50}));
    assert_eq!(sim.truth().completed, 50 + report.count("unmeasured_requests"));
}

fn repeated_prompts_are_a_choice() {
    for (cache, repeats) in [("cold", 0), ("repeat", 10)] {
        let sim = Sim::start("");
        let rest = "[load]\nconcurrency = 2\nrequests = 10\n[request]\ninput_tokens = 160\noutput_tokens = 2";
        let flags = format!("--seed 7 --set cache={cache} --set cold_start=true");
        let [_, second] = [(); 2].map(|()| run(&sim.profile(rest), &flags));
        assert_eq!(sim.truth().duplicate_prompts, repeats);
        if repeats == 0 {
            second.has(json!({"overall.tokens.cached": 0}));
        } else {
            assert_within(second.finds("cache").number("overall.cache_hit_share"), 0.8..=1.0);
        }
    }
}

fn a_slow_minority_stays_visible() {
    let (near, far) = (Sim::start(""), Sim::start("--ttft 2s"));
    let rest = format!(
        "region.far.url = '{}'\n[load]\nrate = 50\nrequests = 100\nregion_weights = {{ near = 49, far = 1 }}",
        far.url()
    );
    let report = run(&near.profile(&rest), "--workers near=1,far=1 --set cold_start=true");
    let mut times: Vec<_> =
        report.measured().iter().map(|record| record["e2e_ms"].as_f64().unwrap()).collect();
    times.sort_by(f64::total_cmp);
    for percentile in [50, 90, 95, 99] {
        let merged = report.number(&format!("overall.e2e_ms.p{percentile}"));
        assert_within(merged / times[percentile - 1], 0.999..=1.001);
    }
    report.has(json!({"by_worker.far-1.requests.succeeded": 2}));
    assert_within(report.number("by_worker.far-1.e2e_ms.p50"), 2000.0..);
}

//! Latencies and rates, where the endpoint's true ones are known.

use common::RegionId;

use super::*;

#[test]
fn each_latency_is_the_endpoints_own() {
    let outcome = Setup::new("[load]\nconcurrency = 2\nrequests = 10").run();
    for (metric, count, millis) in
        [("ttft", 10, 60), ("itl", 40, 10), ("tpot", 10, 10), ("e2e", 10, 100)]
    {
        outcome.has(json!({
            format!("overall.{metric}_ms.count"): count, format!("overall.{metric}_ms.min"): millis,
            format!("overall.{metric}_ms.p50"): millis, format!("overall.{metric}_ms.max"): millis,
        }));
    }
    outcome.has(json!({"overall.per_user_tokens_per_s": 100}));
}

#[test]
fn an_open_loops_steady_rate_is_what_was_offered() {
    let load = "[load]\nrate = 20\narrivals = 'constant'\nwarmup = '2s'\nduration = '10s'";
    let outcome = Setup::new(load).workers(2).answering(|_| Answer::after_ms(960)).run();
    outcome.has_about("overall.steady_output_tokens_per_s", 100.0);
}

#[test]
fn gaps_between_events_are_not_the_time_for_a_token() {
    let rest = "[load]\nconcurrency = 5\nrequests = 10\n[request]\noutput_tokens = 41";
    let answer = Answer::Stream { ttft: ms(60), itl: ms(10), tokens_per_event: 4 };
    Setup::new(rest).answering(move |_| answer).run().finds("tokens_per_event").has(json!({
        "overall.tokens.output": 410, "overall.itl_ms.count": 100,
        "overall.itl_ms.mean": 40, "overall.tpot_ms.mean": 10,
    }));
}

#[test]
fn quick_failures_stay_out_of_the_latencies_and_lead_the_report() {
    let outcome = Setup::new("[load]\nrate = 20\nrequests = 40\n[slo]\ne2e = { p50 = '1m' }")
        .answering(|request| match request.at {
            Some(_) if request.index % 2 == 0 => Answer::Refuse(500, ErrorKind::ServerError),
            _ => Answer::after_ms(60),
        })
        .run();
    outcome.has(json!({
        "verdict": "fail", "overall.error_rate": 0.5, "overall.goodput": 0.5,
        "overall.e2e_ms.count": 20, "overall.e2e_ms.min": 100,
    }));
    let top = Vec::from_iter(outcome.text.lines().take(6)).join("\n");
    assert!(top.starts_with("FAIL") && top.contains("server_error: HTTP 500"), "{top}");
}

#[test]
fn a_slow_minority_stays_visible() {
    let load = "[load]\nrate = 50\nrequests = 100\nregion_weights = { far = 1, near = 49 }";
    let outcome = Setup::new(load)
        .workers_in(&["far", "near"])
        .answering(|request| {
            Answer::after_ms(if request.region == RegionId(0) { 1960 } else { 60 })
        })
        .run();
    outcome.has(json!({"by_region.far.requests.succeeded": 2, "by_region.far.e2e_ms.p50": 2000}));
    outcome.has_about("overall.e2e_ms.p95", 100.0).has_about("overall.e2e_ms.p99", 2000.0);
}

#[test]
fn one_endpoints_miss_fails_the_run_and_is_named() {
    let rest = "name = 'good'\n[[endpoint]]\nname = 'slow'\nurl = 'http://127.0.0.1/v1'\nmodel = 'm'\n\
        [load]\nrate = 20\nrequests = 40\n[slo]\nttft = { p50 = '1s' }\nbaseline = false";
    let outcome = Setup::new(rest)
        .answering(|request| Answer::after_ms(if request.endpoint.0 == 0 { 60 } else { 1500 }))
        .run();
    outcome.has(json!({
        "verdict": "fail", "by_endpoint.good.goodput": 1, "by_endpoint.slow.goodput": 0,
    }));
    assert!(outcome.at("reason").as_str().unwrap().contains("slow"));
}

//! With `retries`, the report shows both what users saw and what the endpoint got.

use super::*;

const LOAD: &str = "[load]\nrate = 10\narrivals = 'constant'\nrequests = 100\nretries = 2";

#[test]
fn latency_counts_from_the_first_attempt_and_only_the_last_can_fail() {
    // The ten requests of one second are each told to wait for a second.
    let is_out = |request: &Request| request.is_from(ms(1950)) && !request.is_from(ms(2950));
    let answer = move |request: &Request| {
        if is_out(request) { Answer::Limit(secs(1)) } else { Answer::after_ms(60) }
    };
    let outcome = Setup::new(LOAD).answering(answer).run();
    outcome.has(json!({
        "overall.requests.succeeded": 100, "overall.error_rate": 0, "overall.attempts.sent": 110,
        "overall.attempts.first_attempt_error_rate": 0.1, "overall.attempts.amplification": 1.1,
    }));
    outcome.has_about("overall.ttft_ms.p50", 60.0).has_about("overall.ttft_ms.p95", 1061.0);
}

#[test]
fn a_storm_triples_the_load_and_each_attempt_that_may_be_billed_is_under_the_cap() {
    let failing = |request: &Request| {
        if request.at.is_some() {
            Answer::Refuse(500, ErrorKind::ServerError)
        } else {
            Answer::after_ms(60)
        }
    };
    let run = |cap: f64| {
        Setup::new(&format!("{PRICE}\n{LOAD}\n[budget]\nmax_spend = {cap}"))
            .answering(failing)
            .run()
    };
    // An attempt's worst case is 25 + 16 tokens in and 5 out.
    let outcome = run(1.0);
    outcome
        .finds("retries")
        .has(json!({"overall.requests.failed": 100, "overall.attempts.amplification": 3}));
    outcome.has_about("spend_unconfirmed_usd", 300.0 * 61e-6);

    let outcome = run(0.01);
    outcome.has(json!({"stop_reason": "spend_cap"}));
    assert_within(outcome.served.len(), 140..=(0.01 / 61e-6) as usize);
}

#[test]
fn a_request_with_a_retry_to_come_when_the_run_stops_is_no_failure() {
    let limited = |request: &Request| {
        if request.is_from(ms(950)) { Answer::Limit(secs(60)) } else { Answer::after_ms(60) }
    };
    let outcome = Setup::new(LOAD).answering(limited).start().at(ms(1950)).stop().finish();
    outcome.has(json!({"overall.requests.failed": 0, "overall.requests.cancelled": 10, "overall.attempts.first_attempt_errors": 10}));
    assert_within(outcome.number("elapsed_s"), ..5.0);
}

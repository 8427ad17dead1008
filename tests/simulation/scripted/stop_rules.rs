//! A stop rule ends a lost cause, and only after its own time.

use super::*;

/// A minute's load on an endpoint that gives `answer` from the fifth second on.
fn turns_bad(answer: Answer, rules: &str) -> Outcome {
    Setup::new(&format!("[load]\nrate = 20\narrivals = 'constant'\nduration = '1m'\n{rules}"))
        .answering(
            move |request| if request.is_from(secs(5)) { answer } else { Answer::after_ms(60) },
        )
        .run()
}

/// Results reach the coordinator once a second, so a rule can be that late, at each of its ends.
#[track_caller]
fn assert_load_ends_soon_after(outcome: &Outcome, time: Micros) {
    assert_within(outcome.served.last().unwrap().from, time..=time + secs(2));
}

#[test]
fn a_spent_quota_stops_the_run_at_once() {
    let outcome = turns_bad(Answer::Refuse(429, ErrorKind::Quota), "");
    outcome.has(json!({"verdict": "inconclusive", "stop_reason": "quota"}));
    assert_load_ends_soon_after(&outcome, secs(5));
}

#[test]
fn a_rejected_key_stops_the_run_after_its_grace() {
    let rules = "[stop]\nrejected_key_grace = '10s'";
    let outcome = turns_bad(Answer::Refuse(401, ErrorKind::Auth), rules);
    outcome.has(json!({"verdict": "inconclusive", "stop_reason": "key_rejected"}));
    assert_load_ends_soon_after(&outcome, secs(15));
}

#[test]
fn a_key_that_works_again_within_its_grace_stops_nothing() {
    let load = "[load]\nrate = 20\narrivals = 'constant'\nduration = '20s'";
    let outcome = Setup::new(&format!("{load}\n[stop]\nrejected_key_grace = '10s'"))
        .answering(|request| match request.index {
            100..200 => Answer::Refuse(401, ErrorKind::Auth),
            _ => Answer::after_ms(60),
        })
        .run();
    outcome.has(json!({"stop_reason": "completed", "overall.errors": {"auth": 100}}));
}

#[test]
fn an_error_rate_stops_the_run_when_its_window_closes() {
    let rules = "[stop]\nerror_rate = '40%'\nerror_window = '10s'";
    let outcome = turns_bad(Answer::Refuse(503, ErrorKind::ServerError), rules);
    outcome.has(json!({"verdict": "inconclusive", "stop_reason": "error_rate"}));
    assert_load_ends_soon_after(&outcome, secs(10));
}

#[test]
fn a_missed_slo_stops_the_run_when_its_time_is_up() {
    let rules = "[slo]\nttft = { p90 = '250ms' }\n[stop]\nslo_missed_for = '10s'";
    let outcome = turns_bad(Answer::after_ms(300), rules);
    outcome.has(json!({"verdict": "fail", "stop_reason": "slo_missed"}));
    assert_load_ends_soon_after(&outcome, secs(10));
}

#[test]
fn a_stop_sends_nothing_more_and_drains_what_is_in_flight() {
    let outcome = Setup::new("[load]\nconcurrency = 4\nduration = '1m'")
        .workers(2)
        .answering(|_| Answer::after_ms(960))
        .start()
        .at(ms(2500))
        .stop()
        .finish();
    outcome.has(json!({
        "verdict": "inconclusive", "stop_reason": "interrupted", "partial": false,
        "overall.requests.scheduled": 12, "overall.requests.succeeded": 12,
    }));
}

#[test]
fn a_run_stops_one_timeout_before_its_price_changes() {
    const NEW_YEAR_2201: u64 = 7_289_654_400;
    let change = json!({"effective_at": "2201-01-01T00:00:00Z", "output_cost_per_token": 8e-6});
    let entry = json!({
        "input_cost_per_token": 1e-6, "output_cost_per_token": 4e-6, "scheduled_pricing": [change],
    });
    let load = "[load]\nrate = 20\narrivals = 'constant'\nduration = '1m'\ntimeout = '10s'";
    let outcome = Setup::new(&format!("price.file = 'prices.json'\n{load}"))
        .file("prices.json", &json!({"m": entry}).to_string())
        .cold_start()
        .starting_at(secs(NEW_YEAR_2201 - 30))
        .run();
    outcome.has(json!({"verdict": "inconclusive", "stop_reason": "price"}));
    assert_within(outcome.served.last().unwrap().from, secs(19)..=secs(21));
}

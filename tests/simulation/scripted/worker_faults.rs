//! Workers die, freeze, lose their link, come late and leave.

use super::*;

/// 400 requests on two workers, five seconds in.
fn two_workers(rest: &str) -> Run {
    let load = "[load]\nrate = 20\narrivals = 'constant'\nduration = '20s'";
    let profile = format!("{PRICE}\n{load}\n[budget]\nmax_spend = 5\n{rest}");
    Setup::new(&profile).workers(2).start().at(ms(5025))
}

#[track_caller]
fn assert_nothing_is_lost(outcome: &Outcome) {
    outcome.has(json!({
        "stop_reason": "completed", "partial": false, "overall.requests.scheduled": 400,
        "overall.requests.succeeded": outcome.served.len(), "overall.requests.unknown": 0,
        "spend_usd": outcome.bill_usd, "spend_unconfirmed_usd": 0,
    }));
}

#[test]
fn a_killed_worker_is_named_and_its_load_moves() {
    let outcome = two_workers("").inject(Fault::KillWorker, 0, FOR_GOOD).finish();
    outcome.finds("partial").has(json!({
        "partial": true, "lost_workers": ["worker-0"],
        "overall.requests.scheduled": 400, "overall.requests.skipped": 0,
    }));
    // At 10 a second: the 2 s of arrivals that it held, and those of the 2 s until it is passed over.
    assert_within(outcome.requests("unknown"), 20..=40);
    assert_eq!(outcome.arrivals_in(9100..20_000), 218);
    let spend = outcome.number("spend_usd")..=outcome.number("spend_at_most_usd");
    assert_within(outcome.bill_usd, spend);
}

#[test]
fn lost_requests_that_cannot_change_the_verdict_leave_a_pass() {
    let slo = "[slo]\ne2e = { p50 = '1s' }\nerror_rate = '20%'";
    let outcome = two_workers(slo).inject(Fault::KillWorker, 0, FOR_GOOD).finish();
    outcome.has(json!({"verdict": "pass", "partial": true}));
}

#[test]
fn lost_requests_that_could_change_the_verdict_leave_it_open() {
    let slo = "[slo]\ne2e = { p99 = '1s' }";
    let outcome = two_workers(slo).inject(Fault::KillWorker, 0, FOR_GOOD).finish();
    outcome.has(json!({"verdict": "inconclusive", "partial": true}));
}

#[test]
fn a_frozen_worker_delivers_when_it_wakes() {
    let outcome = two_workers("").inject(Fault::FreezeWorker, 0, secs(6)).finish();
    assert_nothing_is_lost(&outcome);
    assert_eq!(outcome.arrivals_in(9000..20_000), 220);
}

fn cut_off(up: bool, down: bool) {
    let outcome = two_workers("").inject(Fault::Partition { up, down }, 0, secs(8)).finish();
    assert_nothing_is_lost(&outcome);
    assert_eq!(outcome.arrivals_in(14_000..20_000), 120);
}

#[test]
fn a_worker_that_is_not_heard_delivers_once_it_is() {
    cut_off(true, false);
}

#[test]
fn a_worker_that_cannot_hear_delivers_once_it_can() {
    cut_off(false, true);
}

#[test]
fn a_worker_that_leaves_hands_back_its_load_and_its_money() {
    let outcome = two_workers("").inject(Fault::TerminateWorker, 0, FOR_GOOD).finish();
    assert_nothing_is_lost(&outcome);
    assert_eq!(outcome.arrivals_ms(), Vec::from_iter((0..400).map(|index| index * 50)));
}

#[test]
fn a_late_worker_takes_an_equal_share() {
    let outcome = two_workers("").inject(Fault::AddWorker, 0, Micros::ZERO).finish();
    assert_nothing_is_lost(&outcome);
    let records = outcome.records_of("measured");
    let last_ninety = records.iter().filter(|record| record["index"].as_u64() >= Some(310));
    assert_eq!(last_ninety.filter(|record| record["worker"] == "worker-2").count(), 30);
}

#[test]
fn a_restarted_worker_takes_its_users_back() {
    let outcome = Setup::new("[load]\nconcurrency = 10\nduration = '15s'")
        .answering(|_| Answer::after_ms(460))
        .start()
        .at(ms(2250))
        .inject(Fault::KillWorker, 0, secs(1))
        .finish();
    outcome.has(json!({"stop_reason": "completed", "partial": true}));
    let users = [3000, 10_100].map(|time| outcome.in_flight_at(ms(time)));
    assert_eq!((users, outcome.peak_in_flight()), ([0, 10], 10));
}

#[test]
fn a_killed_worker_cannot_hold_up_the_end() {
    let outcome = Setup::new("[load]\nconcurrency = 6\nduration = '3s'")
        .workers(3)
        .answering(|request| Answer::after_ms(if request.at.is_some() { 3960 } else { 60 }))
        .start()
        .at(secs(1))
        .inject(Fault::KillWorker, 0, FOR_GOOD)
        .finish();
    outcome.has(json!({"stop_reason": "completed", "overall.requests.succeeded": 4}));
    assert_within(outcome.requests("unknown"), 2..);
}

#[test]
fn a_run_with_no_workers_left_ends_after_its_grace() {
    let outcome =
        Setup::new("[load]\nrate = 10\nduration = '2m'\n[stop]\nno_workers_grace = '30s'")
            .start()
            .at(secs(5))
            .inject(Fault::KillWorker, 0, FOR_GOOD)
            .finish();
    outcome.has(json!({"verdict": "inconclusive", "stop_reason": "no_workers", "partial": true}));
    assert_within(outcome.number("elapsed_s"), 35.0..45.0);
}

//! Searches and sweeps of servers whose capacity is known exactly.

use common::{Axis, Study};

use super::*;

fn search(axis: Axis, rest: &str) -> Setup {
    Setup::new(rest).study(Study::Search { axis, precision: 0.05, max_steps: 20 })
}

/// A second user on a slot waits 500 ms for it, which misses this.
const USERS: &str = "[load]\nconcurrency = 2\nduration = 'auto'\n[slo]\nttft = { p95 = '150ms' }";

#[test]
fn each_endpoint_gets_its_own_confirmed_capacity() {
    let other = "name = 'a'\n[[endpoint]]\nname = 'b'\nurl = 'http://127.0.0.1/v1'\nmodel = 'm'";
    let outcome = search(Axis::Concurrency, &format!("{other}\n{USERS}"))
        .answering(slots(&[3, 6], ms(500)))
        .run();
    outcome.says("pass", "b: The capacity is 6 users").has(json!({
        "by_endpoint.a.capacity": {"concurrency": 3, "range": [3, 4], "bracket": [3, 4], "confirmed": true},
        "by_endpoint.b.capacity.range": [6, 7], "by_endpoint.b.concurrency.offered": 6, "capacity": null,
    }));
}

#[test]
fn one_stray_error_does_not_end_the_climb() {
    let (server, seen) = (slots(&[6], ms(500)), std::cell::Cell::new(0));
    let outcome = search(Axis::Concurrency, USERS).answering(move |request| {
        match seen.replace(seen.get() + 1) {
            20 => Answer::Refuse(500, ErrorKind::ServerError),
            _ => server(request),
        }
    });
    outcome.run().has(json!({"capacity.concurrency": 6}));
}

#[test]
fn a_search_stays_under_what_the_server_can_serve_however_loose_the_slo() {
    let profile =
        "[load]\nrate = 1\narrivals = 'constant'\nduration = 'auto'\n[slo]\ne2e = { p95 = '5m' }";
    let outcome = search(Axis::Rate, profile).answering(slots(&[4], ms(500))).run();
    assert_within(outcome.says("pass", "The capacity is").number("capacity.rate"), 7.6..=8.0);
    assert_within(outcome.number("capacity.range.1"), 8.0..);
}

#[test]
fn a_rate_limit_is_found_with_steps_shorter_than_its_window_and_is_named() {
    let profile =
        "[load]\nrate = 1\narrivals = 'constant'\nduration = '10s'\n[slo]\nttft = { p95 = '1s' }";
    let window = std::cell::Cell::new((0, 0));
    let outcome = search(Axis::Rate, profile).answering(move |request| {
        let (minute, (last, used)) = (request.run_time.whole_secs() / 60, window.get());
        window.set((minute, if minute == last { used + 1 } else { 1 }));
        if window.get().1 > 120 {
            Answer::Refuse(429, ErrorKind::RateLimited)
        } else {
            Answer::after_ms(60)
        }
    });
    let outcome = outcome.run();
    assert_within(outcome.says("pass", "a rate limit").number("capacity.rate"), 1.9..=2.02);
    assert_within(outcome.number("quota.0.requests_per_min"), 114.0..=130.0);
}

#[test]
fn a_confirmation_does_not_fit_between_pauses_that_come_each_minute() {
    let profile = "[load]\nconcurrency = 8\nduration = 'auto'\n[slo]\nttft = { p95 = '150ms' }";
    let outcome = search(Axis::Concurrency, profile).answering(slots(&[16], ms(100))).run();
    outcome.has(json!({"capacity.confirmed": true}));
    assert_within(outcome.number("overall.duration_s"), 60.0..);
}

#[test]
fn a_cap_leaves_the_best_range_so_far() {
    let profile = format!("{PRICE}\n{USERS}\n[budget]\nmax_spend = 0.016");
    let outcome = search(Axis::Concurrency, &profile).answering(slots(&[6], ms(500))).run();
    outcome
        .says("inconclusive", "So far the capacity is at least")
        .has(json!({"capacity.confirmed": false}));
    assert_within(6.0, outcome.number("capacity.range.0")..outcome.number("capacity.range.1"));
}

#[test]
fn a_missed_floor_on_throughput_sends_the_search_up() {
    let profile = format!("{USERS}\noutput_tokens_per_s = 50");
    let outcome = search(Axis::Concurrency, &profile).answering(slots(&[6], ms(500))).run();
    outcome.has(json!({"study.steps.0.slo": "missed", "capacity.concurrency": 6}));
}

#[test]
fn a_step_that_a_fault_of_ours_spoilt_is_taken_again() {
    let profile = USERS.replace("'auto'", "'20s'");
    let run =
        search(Axis::Concurrency, &profile).answering(slots(&[2], ms(500))).workers(2).start();
    run.at(secs(5)).inject(Fault::FreezeWorker, 0, secs(8)).finish().has(json!({
        "study.steps.0.slo": "undecided", "study.steps.1.level": 2, "capacity.concurrency": 2,
    }));
}

#[test]
fn only_a_server_that_saturates_has_a_knee() {
    let sweep = |slots| {
        let study = Study::Sweep { axis: Axis::Rate, levels: vec![2.0, 3.0, 4.0, 5.0, 6.0] };
        let setup = Setup::new("[load]\nrate = 2\nduration = '30s'").study(study);
        setup.answering(super::slots(slots, secs(1))).run().at("study.knee.default").as_f64()
    };
    assert_eq!(sweep(&[100]), None);
    assert_within(sweep(&[3]).unwrap(), 3.0..=4.0);
}

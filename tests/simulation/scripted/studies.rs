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
    let outcome = search(Axis::Rate, profile).answering(per_minute(120)).run();
    assert_within(outcome.says("pass", "a rate limit").number("capacity.rate"), 1.9..=2.02);
    assert_within(outcome.number("quota.0.requests_per_min"), 114.0..=130.0);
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
        let study = Study::Sweep {
            axis: Axis::Rate,
            levels: vec![2.0, 3.0, 4.0, 5.0, 6.0],
            skip: Default::default(),
        };
        let setup = Setup::new("[load]\nrate = 2\nduration = '30s'").study(study);
        setup.answering(super::slots(slots, secs(1))).run().at("study.knee.default").as_f64()
    };
    assert_eq!(sweep(&[100]), None);
    assert_within(sweep(&[3]).unwrap(), 3.0..=4.0);
}

const RATE: &str = "[load]\nrate = 2\nduration = 'auto'\n[slo]\nttft = { p95 = '500ms' }";

#[test]
fn a_rate_limit_that_delays_is_found_behind_its_burst() {
    let server = || {
        // When the bucket of 300, filled at 5 a second, will be full again.
        let full_at = std::cell::Cell::new(Micros::ZERO);
        move |request: &Request| {
            full_at.set(full_at.get().max(request.run_time) + ms(200));
            Answer::after_ms(60 + (full_at.get() - secs(60) - request.run_time).0 / 1000)
        }
    };
    let outcome = search(Axis::Rate, RATE).answering(server()).run();
    assert_within(outcome.says("pass", "The capacity is").number("capacity.rate"), 4.0..=5.25);

    let stopped = search(Axis::Rate, RATE).answering(server()).start().at(secs(400)).stop();
    let stopped = stopped.finish();
    assert_within(stopped.says("inconclusive", "So far").number("capacity.range.0"), ..=5.0);
}

#[test]
fn a_server_that_does_less_when_overloaded_keeps_its_capacity() {
    let ends = std::cell::RefCell::new(Vec::new());
    let thrashing = move |request: &Request| {
        let mut ends = ends.borrow_mut();
        ends.retain(|&end| end > request.run_time);
        let ttft = if ends.len() < 20 { ms(60) } else { secs(5) };
        ends.push(request.run_time + ttft + ms(800));
        Answer::Stream { ttft, itl: ms(200), tokens_per_event: 1 }
    };
    let outcome = search(Axis::Concurrency, USERS).answering(thrashing).run();
    outcome.has(json!({"capacity.concurrency": 20, "capacity.confirmed": true}));
}

#[test]
fn a_server_that_pauses_each_minute_holds_the_users_that_the_pauses_leave_room_for() {
    // Each pause makes every user late once, among the 880 requests of a minute: 17 are within 2%.
    let profile = "[load]\nconcurrency = 2\nduration = 'auto'\n[slo]\nttft = { p98 = '2s' }";
    let server = slots(&[8], ms(500));
    let outcome = search(Axis::Concurrency, profile).answering(move |request| {
        let pause = secs(60) - Micros(request.run_time.0 % secs(60).0);
        let wait = if pause <= secs(5) { pause } else { Micros::ZERO };
        match server(&Request { run_time: request.run_time + wait, ..*request }) {
            Answer::Stream { ttft, itl, tokens_per_event } => {
                Answer::Stream { ttft: ttft + wait, itl, tokens_per_event }
            }
            other => other,
        }
    });
    let outcome = outcome.run();
    outcome.has(json!({"capacity.confirmed": true}));
    assert_within(outcome.number("capacity.concurrency"), 14.0..=17.0);
}

#[test]
fn a_miss_that_a_cold_server_made_is_looked_at_again() {
    let (cold, warm) = (slots(&[3], ms(500)), slots(&[6], ms(500)));
    let outcome = search(Axis::Concurrency, USERS).answering(move |request| match request.at {
        Some(at) if at < secs(40) => cold(request),
        _ => warm(request),
    });
    outcome.run().has(json!({"capacity.concurrency": 6}));
}

#[test]
fn a_server_that_the_search_brings_down_is_waited_for() {
    let (server, up_at) = (slots(&[6], ms(500)), std::cell::Cell::new(Micros::ZERO));
    let outcome = search(Axis::Concurrency, USERS).answering(move |request| {
        let answer = (request.run_time >= up_at.get()).then(|| server(request));
        if matches!(answer, Some(Answer::Stream { ttft, .. }) if ttft > secs(1)) {
            up_at.set(request.run_time + secs(100));
        }
        answer.unwrap_or(Answer::Refuse(503, ErrorKind::ServerError))
    });
    outcome.run().has(json!({"capacity.concurrency": 6, "capacity.range.1": 7}));
}

#[test]
fn replies_that_shrink_under_load_send_the_search_down() {
    let ends = std::cell::RefCell::new(Vec::new());
    let outcome = search(Axis::Concurrency, USERS).answering(move |request| {
        let mut ends = ends.borrow_mut();
        ends.retain(|&end| end > request.run_time);
        ends.push(request.run_time + ms(100));
        match ends.len() > 5 {
            true => Answer::Altered(|reply| reply.usage.as_mut().unwrap().output = 1),
            false => Answer::after_ms(60),
        }
    });
    outcome.run().has(json!({"capacity.concurrency": 5, "capacity.range": [5, 6]}));
}

#[test]
fn a_sweep_does_not_take_a_minutes_allowance_for_a_rate() {
    let study = Study::Sweep {
        axis: Axis::Rate,
        levels: vec![2.0, 4.0, 8.0, 16.0, 32.0],
        skip: Default::default(),
    };
    let profile =
        "[load]\nrate = 2\narrivals = 'constant'\nduration = '10s'\n[slo]\nttft = { p90 = '1s' }";
    let outcome = Setup::new(profile).study(study).answering(per_minute(320)).run();
    outcome.says("pass", "met up to 4 requests/s").says("pass", "may have been a burst");
}

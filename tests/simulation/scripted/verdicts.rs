//! A pass is earned, and so is a failure.

use common::{Ending, Reply};

use super::*;

const TTFT: &str = "[slo]\nttft = { p95 = '1s' }";

fn at_rate(rate: u32, rest: &str) -> Setup {
    Setup::new(&format!("[load]\nrate = {rate}\narrivals = 'constant'\nduration = '20s'\n{rest}"))
}

/// One request of the load in every `period` is changed by `alter`.
fn every(period: u64, alter: fn(&mut Reply)) -> impl Fn(&Request) -> Answer {
    move |request| match request.at.is_some() && request.index.is_multiple_of(period) {
        true => Answer::Altered(alter),
        false => Answer::after_ms(60),
    }
}

#[test]
fn a_queue_that_grows_is_no_pass_however_loose_the_limit() {
    let run =
        |rate| at_rate(rate, "[slo]\ne2e = { p95 = '1m' }").answering(slots(&[4], ms(500))).run();
    run(7).says("pass", "met");
    let served =
        run(10).says("inconclusive", "the queue grows").number("overall.steady_requests_per_s");
    assert_within(served, 7.95..8.05);
}

#[test]
fn a_pause_that_lets_the_queue_drain_makes_no_pass() {
    let run = |rate| {
        let setup = at_rate(rate, "[slo]\nttft = { p95 = '3s' }").answering(slots(&[1], ms(100)));
        setup.start().at(secs(8)).inject(Fault::FreezeCoordinator, 0, secs(8)).finish()
    };
    run(8).says("pass", "met");
    run(12).says("inconclusive", "the queue grows");
}

#[test]
fn long_replies_that_fill_an_idle_server_are_not_a_queue() {
    let load = "[load]\nrate = 2\narrivals = 'constant'\nduration = '30s'";
    let setup = Setup::new(&format!("{load}\n[slo]\noutput_tokens_per_s = 9\nbaseline = false"));
    let outcome = setup.answering(slots(&[100], secs(20))).run();
    outcome.says("pass", "met").has_about("overall.steady_output_tokens_per_s", 10.0);
}

#[test]
fn a_floor_is_not_missed_by_a_load_that_never_filled_the_server() {
    let setup = at_rate(2, "[slo]\noutput_tokens_per_s = 9\nbaseline = false");
    setup
        .answering(slots(&[100], secs(40)))
        .run()
        .says("inconclusive", "before the endpoint had filled");
}

#[test]
fn steady_rates_count_the_work_of_requests_that_the_warm_up_sent() {
    for users in [4, 16, 48] {
        let load = format!("[load]\nconcurrency = {users}\nwarmup = '13s'\nduration = '15s'");
        let outcome = Setup::new(&load).answering(slots(&[4], secs(1))).run();
        outcome.has_about("overall.steady_requests_per_s", 4.0);
    }
}

#[test]
fn users_in_lockstep_with_unstreamed_replies_get_their_true_rate() {
    let profile = "[load]\nconcurrency = 8\nduration = '10s'\n[request]\noutput_tokens = 60";
    let unstreamed = |reply: &mut Reply| {
        (reply.streamed, reply.text_times, reply.end) = (false, vec![secs(6)], secs(6))
    };
    let setup = Setup::new(profile).answering(every(1, unstreamed));
    setup.run().has_about("overall.steady_output_tokens_per_s", 80.0);
}

#[test]
fn a_percentile_needs_its_samples_unless_it_is_clearly_missed() {
    let run = |requests, slow: u64| {
        let profile = format!(
            "[load]\nconcurrency = 1\nrequests = {requests}\n[slo]\nttft = {{ p99 = '1s' }}"
        );
        let is_slow = move |request: &Request| {
            request.at.is_some() && request.index.is_multiple_of(10) && request.index < 10 * slow
        };
        Setup::new(&profile)
            .answering(move |request| Answer::after_ms(if is_slow(request) { 2000 } else { 60 }))
            .run()
    };
    run(30, 0).says("inconclusive", "30 of the 100 that it needs");
    run(30, 1).says("inconclusive", "30 of the 100 that it needs");
    run(30, 3).says("fail", "ttft.p99");
    run(100, 1).says("pass", "within the noise").has(json!({"slo.0.within_noise": true}));
    run(300, 0).has(json!({"verdict": "pass", "slo.0.within_noise": false}));
}

#[test]
fn users_who_hang_up_count_only_against_limits_that_they_outlasted() {
    let hang_up = |reply: &mut Reply| {
        *reply =
            Reply { ending: Ending::Cancelled, streamed: true, end: secs(2), ..Reply::default() }
    };
    let run = |limit| {
        let request = "[request]\ncancel = { share = '100%', after = '2s' }";
        let slo = format!("[slo]\nttft = {{ p95 = '{limit}' }}\ngoodput = '99%'");
        at_rate(10, &format!("{request}\n{slo}")).answering(every(2, hang_up)).run()
    };
    run("2s").says("fail", "100 users waited that long").has(json!({"overall.goodput": 0.5}));
    run("3s").says("pass", "met").has(json!({"overall.goodput": 1}));
}

#[test]
fn a_lighter_load_is_no_pass_unless_too_little_of_it_was_lighter_to_matter() {
    let filtered = |reply: &mut Reply| reply.ending = Ending::Filtered;
    at_rate(10, TTFT).answering(every(100, filtered)).run().says("pass", "met");
    at_rate(10, TTFT).answering(every(10, filtered)).run().says("inconclusive", "content filter");

    let textless = |reply: &mut Reply| reply.text_times.clear();
    let e2e = at_rate(10, "[slo]\ne2e = { p95 = '1s' }");
    e2e.answering(every(2, textless)).run().says("inconclusive", "no such text");

    let skipping = at_rate(50, "max_in_flight = 1\n[slo]\nper_user_tokens_per_s = 5");
    skipping.run().says("inconclusive", "skipped at max_in_flight");
}

#[test]
fn a_buffered_stream_hides_its_speed_but_not_its_ttft() {
    let buffered = |reply: &mut Reply| reply.text_times.fill(reply.end);
    let run = |slo: &str| {
        let rest = format!("[request]\noutput_tokens = 21\n[slo]\nbaseline = false\n{slo}");
        at_rate(10, &rest).answering(every(1, buffered)).run()
    };
    for slo in ["itl = { p95 = '5ms' }", "tpot = { p95 = '12ms' }", "per_user_tokens_per_s = 90"] {
        run(slo).says("inconclusive", "buffered");
    }
    run("ttft = { p95 = '1s' }").says("pass", "met").finds("buffered").has(json!({
        "overall.per_user_tokens_per_s": null, "time_breakdown.0.cause": "buffering",
    }));
}

#[test]
fn a_cap_that_ends_the_load_before_its_peak_is_no_pass() {
    let stages =
        "[[load.stage]]\nrate = 20\nduration = '60s'\n[[load.stage]]\nname = 'peak'\nrate = 500";
    let profile = format!("{PRICE}\n{stages}\n{TTFT}\n[budget]\nmax_spend = 0.02");
    Setup::new(&profile).run().says("inconclusive", "peak had 0 requests");
}

#[test]
fn waiting_after_failures_does_not_hide_an_outage() {
    let setup = Setup::new("[load]\nconcurrency = 2\nduration = '60s'\n[slo]\nerror_rate = '5%'");
    let is_down = |request: &Request| request.is_from(secs(20)) && !request.is_from(secs(30));
    let outcome = setup
        .answering(
            move |it| if is_down(it) { Answer::Limit(secs(10)) } else { Answer::after_ms(60) },
        )
        .run();
    assert_within(outcome.number("overall.error_rate"), ..0.01);
    outcome.says("fail", "waiting after failures").finds("backoff");
}

#[test]
fn users_who_think_do_not_all_start_at_once_unless_asked_to() {
    let run = |start| {
        let load = format!(
            "[load]\nconcurrency = 40\nduration = '60s'\nthink_time = {{ min = '5s', max = '15s' }}\n{start}"
        );
        Setup::new(&format!("{load}\n{TTFT}")).answering(slots(&[4], ms(500))).run()
    };
    assert_within(run("").says("pass", "met").arrivals_in(0..2000), 3..=14);
    assert_eq!(run("start = 'at-once'").says("fail", "ttft.p95").arrivals_in(0..2000), 40);
}

#[test]
fn the_first_requests_of_users_who_start_together_fail_no_endpoint() {
    let setup = Setup::new(&format!("[load]\nconcurrency = 8\nrequests = 80\n{TTFT}"));
    let is_first = |request: &Request| request.at.is_some_and(|at| at < ms(100));
    setup
        .answering(move |it| Answer::after_ms(if is_first(it) { 2000 } else { 500 }))
        .run()
        .says("inconclusive", "add a warm-up");
}

#[test]
fn a_baseline_stops_the_load_only_for_what_no_load_could_meet() {
    let run = |cache: &str, slo: &str, ttfts: [u64; 5]| {
        let setup = at_rate(
            5,
            &format!("[request]\ninput_tokens = 200\n[slo]\nttft = {{ {slo} }}\n{cache}"),
        );
        setup
            .answering(move |it| {
                Answer::after_ms(if it.at.is_some() { 60 } else { ttfts[it.index as usize] })
            })
            .run()
    };
    run("", "p50 = '250ms'", [900, 910, 905, 900, 920]).has(json!({"stop_reason": "baseline"}));
    run("", "p50 = '250ms'", [260, 400, 310, 700, 280]).says("pass", "met");
    run("", "p99 = '250ms'", [900, 900, 60, 60, 60]).has(json!({"stop_reason": "completed"}));
    run("[cache]\nshared_prefix = 100\ngroups = 8", "p95 = '250ms'", [900; 5]).says("pass", "met");
}

#[test]
fn a_baseline_without_an_slo_takes_at_most_a_tenth_of_the_load_or_ten_seconds() {
    let baseline = |rest: &str, ttft_ms| {
        let outcome = Setup::new(rest).answering(move |_| Answer::after_ms(ttft_ms)).run();
        outcome.records_of("baseline").len()
    };
    let load = |requests| format!("[load]\nconcurrency = 20\nrequests = {requests}");
    assert_eq!([9, 20, 100].map(|requests| baseline(&load(requests), 60)), [0, 2, 5]);
    assert_eq!([3000, 11_000].map(|ttft_ms| baseline(&load(100), ttft_ms)), [2, 0]);
    assert_eq!(baseline(&format!("{}\n[slo]\nbaseline = false", load(100)), 60), 0);
    let long = "[request]\ninput_tokens = 20\noutput_tokens = 100";
    assert_eq!(
        baseline(&format!("{PRICE}\n{}\n{long}\n[budget]\nmax_spend = 0.01", load(100)), 60),
        2
    );
}

#[test]
fn a_load_of_automatic_length_ends_once_it_is_decided() {
    let run = |ttft_ms| {
        let load = "[budget]\nmax_spend = 1\n[load]\nconcurrency = 1\nduration = 'auto'";
        let profile = format!("{PRICE}\n{load}\n{TTFT}\nbaseline = false");
        Setup::new(&profile).answering(move |_| Answer::after_ms(ttft_ms)).run()
    };
    assert_within(run(460).says("pass", "met").requests("succeeded"), 120..=130);
    assert_within(run(1460).says("fail", "ttft.p95").requests("succeeded"), 60..=70);
}

#[test]
fn a_load_of_automatic_length_meets_a_limit_that_no_header_states() {
    let run = |rate: u32, budget: &str| {
        let load = format!("[load]\nrate = {rate}\narrivals = 'constant'\nduration = 'auto'");
        Setup::new(&format!("{PRICE}\n{load}\n{TTFT}\n{budget}")).answering(per_minute(300)).run()
    };
    run(4, "").says("pass", "met");
    run(10, "").says("fail", "a rate limit");
    run(10, "[budget]\nmax_spend = 1").says("fail", "a rate limit");
    // A cap that cannot pay for a minute leaves a shorter run its result.
    run(4, "[budget]\nmax_spend = 0.006").says("pass", "met");
}

#[test]
fn an_open_loop_of_sessions_reports_both_rates() {
    let outcome = at_rate(2, "[request]\nturns = 4").run();
    outcome.has(json!({"overall.offered_sessions_per_s": 2, "contract.load_model.stages.0": "2 sessions/s for 20.00 s"}));
    outcome.has_about("overall.steady_requests_per_s", 8.0);
}

#[test]
fn replies_that_only_a_load_cuts_short_are_no_pass() {
    fn cut_short(reply: &mut Reply) {
        reply.text_times.truncate(1);
        reply.usage.as_mut().unwrap().output = 1;
    }
    at_rate(10, TTFT).answering(every(20, cut_short)).run().says("pass", "met");
    at_rate(10, TTFT)
        .answering(every(4, cut_short))
        .run()
        .says("inconclusive", "80% of the asked length, though whole for a single user");

    // A model that ends some replies early by itself does so for one user too.
    let by_itself = |request: &Request| match request.index.is_multiple_of(4) {
        true => Answer::Altered(cut_short),
        false => Answer::after_ms(60),
    };
    at_rate(10, TTFT).answering(by_itself).run().says("pass", "met");
}

#[test]
fn a_server_that_is_slow_only_until_the_warm_up_ends_passes() {
    let cold =
        |request: &Request| Answer::after_ms(if request.run_time < secs(15) { 1500 } else { 60 });
    at_rate(10, &format!("warmup = '20s'\n{TTFT}")).answering(cold).run().says("pass", "met");
    at_rate(10, TTFT).answering(cold).run().says("fail", "no load was sent");
}

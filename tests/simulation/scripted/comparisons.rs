//! `compare`, on the journals of whole runs.

use common::{Axis, RegionId, Study};
use compare::Verdict::{self, Pass, Regression, Undecided};

use super::*;

/// 400 requests from two regions. One in 25 is of the type `rare`, which has short prompts.
fn mix(output_tokens: u64, answer: impl Fn(&Request) -> (u64, u64) + 'static) -> Outcome {
    let rest = format!(
        "[load]\nrate = 40\nrequests = 400\n\
         [[request]]\nname = 'chat'\nweight = 24\ninput_tokens = 200\noutput_tokens = {output_tokens}\n\
         [[request]]\nname = 'rare'\ninput_tokens = 10\noutput_tokens = {output_tokens}"
    );
    let answer = move |request: &Request| {
        let (ttft, itl) = answer(request);
        // Up to 5% more, by the request's place in the schedule.
        let ttft = Micros(ttft * (1000 + request.index * 37 % 50));
        Answer::Stream { ttft, itl: ms(itl), tokens_per_event: 1 }
    };
    Setup::new(&rest).workers_in(&["eu", "us"]).answering(answer).run()
}

/// The milliseconds to the first token, and between tokens.
fn healthy(request: &Request) -> (u64, u64) {
    (if request.input_tokens == 10 { 40 } else { 200 }, 10)
}

#[track_caller]
fn assert_gate(runs: &[Outcome; 2], limits: &str, verdict: Verdict, line: &str) {
    let comparison = runs[0].compare(&runs[1], limits);
    let text = Vec::from_iter(comparison.text().split_whitespace()).join(" ");
    assert!(comparison.verdict == verdict && text.contains(line), "{text}");
}

#[test]
fn identical_runs_pass_every_kind_of_limit() {
    let limits =
        "ttft.p95=10%,itl.p95=10%,e2e.mean=5%,error_rate=1%,rare.ttft.p50=10%,us.itl.p50=5%";
    assert_gate(&[mix(10, healthy), mix(10, healthy)], limits, Pass, "PASS ttft.p95: +0.0%");
}

#[test]
fn a_rare_type_that_is_four_times_as_slow_is_a_regression() {
    let slower = |request: &Request| (healthy(request).0.max(160), 10);
    let line = "REGRESSION ttft.p95 of request rare on default: +300";
    assert_gate(&[mix(10, healthy), mix(10, slower)], "ttft.p95=10%", Regression, line);
}

#[test]
fn a_rare_type_whose_tokens_come_slower_is_a_regression() {
    let slower =
        |request: &Request| (healthy(request).0, if request.input_tokens == 10 { 40 } else { 10 });
    let line = "REGRESSION itl.p50 of request rare on default: +300.0%";
    assert_gate(&[mix(10, healthy), mix(10, slower)], "itl.p50=10%", Regression, line);
}

#[test]
fn a_region_that_slows_is_a_regression_though_the_other_speeds_up() {
    let run = |slow: u32| {
        mix(10, move |request| (if request.region == RegionId(slow) { 300 } else { 100 }, 10))
    };
    let runs = [run(0), run(1)];
    assert_gate(&runs, "ttft.p95=10%", Regression, "REGRESSION ttft.p95 of region us of default");
    assert_gate(&runs, "eu.ttft.p95=10%", Pass, "PASS ttft.p95 of region eu of default");
}

#[test]
fn replies_cut_to_30_percent_and_three_times_as_slow_do_not_pass() {
    let runs = [mix(40, healthy), mix(12, |request| (healthy(request).0, 30))];
    assert_gate(&runs, "e2e.p95=10%", Undecided, "UNDECIDED reply_length: -70.0%");
    assert_gate(&runs, "tpot.mean=10%", Regression, "REGRESSION tpot.mean: +200.0%");
}

/// Two runs of one load, of which the second has these answers.
fn turns_into(load: &str, answer: impl Fn(&Request) -> Answer + 'static) -> [Outcome; 2] {
    let setup = || Setup::new(&format!("[load]\n{load}\n[request]\noutput_tokens = 20"));
    let healthy = Answer::after_ms(60);
    let answer =
        move |request: &Request| if request.at.is_some() { answer(request) } else { healthy };
    [setup().run(), setup().answering(answer).run()]
}

#[test]
fn a_gateway_that_begins_to_buffer_streams_does_not_pass_on_their_speed() {
    let buffered = Answer::Stream { ttft: ms(250), itl: Micros(1), tokens_per_event: 1 };
    let runs = turns_into("concurrency = 4\nrequests = 100", move |_| buffered);
    for limit in ["itl.p95=10%", "tpot.mean=10%", "per_user_tokens_per_s=10%"] {
        assert_gate(&runs, limit, Undecided, "in this run, the streams were buffered");
    }
    assert_gate(&runs, "e2e.p95=10%", Pass, "PASS e2e.p95");
}

#[test]
fn a_base_that_was_buffered_makes_no_regression() {
    let buffered = Answer::Stream { ttft: ms(250), itl: Micros(1), tokens_per_event: 1 };
    let [healthy, buffered] = turns_into("concurrency = 4\nrequests = 100", move |_| buffered);
    assert_gate(
        &[buffered, healthy],
        "itl.p95=10%",
        Undecided,
        "in the base, the streams were buffered",
    );
}

#[test]
fn a_run_that_skipped_arrivals_does_not_pass_on_the_rest() {
    let load = "rate = 20\narrivals = 'constant'\nrequests = 200\nmax_in_flight = 8";
    let runs =
        turns_into(load, |_| Answer::Stream { ttft: ms(60), itl: ms(50), tokens_per_event: 1 });
    assert_gate(&runs, "ttft.p95=10%", Undecided, "the arrivals that were skipped");
}

#[test]
fn an_outage_that_users_waited_out_does_not_pass_on_its_few_errors() {
    let runs = turns_into("concurrency = 2\nrequests = 400", |request| match request.index {
        100 | 101 => Answer::Limit(secs(20)),
        _ => Answer::after_ms(60),
    });
    assert_gate(&runs, "ttft.p95=10%", Undecided, "the time that users waited after failures");
}

#[test]
fn a_fall_in_capacity_is_a_regression() {
    let sweep_under = |limit_ms: u64, micros_a_token: u64| {
        let rest = format!(
            "[load]\nconcurrency = 4\nrequests = 40\n\
             [slo]\nttft = {{ p50 = '{limit_ms}ms' }}\nbaseline = false"
        );
        let levels = vec![80.0, 84.0, 100.0, 104.0];
        let answer = move |request: &Request| Answer::Stream {
            ttft: Micros(micros_a_token * request.input_tokens),
            itl: ms(10),
            tokens_per_event: 1,
        };
        Setup::new(&rest)
            .study(Study::Sweep { axis: Axis::InputTokens, levels, skip: Default::default() })
            .answering(answer)
            .run()
    };
    let sweep = |micros_a_token| sweep_under(102, micros_a_token);
    let under_a_looser_slo = [sweep(1000), sweep_under(204, 2000)];
    assert_gate(&under_a_looser_slo, "capacity=10%", Undecided, "different SLOs");
    assert_gate(&[sweep(1000), sweep(1000)], "capacity=10%", Pass, "PASS capacity");
    assert_gate(&[sweep(1000), sweep(1250)], "capacity=10%", Regression, "-20.0% is past -10.0%");
    assert_gate(&[sweep(1000), sweep(2000)], "capacity=10%", Regression, "-100.0% is past -10.0%");
}

#[test]
fn smaller_events_do_not_make_slower_tokens_pass_on_itl() {
    let run = |itl, tokens_per_event| {
        Setup::new("[load]\nconcurrency = 4\nrequests = 100\n[request]\noutput_tokens = 24")
            .answering(move |_| Answer::Stream { ttft: ms(60), itl: ms(itl), tokens_per_event })
            .run()
    };
    let runs = [run(10, 4), run(15, 2)];
    let note = "events, which carried 4.0 tokens in the base and 2.0 in this run";
    assert_gate(&runs, "itl.p95=10%", Undecided, &format!("{note}: set the limit on tpot"));
    assert_gate(&runs, "ttft.p95=10%", Pass, &format!("{note}."));
    assert_gate(&[run(10, 4), run(10, 4)], "itl.p95=10%", Pass, "PASS itl.p95");
}

#[test]
fn a_lighter_load_does_not_pass_but_a_heavier_one_may() {
    let run =
        |users: u32| Setup::new(&format!("[load]\nconcurrency = {users}\nrequests = 100")).run();
    assert_gate(&[run(4), run(2)], "ttft.p95=10%", Undecided, "this run's load was lighter");
    assert_gate(&[run(2), run(4)], "ttft.p95=10%", Pass, "PASS ttft.p95");
}

//! Under a cap, load starts only once the probes have shown what a request can cost.

use super::*;

const UNAVAILABLE: Answer = Answer::Refuse(503, ErrorKind::ServerError);

fn capped(usd: f64, rest: &str) -> Setup {
    Setup::new(&format!("{PRICE}\n{rest}\n[budget]\nmax_spend = {usd}"))
}

#[test]
fn a_server_that_starts_late_is_waited_for() {
    let answer = |request: &Request| {
        if request.run_time < secs(40) { UNAVAILABLE } else { Answer::after_ms(60) }
    };
    let outcome = capped(1.0, "[load]\nconcurrency = 4\nrequests = 20").answering(answer).run();
    outcome.has(json!({"overall.requests.succeeded": 20, "spend_usd": outcome.bill_usd, "spend_unconfirmed_usd": 0}));
}

#[test]
fn one_that_never_answers_gets_no_load() {
    let outcome =
        capped(1.0, "[load]\nconcurrency = 4\nrequests = 20").answering(|_| UNAVAILABLE).run();
    outcome.has(json!({"stop_reason": "probe", "spend_usd": 0}));
    assert!(outcome.served.is_empty());
    assert_within(outcome.number("elapsed_s"), 50.0..=60.0);
}

#[test]
fn without_a_cap_its_failures_are_the_load_s_to_measure() {
    let outcome =
        Setup::new("[load]\nconcurrency = 4\nrequests = 20").answering(|_| UNAVAILABLE).run();
    outcome.has(json!({"stop_reason": "completed", "overall.requests.failed": 20}));
}

#[test]
fn what_is_added_only_to_the_real_prompt_is_reserved_too() {
    let rest = "[load]\nconcurrency = 100\nrequests = 100\n[request]\nprompt = 'What is your refund policy?'";
    let answer =
        |request: &Request| Answer::Adding(if request.input_tokens < 20 { 20_000 } else { 0 });
    capped(0.25, rest).answering(answer).run().has(json!({"stop_reason": "spend_cap"}));
}

#[test]
fn the_reserve_grows_when_more_is_added_and_the_run_goes_on() {
    let answer =
        |request: &Request| Answer::Adding(if request.is_from(secs(2)) { 5000 } else { 10 });
    let outcome = capped(2.0, "[load]\nconcurrency = 8").workers(2).answering(answer).run();
    outcome.has(json!({"stop_reason": "spend_cap", "spend_usd": outcome.bill_usd}));
    assert_within(outcome.bill_usd, 1.9..=2.0);
}

#[test]
fn a_cold_start_sends_one_request_until_its_reply_confirms_the_bound() {
    let rest = "[load]\nconcurrency = 100\nrequests = 100";
    let outcome = capped(0.2, rest).cold_start().answering(|_| Answer::Adding(5000)).run();
    assert_eq!(outcome.in_flight_at(ms(99)), 1);
    outcome.has(json!({"stop_reason": "spend_cap", "spend_usd": outcome.bill_usd}));
    assert_eq!(capped(5.0, rest).cold_start().run().peak_in_flight(), 99);
}

#[test]
fn retry_after_holds_the_next_probe_back() {
    let asked = std::cell::Cell::new(0);
    let answer = move |request: &Request| match asked.replace(asked.get() + 1) {
        0 => Answer::Limit(secs(6)),
        _ => {
            assert!(request.run_time >= secs(6));
            Answer::after_ms(60)
        }
    };
    capped(1.0, "[load]\nconcurrency = 1\nrequests = 5")
        .answering(answer)
        .run()
        .has(json!({"overall.requests.succeeded": 5}));
}

#[test]
fn a_server_that_refuses_a_short_limit_is_probed_with_the_real_one() {
    let rest = "[load]\nconcurrency = 1\nrequests = 5\n[request]\noutput_tokens = 2000";
    let answer = |request: &Request| match request.output_tokens {
        ..=1024 => Answer::Complain("max_tokens must be greater than thinking.budget_tokens"),
        _ => Answer::Stream { ttft: ms(60), itl: Micros(10), tokens_per_event: 100 },
    };
    for setup in [Setup::new(rest), capped(1.0, rest)] {
        setup.answering(answer).run().has(json!({"overall.requests.succeeded": 5}));
    }
}

#[test]
fn one_long_row_leaves_the_cap_usable() {
    for place in 0..6 {
        let row = |number| "Why? ".repeat(if number == place { 20_000 } else { 8 }) + "\n";
        let rest = "[load]\nconcurrency = 16\n[request]\ndataset = 'rows.txt'\noutput_tokens = 50";
        let outcome =
            capped(0.3, rest).file("rows.txt", &(0..3000).map(row).collect::<String>()).run();
        assert_within(outcome.bill_usd, 0.27..=0.3);
    }
}

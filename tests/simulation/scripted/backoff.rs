//! Users wait after failures, and that time is counted.

use super::*;

const FOUR_USERS: &str = "[load]\nconcurrency = 4\nduration = '30s'";

fn under_load(answer: Answer) -> impl Fn(&Request) -> Answer {
    move |request| if request.at.is_some() { answer } else { Answer::after_ms(60) }
}

#[test]
fn users_wait_as_long_as_retry_after_says() {
    let outcome = Setup::new(FOUR_USERS).answering(under_load(Answer::Limit(secs(4)))).run();
    outcome.has(json!({"overall.requests.failed": 4 * 8}));
    outcome.has_about("overall.backoff_share", 1.0);
}

#[test]
fn without_it_they_back_off_to_between_half_a_second_and_a_second() {
    let refusal = Answer::Refuse(503, ErrorKind::ServerError);
    let outcome = Setup::new(FOUR_USERS).answering(under_load(refusal)).run();
    assert_eq!(outcome.arrivals_in(0..40), 4 * 2);
    assert_within(outcome.arrivals_in(10_000..30_000), 4 * 20..=4 * 40);
}

#[test]
fn an_outage_shows_as_its_share_of_the_time_however_few_requests_meet_it() {
    let is_out = |request: &Request| request.is_from(ms(9950)) && !request.is_from(secs(15));
    let answer = move |request: &Request| {
        if is_out(request) { Answer::Limit(secs(6)) } else { Answer::after_ms(60) }
    };
    let outcome = Setup::new(FOUR_USERS).answering(answer).run();
    outcome.has(json!({"overall.requests.failed": 4}));
    assert_within(outcome.number("overall.backoff_share"), 0.199..=0.201);
}

#[test]
fn a_wait_with_nothing_left_to_send_is_not_counted() {
    let last_is_limited = |request: &Request| match request.at {
        Some(_) if request.index == 19 => Answer::Limit(secs(60)),
        _ => Answer::after_ms(60),
    };
    let outcome =
        Setup::new("[load]\nconcurrency = 2\nrequests = 20").answering(last_is_limited).run();
    outcome.has(json!({"overall.requests.failed": 1, "overall.backoff_share": 0}));
}

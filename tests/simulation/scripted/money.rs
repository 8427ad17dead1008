//! Nearly all of a cap is usable, and the report's spend is the endpoint's bill. The world itself
//! checks after every step that the bill is within the cap.

use super::*;

#[test]
fn a_cluster_of_users_can_use_95_percent_of_its_cap() {
    let rest = "[load]\nconcurrency = 48\nduration = '1m'\n[budget]\nmax_spend = 0.1";
    let outcome = Setup::new(&format!("{PRICE}\n{rest}")).workers(3).run();
    outcome.has(json!({
        "verdict": "inconclusive", "stop_reason": "spend_cap", "spend_usd": outcome.bill_usd,
    }));
    assert_within(outcome.bill_usd, 0.095..=0.1);
}

#[test]
fn a_rate_with_no_length_ends_properly_at_the_cap() {
    let rest = "[load]\nrate = 50\n[budget]\nmax_spend = 0.02";
    let outcome = Setup::new(&format!("{PRICE}\n{rest}")).workers(2).run();
    outcome.has(json!({
        "verdict": "no_slo", "stop_reason": "spend_cap", "spend_usd": outcome.bill_usd,
        "overall.goodput": 1,
    }));
    assert_within(outcome.bill_usd, 0.019..=0.02);
}

#[test]
fn an_hourly_price_is_one_bill_seen_three_ways() {
    let load = "[load]\nrate = 20\narrivals = 'constant'\nwarmup = '1s'\nduration = '10s'";
    let outcome = Setup::new(&format!("price = {{ per_hour = 3.6 }}\n{load}")).run();
    // A tenth of a cent a second buys 400 tokens in and 100 out.
    for (view, usd) in [("input", 2.5), ("output", 10.0), ("total", 2.0)] {
        outcome.has_about(&format!("overall.cost_per_million_tokens_usd.{view}"), usd);
    }
    assert_within(outcome.number("spend_usd"), 0.011..=0.001 * outcome.number("elapsed_s"));
}

#[test]
fn an_hourly_price_is_capped_with_time_to_drain() {
    let rest = "price = { per_hour = 3600 }\n[load]\nrate = 10\n[budget]\nmax_spend = 60";
    let outcome = Setup::new(rest).run();
    outcome.has(json!({"stop_reason": "spend_cap", "overall.requests.cancelled": 0}));
    // Five seconds are kept back, for a lease and the longest reply.
    assert_within(outcome.number("spend_usd"), 55.0..=55.5);
}

#[test]
fn ninety_percent_of_a_cap_is_usable_with_long_prompts_of_the_user_s_own() {
    // 2,800 tokens in and 5 out cost $0.00282, and the cap covers 40 requests for each of 10 users.
    let prompt = "Summarise the following report, and list its three main risks. ".repeat(178);
    let rest =
        format!("[load]\nconcurrency = 10\n[request]\nprompt = '{prompt}'\noutput_tokens = 5");
    let outcome = Setup::new(&format!("{PRICE}\n{rest}\n[budget]\nmax_spend = 1.13")).run();
    assert_within(outcome.bill_usd, 0.9 * 1.13..=1.13);
}

#[test]
fn a_short_outage_costs_nothing_and_the_run_goes_on() {
    let rest = "[load]\nconcurrency = 4\nduration = '10s'\n[budget]\nmax_spend = 0.03";
    let answer = |request: &Request| match request.is_from(secs(3)) && !request.is_from(secs(5)) {
        true => Answer::Refuse(503, ErrorKind::ServerError),
        false => Answer::after_ms(60),
    };
    let outcome = Setup::new(&format!("{PRICE}\n{rest}")).answering(answer).run();
    outcome.has(json!({"stop_reason": "completed", "spend_usd": outcome.bill_usd, "spend_unconfirmed_usd": 0}));
}

#[test]
fn replies_without_usage_are_estimated_and_their_worst_case_is_kept_apart() {
    let rest = "[load]\nrate = 10\nrequests = 50\n[budget]\nmax_spend = 1";
    let outcome = Setup::new(&format!("{PRICE}\n{rest}")).answering(|_| Answer::WithoutUsage).run();
    outcome.has_about("overall.cost_per_request_usd", 40e-6);
    assert_eq!(outcome.number("spend_estimated_usd"), outcome.number("spend_usd"));
    assert!(outcome.number("spend_unconfirmed_usd") > 50.0 * 256e-6);
}

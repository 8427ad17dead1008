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

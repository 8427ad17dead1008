//! The cap holds, nearly all of it is usable, and the report's spend is the server's bill.

use crate::harness::*;

scenarios!(
    a_cluster_uses_its_cap_and_no_more,
    a_load_with_no_end_ends_at_the_cap,
    a_raised_cap_carries_the_run_on,
    a_cap_too_small_for_the_probe_sends_nothing,
    an_overrun_halts_a_capped_run,
    an_hourly_price_is_one_bill_seen_three_ways,
    an_hourly_price_is_capped_too,
);

pub const PRICE: &str = "price = { input = 1, output = 136 }";

/// What the server would charge at `PRICE`.
pub fn bill(sim: &Sim) -> f64 {
    let truth = sim.truth();
    (truth.prompt_tokens + truth.completion_tokens * 136) as f64 / 1e6
}

fn a_cluster_uses_its_cap_and_no_more() {
    let sim = Sim::start("--ttft 200ms");
    let load = format!("{PRICE}\n[load]\nconcurrency = 48\nduration = '1m'");
    let report = run(&sim.profile(&load), "--workers 3 --max-spend 0.5");
    report.agrees_with(&sim).has(json!({
        "verdict": "inconclusive", "stop_reason": "spend_cap", "spend_usd": bill(&sim),
    }));
    assert_within(bill(&sim), 0.475..=0.5);
}

fn a_load_with_no_end_ends_at_the_cap() {
    let sim = Sim::start("");
    let report =
        run(&sim.profile(&format!("{PRICE}\n[load]\nrate = 50")), "--workers 2 --max-spend 0.1");
    report.has(json!({"verdict": "no_slo", "stop_reason": "spend_cap", "spend_usd": bill(&sim)}));
    report.has(json!({"overall.goodput": 1}));
    assert_within(bill(&sim), 0.075..=0.1);
}

fn a_raised_cap_carries_the_run_on() {
    let sim = Sim::start("");
    let load = format!("{PRICE}\n[load]\nconcurrency = 4\nrequests = 100");
    let capped = run(&sim.profile(&load), "--max-spend 0.05");
    capped.has(json!({"stop_reason": "spend_cap"}));
    capped.home.spawn("resume out").exits(3).says("--max-spend");
    capped.home.spawn("resume out --max-spend 0.01").exits(2).says("raise");
    assert_within(bill(&sim), ..=0.05);
    capped.home.spawn("resume out --max-spend 1").report().agrees_with(&sim).has(json!({
        "verdict": "no_slo", "overall.requests.succeeded": 100,
        "max_spend_usd": 1, "spend_usd": bill(&sim),
    }));
}

fn a_cap_too_small_for_the_probe_sends_nothing() {
    let sim = Sim::start("");
    let report = run(&sim.profile(&format!("{PRICE}\n[load]\nrate = 5")), "--max-spend 0.001");
    report.has(json!({"verdict": "inconclusive", "stop_reason": "spend_cap", "spend_usd": 0}));
    assert_eq!(sim.truth().started, 0);
}

fn an_overrun_halts_a_capped_run() {
    let sim = Sim::start("");
    let load =
        format!("{PRICE}\n[load]\nrate = 10\nduration = '1m'\n[request]\noutput_tokens = 50");
    let running = Home::new().run(&sim.profile(&load), "--max-spend 50");
    sim.wait_for_more(5);
    sim.fail_with("ignore-limit");
    let report = running.report();
    report.finds("overrun").has(json!({"verdict": "inconclusive", "stop_reason": "overrun"}));
}

fn an_hourly_price_is_one_bill_seen_three_ways() {
    let sim = Sim::start("");
    let load =
        "price = { per_hour = 3.6 }\n[load]\nrate = 20\narrivals = 'constant'\nduration = '4s'";
    let report = run(&sim.profile(load), "");
    report.says("views of one bill");
    let per_million = |view| report.number(&format!("overall.cost_per_million_tokens_usd.{view}"));
    let steady = report.number("overall.steady_output_tokens_per_s");
    assert_within(steady, 75.0..=101.0);
    assert_within(per_million("output") * steady, 999.0..1001.0);
    assert_within(per_million("output") / per_million("input"), 3.99..4.01);
    assert_within(per_million("output") / per_million("total"), 4.99..5.01);
    assert_within(report.number("spend_usd"), 0.004..=0.001 * report.number("elapsed_s"));
}

fn an_hourly_price_is_capped_too() {
    let sim = Sim::start("");
    let load = "price = { per_hour = 3600 }\n[load]\nrate = 10\nduration = '1m'\ntimeout = '2s'";
    let report = run(&sim.profile(load), "--max-spend 10 --set cold_start=true");
    report.has(json!({"stop_reason": "spend_cap"}));
    assert_within(report.number("spend_usd"), 5.0..=10.0);
    assert_within(report.requests("succeeded"), 1..);
}

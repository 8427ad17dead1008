//! The cap holds, and the report's spend is the server's bill.

use crate::harness::*;

#[test]
fn a_cluster_keeps_to_its_cap() {
    let sim = Sim::start("--ttft 50ms");
    let load = format!("{PRICE}\n[load]\nconcurrency = 24\nduration = '10m'");
    run(&sim.profile(&load), "--workers 3 --max-spend 0.2").agrees_with(&sim).has(json!({
        "verdict": "inconclusive", "stop_reason": "spend_cap", "spend_usd": sim.bill(),
    }));
    assert_within(sim.bill(), ..=0.2);
}

#[test]
fn a_load_with_no_end_ends_at_the_cap() {
    let sim = Sim::start("");
    let load = format!("{PRICE}\n[load]\nconcurrency = 2");
    let report = run(&sim.profile(&load), "--max-spend 0.05");
    report.has(json!({"verdict": "no_slo", "stop_reason": "spend_cap", "spend_usd": sim.bill()}));
    assert_within(sim.bill(), ..=0.05);
}

fn stopped_by_its_cap(sim: &Sim) -> Home {
    let load = format!("{PRICE}\n[load]\nconcurrency = 4\nrequests = 100");
    let report = run(&sim.profile(&load), "--max-spend 0.05");
    report.has(json!({"stop_reason": "spend_cap"})).home.clone()
}

#[test]
fn a_run_at_its_cap_sends_nothing_more_when_resumed() {
    let sim = Sim::start("");
    let (home, started) = (stopped_by_its_cap(&sim), sim.truth().started);
    home.spawn("resume out").exits(3).says("--max-spend");
    home.spawn("resume out --max-spend 0.01").exits(2).says("raise");
    assert_eq!(sim.truth().started, started);
}

#[test]
fn a_raised_cap_carries_the_run_on() {
    let sim = Sim::start("");
    let report = stopped_by_its_cap(&sim).spawn("resume out --max-spend 1").report();
    report.agrees_with(&sim).has(json!({
        "verdict": "no_slo", "overall.requests.succeeded": 100,
        "max_spend_usd": 1, "spend_usd": sim.bill(),
    }));
}

#[test]
fn a_cap_too_small_for_the_probe_sends_nothing() {
    let sim = Sim::start("");
    let report = run(&sim.profile(&format!("{PRICE}\n{ENDLESS}")), "--max-spend 0.0001");
    report.has(json!({"verdict": "inconclusive", "stop_reason": "spend_cap", "spend_usd": 0}));
    assert_eq!(sim.truth().started, 0);
}

#[test]
fn an_overrun_halts_a_capped_run() {
    let sim = Sim::start("");
    let load = format!("{PRICE}\n{ENDLESS}\n[request]\noutput_tokens = 50");
    let running = Home::new().run(&sim.profile(&load), "--max-spend 5000");
    sim.wait_for_more(24);
    sim.fail_with("ignore-limit");
    let report = running.report();
    report.finds("overrun").has(json!({"verdict": "inconclusive", "stop_reason": "overrun"}));
}

#[test]
fn an_hourly_price_needs_no_cap_and_is_charged_for_the_runs_time() {
    let sim = Sim::start("--ttft 100ms");
    let rest = "price = { per_hour = 3600 }\n[load]\nconcurrency = 1\nrequests = 5";
    let report = run(&sim.profile(rest), "");
    report.has(json!({"overall.requests.succeeded": 5}));
    assert_within(report.number("spend_usd"), 0.1..=report.number("elapsed_s"));
}

#[test]
fn an_unstreamed_load_streams_its_first_probe_so_that_it_can_be_cut() {
    let sim = Sim::start("--itl 100ms");
    sim.fail_with("ignore-limit");
    let report = run(&sim.profile(&format!("{PRICE}\n{ENDLESS}")), "--max-spend 1 --no-stream");
    report.has(json!({"stop_reason": "probe"})).says("output limit");
    // One for each name of the output limit.
    assert_eq!((sim.truth().started, sim.truth().completed), (2, 0));
}

//! Every way an endpoint fails is a typed failure, and stop rules end a lost cause.

use crate::harness::*;

fn fails_as(fault: &str, kind: &str) {
    let sim = Sim::start(&format!("--itl 20ms --fault {fault}"));
    // Only a fault that never ends gets a short timeout, so that a slow machine cannot cause one.
    let timeout = if kind == "timeout" { "500ms" } else { "10m" };
    let load = format!("[load]\nconcurrency = 1\nrequests = 1\ntimeout = '{timeout}'");
    let report = run(&sim.profile(&load), COLD);
    assert_eq!(report.failures(), [kind]);
    assert_eq!(report.requests("failed") + report.requests("unknown"), 1);
    report.has(json!({"verdict": "inconclusive", "overall.e2e_ms.count": 0}));
    sim.wait_for_in_flight(0);
}

#[test]
fn a_500_is_a_server_error() {
    fails_as("500", "server_error");
}

#[test]
fn a_503_is_a_server_error() {
    fails_as("503", "server_error");
}

#[test]
fn a_429_is_a_rate_limit() {
    fails_as("429", "rate_limited");
}

#[test]
fn a_401_is_a_rejected_key() {
    fails_as("401", "auth");
}

#[test]
fn a_307_is_a_redirect() {
    fails_as("redirect", "redirect");
}

#[test]
fn a_web_page_is_malformed() {
    fails_as("html", "malformed");
}

#[test]
fn an_empty_body_is_a_cut_stream() {
    fails_as("empty", "cut_stream");
}

#[test]
fn an_error_before_any_text_is_an_error_in_the_stream() {
    fails_as("error-before-text", "error_in_stream");
}

#[test]
fn an_error_after_some_text_is_an_error_in_the_stream() {
    fails_as("error-after-text", "error_in_stream");
}

#[test]
fn a_body_with_no_proper_end_is_a_cut_stream() {
    fails_as("cut", "cut_stream");
}

#[test]
fn a_reset_in_mid_reply_is_a_cut_stream() {
    fails_as("reset", "cut_stream");
}

#[test]
fn silence_before_any_text_times_out() {
    fails_as("stall-before-text", "timeout");
}

#[test]
fn silence_after_some_text_times_out() {
    fails_as("stall-after-text", "timeout");
}

#[test]
fn endless_keep_alives_time_out() {
    fails_as("drip-keepalives", "timeout");
}

#[test]
fn endless_tokens_are_an_overrun() {
    fails_as("drip-tokens", "overrun");
}

#[test]
fn an_endless_line_is_too_large() {
    fails_as("endless-line", "too_large");
}

#[test]
fn a_redirect_is_not_followed() {
    let elsewhere = Sim::start("");
    let status = format!("307 Moved\r\nlocation: {}/chat/completions", elsewhere.url());
    let mock = Mock::start(move |_, _| http(&status, "text/plain", ""));
    let report = run(&profile(&mock.url, &format!("api_key = 'stay-here'\n{ENDLESS}")), "");
    report.has(json!({"stop_reason": "probe"})).says("redirect");
    assert_eq!(elsewhere.truth().connections, 0);
}

#[test]
fn an_endpoint_that_goes_away_fails_the_rest_of_the_run() {
    let port = ClosedPort::new();
    let sim = Sim::start(&format!("--listen {} --fault stall-before-text=50%", port.address()));
    let rest = "[load]\nconcurrency = 10\nrequests = 30\n[slo]\nerror_rate = '25%'";
    let running = Home::new().run(&sim.profile(rest), COLD);
    // Every other request stalls, so the run cannot end by itself.
    sim.wait_for_in_flight(10);
    drop(sim);
    let report = running.report();
    report.has(json!({"verdict": "fail", "overall.requests.scheduled": 30})).says("refused");
}

/// An endless run whose endpoint begins to fail once the load is on.
fn fails_later(fault: &str, rules: &str) -> Report {
    let sim = Sim::start("--ttft 50ms");
    let running = Home::new().run(&sim.profile(&format!("{ENDLESS}\n{rules}")), "");
    sim.wait_for_more(24);
    sim.fail_with(fault);
    let report = running.report();
    report.brackets(&sim);
    report
}

#[test]
fn a_spent_quota_stops_the_run() {
    fails_later("quota", "").has(json!({"verdict": "inconclusive", "stop_reason": "quota"}));
}

#[test]
fn a_rejected_key_stops_the_run() {
    let report = fails_later("401", "[stop]\nrejected_key_grace = '1s'");
    report.has(json!({"verdict": "inconclusive", "stop_reason": "key_rejected"}));
}

#[test]
fn an_error_rate_stops_the_run_and_names_the_error() {
    let report = fails_later("503", "[stop]\nerror_rate = '50%'\nerror_window = '1s'");
    report
        .has(json!({"verdict": "inconclusive", "stop_reason": "error_rate"}))
        .says("server_error");
}

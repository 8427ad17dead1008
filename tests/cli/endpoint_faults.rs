//! Every way an endpoint fails is a typed failure in bounded time, and stop rules end a lost cause.

use crate::harness::*;

scenarios!(
    each_fault_has_its_kind,
    a_redirect_is_not_followed,
    an_endpoint_that_goes_away_fails_everything,
    a_spent_quota_stops_the_run,
    a_rejected_key_stops_the_run_after_its_grace,
    an_error_rate_stops_the_run,
    a_missed_slo_stops_the_run,
);

fn each_fault_has_its_kind() {
    let faults = [
        ("500", "server_error"),
        ("503", "server_error"),
        ("429", "rate_limited"),
        ("401", "auth"),
        ("redirect", "redirect"),
        ("html", "malformed"),
        ("empty", "cut_stream"),
        ("error-before-text", "error_in_stream"),
        ("error-after-text", "error_in_stream"),
        ("cut", "cut_stream"),
        ("reset", "cut_stream"),
        ("stall-before-text", "timeout"),
        ("stall-after-text", "timeout"),
        ("drip-keepalives", "timeout"),
        ("drip-tokens", "overrun"),
        ("endless-line", "too_large"),
    ];
    let types = faults.map(|(fault, _)| {
        format!(
            "[[request]]\nname = '{fault}'\noutput_tokens = 5\nheaders.x-sim-fault = '{fault}'\n"
        )
    });
    let sim = Sim::start("--itl 20ms");
    let load = format!("[load]\nrate = 50\nrequests = {}\ntimeout = '8s'", faults.len());
    let report = run(&sim.profile(&format!("{load}\n{}", types.concat())), "--set cold_start=true");
    let kinds =
        faults.map(|(fault, _)| (fault, report.at(&format!("by_request.{fault}.errors")).clone()));
    assert_eq!(kinds, faults.map(|(fault, kind)| (fault, json!({kind: 1}))));
    report.has(json!({"verdict": "inconclusive", "overall.e2e_ms.count": 0, "overall.goodput": 0}));
    sim.wait_for_in_flight(0);
}

fn a_redirect_is_not_followed() {
    let elsewhere = Sim::start("");
    let status = format!("307 Moved\r\nlocation: {}/chat/completions", elsewhere.url());
    let mock = Mock::start(move |_, _| http(&status, "text/plain", ""));
    let report =
        run(&profile(&mock.url, "api_key = 'stay-here'\n[load]\nrate = 5\nrequests = 5"), "");
    report.has(json!({"stop_reason": "probe"})).says("redirect");
    assert_eq!(elsewhere.truth().connections, 0);
}

fn an_endpoint_that_goes_away_fails_everything() {
    let port = ClosedPort::new();
    let sim = Sim::start(&format!("--listen {}", port.address()));
    let running = Home::new().run(
        &sim.profile(
            "[load]\nrate = 20\nrequests = 60\n[slo]\nerror_rate = '5%'\nbaseline = false",
        ),
        "",
    );
    sim.wait_for_more(10);
    drop(sim);
    let report = running.report();
    report.has(json!({"verdict": "fail", "overall.requests.scheduled": 60})).says("refused");
    assert_within(report.count("overall.errors.connect"), 10..);
}

/// A long run whose endpoint begins to fail after a good start.
fn fails_later(fault: &str, rules: &str) -> Report {
    let sim = Sim::start("--stall 300ms");
    let running =
        Home::new().run(&sim.profile(&format!("[load]\nrate = 20\nduration = '80s'\n{rules}")), "");
    sim.wait_for_more(10);
    sim.fail_with(fault);
    let report = running.report();
    assert_eq!(report.sent(), sim.truth().started);
    report
}

fn a_spent_quota_stops_the_run() {
    fails_later("quota", "").has(json!({"verdict": "inconclusive", "stop_reason": "quota"}));
}

fn a_rejected_key_stops_the_run_after_its_grace() {
    let report = fails_later("401", "[stop]\nrejected_key_grace = '2s'");
    report.has(json!({"verdict": "inconclusive", "stop_reason": "key_rejected"}));
    assert_within(report.count("overall.errors.auth"), 15..);
}

fn an_error_rate_stops_the_run() {
    let report = fails_later("503", "[stop]\nerror_rate = '50%'\nerror_window = '2s'");
    report
        .has(json!({"verdict": "inconclusive", "stop_reason": "error_rate"}))
        .says("server_error");
}

fn a_missed_slo_stops_the_run() {
    let rules = "[slo]\nttft = { p50 = '250ms' }\nbaseline = false\n[stop]\nslo_missed_for = '2s'";
    fails_later("stall-before-text", rules)
        .has(json!({"verdict": "fail", "stop_reason": "slo_missed"}));
}

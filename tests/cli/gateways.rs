//! Reaching an endpoint as a company's users do: its key, its proxy, its models and its quota.

use std::collections::BTreeSet;

use crate::harness::*;

const TWO_REQUESTS: &str = "[load]\nconcurrency = 1\nrequests = 2";
const KEY_COMMAND: &str = "api_key_command = ['sh', '-c', 'touch ran; cat token']";

#[test]
fn a_profile_s_key_command_runs_only_when_allowed_and_never_for_an_estimate() {
    let (home, sim) = (Home::new(), Sim::start("--api-key from-the-command"));
    home.write("token", "from-the-command\n");
    let profile = sim.profile(&format!("{KEY_COMMAND}\n{TWO_REQUESTS}"));
    home.run(&profile, "").exits(2).says("--allow-commands").says("cat token");
    home.spawn("estimate profile.toml").exits(0);
    assert!(!home.path("ran").exists());
    let report = home.run(&profile, "--allow-commands").report();
    report.has(json!({"overall.requests.succeeded": 2}));
    std::fs::remove_file(home.path("ran")).unwrap();
    home.spawn("report out").exits(0);
    assert!(!home.path("ran").exists());
}

#[test]
fn a_rejected_key_is_fetched_again() {
    let home = Home::new();
    let server =
        Mock::start(|seen, number| match number < 5 || seen.head.contains("Bearer second") {
            true => chat_stream("Hello"),
            false => http("401 Unauthorized", "application/json", "{}"),
        });
    home.write("token", "first");
    let mut running =
        home.run(&profile(&server.url, &format!("{KEY_COMMAND}\n{ENDLESS}")), "--allow-commands");
    wait_until("the first key is rejected", || server.seen().len() > 5);
    home.write("token", "second");
    wait_until("the second key is sent", || {
        server.seen().iter().any(|seen| seen.head.contains("Bearer second"))
    });
    running.signal(Signal::SIGINT);
    running.report().says("a credential changed");
}

#[test]
fn a_key_command_that_fails_is_named_before_anything_is_sent() {
    let sim = Sim::start("");
    let profile = sim.profile(&format!("{KEY_COMMAND}\n{TWO_REQUESTS}"));
    Home::new()
        .run(&profile, "--allow-commands")
        .exits(2)
        .says("the key command `sh` failed")
        .says("token");
    assert_eq!(sim.truth().started, 0);
}

#[test]
fn a_proxy_variable_is_followed_and_announced_without_its_password() {
    let (home, proxy) = (Home::new(), Mock::start(|_, _| chat_stream("Hello")));
    let variable = proxy.url.replace("://", "://me:hunter2-hunter2@").replace("/v1", "");
    home.write("profile.toml", &profile("http://llm.test/v1", TWO_REQUESTS));
    let report =
        home.spawn_with(&[("HTTP_PROXY", &variable)], "run profile.toml --out out").report();
    report.has(json!({"overall.requests.succeeded": 2})).says("as HTTP_PROXY says");
    assert!(!report.file("summary.json").contains("hunter2"));
    let head = &proxy.seen()[0].head;
    assert!(
        head.starts_with("POST http://llm.test/v1/") && head.contains("proxy-authorization: Basic"),
        "{head}"
    );
}

#[test]
fn with_no_model_the_only_one_is_used_and_a_wrong_one_shows_the_list() {
    let (one, two) = (Sim::start("--model only"), Sim::start("--model first --model second"));
    let run = |sim: &Sim, flags: &str| {
        Home::new().spawn(&format!("run --url {} --requests 1 --out out {flags}", sim.url()))
    };
    run(&one, "").report().has(json!({"contract.endpoints.default.model": "only"}));
    run(&two, "").exits(2).says("the server lists first, second");
    run(&two, "--model third").report().says("The server lists first, second");
}

#[test]
fn flags_give_a_dataset_an_slo_a_header_and_an_hourly_price_and_ids_match_the_records() {
    let (home, server) = (Home::new(), Mock::start(|_, _| chat_stream("Hello")));
    home.write("chat.jsonl", r#"{"turns": ["One?", "Two?"]}"#);
    let flags = "--dataset chat.jsonl --slo e2e.p50=1m --price-per-hour 2 --header x-ids:{{session}}/{{request}}";
    let report = home
        .spawn(&format!("run --url {} --model m --requests 6 --out out {flags}", server.url))
        .report();
    report.has(json!({"verdict": "pass"}));
    assert!(report.number("spend_usd") > 0.0);
    let text = |record: &Value, field: &str| record[field].as_str().unwrap().to_owned();
    let records = report.records_of("measured");
    let distinct =
        |field| records.iter().map(|record| text(record, field)).collect::<BTreeSet<_>>().len();
    assert_eq!((distinct("session"), distinct("request_id")), (3, 6));
    for record in &records {
        let header = format!("x-ids: {}/{}", text(record, "session"), text(record, "request_id"));
        assert_eq!(server.seen().iter().filter(|seen| seen.head.contains(&header)).count(), 1);
    }
}

#[test]
fn the_quota_is_stated_with_the_limit_that_was_the_bound() {
    for (limits, bound) in [
        ("--request-limit 12 --token-limit 90000", "requests"),
        ("--request-limit 900 --token-limit 700", "tokens"),
    ] {
        let sim = Sim::start(&format!("{limits} --limit-window 1h"));
        let load =
            "[load]\nconcurrency = 40\nrequests = 40\ntimeout = '5s'\n[slo]\nbaseline = false";
        let report = run(&sim.profile(load), "");
        report
            .finds("quota")
            .has(json!({"quota.0.bound": bound, "quota.0.limits.0.unit": "requests"}));
        assert_eq!(report.count("quota.0.rate_limited"), report.requests("failed"));
    }
}

#[test]
fn unchecked_tls_is_shown_in_the_report() {
    let sim = Sim::start("--tls");
    run(&sim.profile(TWO_REQUESTS), "--insecure")
        .finds("tls_unchecked")
        .has(json!({"overall.requests.succeeded": 2}));
}

#[test]
fn retries_are_real_attempts_that_the_endpoint_counts() {
    let server = Mock::start(|_, number| match number % 3 {
        2 => chat_stream("Hello"),
        _ => http("503 Busy\r\nretry-after-ms: 20", "application/json", "{}"),
    });
    let report = run(&profile(&server.url, TWO_REQUESTS), &format!("{COLD} --retries 2"));
    report
        .finds("retries")
        .has(json!({"overall.requests.succeeded": 2, "overall.attempts.sent": 6}));
    assert_eq!(server.seen().len(), 6);
    assert_within(report.number("overall.ttft_ms.min"), 40.0..);
}

#[test]
fn a_probe_that_gets_408_is_tried_again() {
    let server = Mock::start(|_, number| match number {
        0 => http("408 Request Timeout", "application/json", "{}"),
        _ => chat_stream("Hello"),
    });
    let report = run(&profile(&server.url, TWO_REQUESTS), "");
    report.has(json!({"overall.requests.succeeded": 2}));
    assert_eq!(report.records_of("probe")[0]["error"], "timeout");
}

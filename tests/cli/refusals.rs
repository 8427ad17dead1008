//! Mistakes end quickly, with their cause, and before any load.

use crate::harness::*;

scenarios!(
    bad_input_sends_nothing,
    a_wrong_url_model_or_key_fails_the_probe,
    a_refused_connection_fails_the_probe,
    the_probe_finds_the_limit_field,
    a_server_that_ignores_the_limit_gets_no_capped_run,
    missing_workers_end_the_wait,
    too_few_open_files_are_said_first,
);

const LOAD: &str = "[load]\nconcurrency = 2\nrequests = 10";

fn bad_input_sends_nothing() {
    let sim = Sim::start("");
    let priced = format!("price = {{ input = 1, output = 2 }}\n{LOAD}");
    let keyed = format!("api_key_env = 'NOT_SET'\n{LOAD}");
    for (rest, flags, words) in [
        ("[load]\nconcurency = 2\nrequests = 4", "", &["profile.toml:5", "concurrency"][..]),
        ("[load]\nrate = 2\nduration = 30", "", &["profile.toml:6", "30s"]),
        ("[load]\nrate = 2\nconcurrency = 2\nrequests = 4", "", &["rate", "concurrency"]),
        ("[load]\ntrace = 'gone.csv'", "", &["gone.csv"]),
        (&priced, "", &["max_spend", "$"]),
        (&keyed, "", &["NOT_SET"]),
        (LOAD, "--max-spend 1", &["price"]),
        (LOAD, "--set load.rat=3", &["rate"]),
        (LOAD, "--workers eu=1 --set endpoint.region.europe.model=other", &["europe"]),
        (LOAD, "--workers 0", &["--workers"]),
        (LOAD, "--listen 127.0.0.1:0 --expect 1 --key profile.toml", &["keygen"]),
    ] {
        let refused = Home::new().run(&sim.profile(rest), flags).exits(2);
        words.iter().for_each(|word| _ = refused.says(word));
        assert!(!refused.home.path("out").exists());
    }
    assert_eq!(sim.truth().connections, 0);
}

fn a_wrong_url_model_or_key_fails_the_probe() {
    let sim = Sim::start("--model sim --api-key right-key");
    let profile = sim.profile(&format!("api_key = 'right-key'\n{LOAD}"));
    for (mistake, cause) in [
        (format!("--url {}/nowhere", sim.origin()), "not_found"),
        ("--model other".into(), "other"),
        ("--set endpoint.api_key=wrong-key".into(), "auth"),
    ] {
        let report = run(&profile, &mistake);
        report.has(json!({"verdict": "inconclusive", "stop_reason": "probe"})).says(cause);
        report.has(json!({"overall.ttft_ms.p50": null}));
    }
    assert_within(sim.truth().started, ..=3);
}

fn a_refused_connection_fails_the_probe() {
    let port = ClosedPort::new();
    let report = run(&profile(&format!("http://{}/v1", port.address()), LOAD), "");
    report.has(json!({"verdict": "inconclusive", "stop_reason": "probe"})).says("refused");
}

fn the_probe_finds_the_limit_field() {
    for flags in
        ["max_tokens", "max_completion_tokens", "max_completion_tokens --reject-other-limit"]
    {
        let sim = Sim::start(&format!("--default-output 40 --limit-field {flags}"));
        let priced = format!("price = {{ input = 1, output = 2 }}\n{LOAD}");
        let report = run(&sim.profile(&priced), "--max-spend 1");
        report.has(json!({"verdict": "no_slo", "overall.tokens.output": 50}));
    }
}

fn a_server_that_ignores_the_limit_gets_no_capped_run() {
    let sim = Sim::start("--fault ignore-limit");
    let priced = format!("price = {{ input = 1, output = 2 }}\n{LOAD}");
    let report = run(&sim.profile(&priced), "--max-spend 1");
    report.has(json!({"stop_reason": "probe"})).says("no spend cap can hold");
    assert_within(sim.truth().started, ..=3);
}

fn missing_workers_end_the_wait() {
    let (cluster, sim) = (Cluster::new(), Sim::start(""));
    let report = cluster.run(&sim.profile(LOAD), "eu=2 --wait 1s").report();
    report.has(json!({"stop_reason": "no_workers"})).says("0 of 2 in eu");
    cluster.join("status").exits(2).says("no coordinator answers");
}

fn too_few_open_files_are_said_first() {
    let (home, sim) = (Home::new(), Sim::start(""));
    home.write("profile.toml", &sim.profile("[load]\nconcurrency = 500\nrequests = 500"));
    let mut limited = home.command_after("ulimit -n 128", "run profile.toml --out out");
    home.start(&mut limited).report().says("ulimit");
    assert_eq!(sim.truth().connections, 0);
}

//! Mistakes end quickly, with their cause, and before any load.

use crate::harness::*;

const LOAD: &str = "[load]\nconcurrency = 2\nrequests = 10";

#[track_caller]
fn is_refused(rest: &str, flags: &str, words: &[&str]) {
    let sim = Sim::start("");
    let refused = Home::new().run(&sim.profile(rest), flags).exits(2);
    words.iter().for_each(|word| _ = refused.says(word));
    assert!(!refused.home.path("out").exists());
    assert_eq!(sim.truth().connections, 0);
}

#[test]
fn a_misspelt_key_gets_its_line_and_the_right_name() {
    is_refused("[load]\nconcurency = 2\nrequests = 4", "", &["profile.toml:5", "concurrency"]);
}

#[test]
fn a_time_needs_its_unit() {
    is_refused("[load]\nrate = 2\nduration = 30", "", &["profile.toml:6", "30s"]);
}

#[test]
fn a_load_is_a_rate_or_users_and_not_both() {
    is_refused("[load]\nrate = 2\nconcurrency = 2\nrequests = 4", "", &["rate", "concurrency"]);
}

#[test]
fn a_missing_trace_is_named() {
    is_refused("[load]\ntrace = 'gone.csv'", "", &["gone.csv"]);
}

#[test]
fn a_priced_run_needs_a_cap() {
    is_refused(&format!("{PRICE}\n{LOAD}"), "", &["max_spend", "$"]);
}

#[test]
fn a_missing_variable_is_named() {
    is_refused(&format!("api_key_env = 'NOT_SET'\n{LOAD}"), "", &["NOT_SET"]);
}

#[test]
fn a_cap_needs_a_price() {
    is_refused(LOAD, "--max-spend 1", &["price"]);
}

#[test]
fn a_misspelt_override_gets_the_right_name() {
    is_refused(LOAD, "--set load.rat=3", &["rate"]);
}

#[test]
fn a_region_with_no_worker_is_named() {
    is_refused(LOAD, "--workers eu=1 --set endpoint.region.europe.model=other", &["europe"]);
}

#[test]
fn a_run_needs_a_worker() {
    is_refused(LOAD, "--workers 0", &["--workers"]);
}

#[test]
fn a_file_that_is_no_cluster_key_points_to_keygen() {
    is_refused(LOAD, "--listen 127.0.0.1:0 --expect 1 --key profile.toml", &["keygen"]);
}

#[track_caller]
fn fails_the_probe(profile: &str, flags: &str, cause: &str) {
    let report = run(profile, flags);
    report.has(json!({"verdict": "inconclusive", "stop_reason": "probe"})).says(cause);
    assert!(report.records.iter().all(|record| record["phase"] == "probe"));
}

#[test]
fn a_wrong_path_fails_the_probe() {
    let sim = Sim::start("");
    fails_the_probe(&profile(&format!("{}/nowhere", sim.origin()), LOAD), "", "not_found");
}

#[test]
fn a_wrong_model_fails_the_probe() {
    let sim = Sim::start("--model sim");
    fails_the_probe(&sim.profile(LOAD), "--model other", "other");
}

#[test]
fn a_wrong_key_fails_the_probe() {
    let sim = Sim::start("--api-key right-key");
    fails_the_probe(&sim.profile(LOAD), "--set endpoint.api_key=wrong-key", "auth");
}

#[test]
fn a_refused_connection_fails_the_probe() {
    let port = ClosedPort::new();
    fails_the_probe(&profile(&format!("http://{}/v1", port.address()), LOAD), "", "refused");
}

fn keeps_to_the_limit(sim_flags: &str) {
    let sim = Sim::start(&format!("--default-output 40 {sim_flags}"));
    let report = run(&sim.profile(&format!("{PRICE}\n{LOAD}")), "--max-spend 1");
    report.has(json!({"verdict": "no_slo", "overall.tokens.output": 50}));
}

#[test]
fn the_probe_finds_that_a_server_reads_max_tokens() {
    keeps_to_the_limit("--limit-field max_tokens");
}

#[test]
fn the_probe_finds_that_a_server_reads_max_completion_tokens() {
    keeps_to_the_limit("--limit-field max_completion_tokens");
}

#[test]
fn the_probe_finds_that_a_server_rejects_max_tokens() {
    keeps_to_the_limit("--limit-field max_completion_tokens --reject-other-limit");
}

#[test]
fn a_server_that_ignores_the_limit_gets_no_capped_run() {
    let sim = Sim::start("--fault ignore-limit");
    let profile = sim.profile(&format!("{PRICE}\n{LOAD}"));
    fails_the_probe(&profile, "--max-spend 1", "no spend cap can hold");
}

#[test]
fn missing_workers_end_the_wait() {
    let (cluster, sim) = (Cluster::new(), Sim::start(""));
    let report = cluster.run(&sim.profile(LOAD), "eu=2 --wait 1s").report();
    report.has(json!({"stop_reason": "no_workers"})).says("0 of 2 in eu");
}

#[test]
fn status_says_when_there_is_no_coordinator() {
    Cluster::new().join("status").exits(2).says("no coordinator answers");
}

#[test]
fn our_own_want_of_files_in_an_open_loop_fails_no_endpoint() {
    let (sim, home) = (Sim::start("--ttft 3s"), Home::new());
    let load =
        "--rate 200 --requests 200 --output-tokens 2 --slo ttft.p95=1m --set slo.baseline=false";
    let command =
        format!("run --url {} --model sim {load} --set cold_start=true --out out", sim.url());
    let report = home.start(&mut home.command_after("ulimit -n 100", &command)).report();
    report.has(json!({"verdict": "inconclusive", "overall.requests.failed": 0}));
}

#[test]
fn too_few_open_files_are_said_first() {
    let (home, sim) = (Home::new(), Sim::start(""));
    home.write("profile.toml", &sim.profile("[load]\nconcurrency = 500\nrequests = 500"));
    let mut limited = home.command_after("ulimit -n 128", "run profile.toml --out out");
    home.start(&mut limited).report().says("ulimit");
    assert_eq!(sim.truth().connections, 0);
}

//! Each command's plain use, and the exit statuses.

use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

#[test]
fn the_demo_runs_two_regions() {
    let shorter = "--set load.duration=1s --set load.rate=10 --set load.arrivals=constant \
        --set load.warmup=unset --set slo=unset --set request.*.input_tokens=50";
    Home::new().spawn(&format!("demo --out out {shorter}")).report().has(json!({
        "stop_reason": "completed", "overall.requests.failed": 0,
        "by_region.eu.requests.scheduled": 5, "by_region.us.requests.scheduled": 5,
    }));
}

#[test]
fn the_starter_profile_runs() {
    let (home, sim) = (Home::new(), Sim::start("--itl 0s"));
    home.spawn("init").exits(0).says("tokenstorm run tokenstorm.toml");
    let flags = format!("--url {} --concurrency 1 --requests 3 --set slo=unset", sim.url());
    let report = home.spawn(&format!("run tokenstorm.toml --out out {flags}")).report();
    report.has(json!({"overall.requests.succeeded": 3})).agrees_with(&sim);
}

#[test]
fn init_never_overwrites_a_profile() {
    let home = Home::new();
    home.write("tokenstorm.toml", "# mine");
    home.spawn("init").exits(2).says("tokenstorm.toml");
    assert_eq!(home.read("tokenstorm.toml"), "# mine");
}

#[test]
fn a_key_is_private_and_never_overwritten() {
    let home = Home::new();
    home.spawn("keygen key").exits(0);
    let key = home.read("key");
    assert_eq!(home.path("key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    home.spawn("keygen key").exits(2);
    assert_eq!(home.read("key"), key);
}

#[test]
fn an_estimate_sends_nothing_and_comes_true() {
    let (home, sim) = (Home::new(), Sim::start(""));
    let load = "price = { input = 1000, output = 2000 }\n[load]\nconcurrency = 4\nrequests = 40";
    home.write("profile.toml", &sim.profile(load));
    let estimate = home.spawn("estimate profile.toml --json").exits(0);
    home.spawn("estimate profile.toml").exits(0).says("$");
    assert_eq!(sim.truth().connections, 0);
    let estimate: Value = serde_json::from_str(&estimate.stdout()).unwrap();
    let report = home.spawn("run profile.toml --out out --max-spend 100").report();
    let spend = report.number("spend_usd");
    assert_within(estimate["total"]["expected_cost_usd"].as_f64().unwrap() / spend, 0.95..1.05);
    assert_within(estimate["total"]["worst_case_cost_usd"].as_f64().unwrap(), spend..);
}

#[test]
fn a_quick_run_needs_no_profile() {
    let sim = Sim::start("--strict");
    let flags = "--concurrency 3 --requests 10 --input-tokens 30 --output-tokens 7";
    let command = format!("run --url {} --model m {flags} --out out", sim.url());
    let report = Home::new().spawn(&command).report();
    report.agrees_with(&sim).has_gaps_in_each_reply("overall", 6).has(json!({
        "format": 1, "verdict": "no_slo", "stop_reason": "completed", "spend_usd": null,
        "overall.requests.scheduled": 10, "overall.requests.succeeded": 10,
        "overall.tokens.input": 300, "overall.tokens.output": 70, "overall.concurrency.offered": 3,
    }));
}

#[test]
fn a_run_is_never_overwritten_even_once_its_journal_is_deleted() {
    let sim = Sim::start("");
    let report = run(&sim.profile("[load]\nconcurrency = 1\nrequests = 2"), "");
    let (home, summary) = (&report.home, report.file("summary.json"));
    home.spawn("run profile.toml --out out").exits(2).says("out");
    std::fs::remove_file(home.path("out/journal.sqlite")).unwrap();
    home.spawn("run profile.toml --out out").exits(2).says("out");
    assert_eq!(report.agrees_with(&sim).file("summary.json"), summary);
}

#[test]
fn a_report_is_rebuilt_from_the_journal() {
    let sim = Sim::start("");
    let report = run(&sim.profile("[load]\nconcurrency = 2\nrequests = 10"), "");
    let names = ["summary.json", "summary.csv", "timeline.csv", "requests.jsonl", "report.html"];
    let before = names.map(|name| report.file(name));
    names.iter().for_each(|name| std::fs::remove_file(report.home.path("out").join(name)).unwrap());
    assert_eq!(report.home.spawn("report out").exits(0).stdout(), report.process.stdout());
    assert_eq!(names.map(|name| report.file(name)), before);
}

#[test]
fn a_report_of_no_run_names_the_directory() {
    Home::new().spawn("report elsewhere").exits(2).says("elsewhere");
}

#[test]
fn a_met_slo_exits_with_0() {
    let sim = Sim::start("--ttft 50ms");
    let load = "[load]\nconcurrency = 2\nrequests = 20\nthink_time = '1ms'";
    let report = run(&sim.profile(&format!("{load}\n[slo]\ne2e = {{ p50 = '5m' }}")), "");
    report.has(json!({"verdict": "pass", "overall.goodput": 1})).agrees_with(&sim);
    assert!(report.process.stdout().starts_with("PASS"));
}

#[test]
fn a_missed_slo_exits_with_1() {
    let sim = Sim::start("--ttft 100ms");
    let slo = "[slo]\nttft = { p50 = '50ms' }\nbaseline = false";
    let report = run(&sim.profile(&format!("[load]\nconcurrency = 4\nrequests = 20\n{slo}")), "");
    report.has(json!({"verdict": "fail", "stop_reason": "completed"}));
    assert!(report.process.stdout().starts_with("FAIL"));
}

#[test]
fn a_missed_baseline_sends_no_load() {
    let sim = Sim::start("--ttft 100ms");
    let load = "[load]\nconcurrency = 50\nrequests = 500\n[slo]\nttft = { p95 = '50ms' }";
    let report = run(&sim.profile(load), "");
    report.has(json!({"verdict": "fail", "stop_reason": "baseline"})).says("ttft");
    assert_eq!(sim.truth().started, report.count("unmeasured_requests"));
}

#[test]
fn the_sim_command_serves_a_run() {
    let sim = Home::new().spawn("sim --listen 127.0.0.1:0 --lifetime 10m");
    sim.wait_to_say("/v1");
    let report = run(&profile(sim.stdout().trim(), "[load]\nconcurrency = 2\nrequests = 4"), "");
    report.has(json!({"overall.requests.succeeded": 4}));
}

/// Cost is the one figure that a busy machine cannot change.
#[test]
fn compare_gives_each_verdict_its_exit_status() {
    let (home, sim) = (Home::new(), Sim::start("--ttft 20ms"));
    home.write("profile.toml", &sim.profile(&format!("{PRICE}\n{SIXTY_REQUESTS}")));
    home.spawn("run profile.toml --max-spend 5 --out cheap").exits(0);
    home.spawn("run profile.toml --max-spend 5 --out dear --input-tokens 400").exits(0);
    let compare = |arguments: &str| home.spawn(&format!("compare cheap {arguments}"));
    compare("dear").exits(0).says("cost_per_request");
    compare("dear --out both.html").exits(0).says("their workloads differ in input");
    assert!(home.read("both.html").contains("<title>Comparison of cheap, dear</title>"));
    compare("dear --format html --out dear/report.html").exits(2).says("one of a run's own files");
    compare("dear --out nowhere/both.html").exits(2).says("nowhere/both.html");
    compare("dear --max-regression cost_per_request=90%").exits(0).says("PASS");
    compare("dear --max-regression cost_per_request=10%").exits(1).says("REGRESSION");
    compare("dear --max-regression nobody.ttft.p95=5%").exits(2).says("nobody");
    compare("dear --max-regression ttft.p99=5%").exits(3).says("UNDECIDED");
}

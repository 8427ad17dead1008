//! Each command's plain use, and the exit statuses.

use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

scenarios!(
    the_demo_runs_two_regions,
    the_starter_profile_runs,
    a_key_is_private_and_never_overwritten,
    an_estimate_sends_nothing_and_comes_true,
    a_quick_run_needs_no_profile_and_is_never_overwritten,
    a_report_is_rebuilt_from_the_journal,
    a_missed_slo_exits_with_1,
    a_missed_baseline_sends_no_load,
    the_sim_command_serves_a_run,
);

fn the_demo_runs_two_regions() {
    let shorter = "--set load.duration=1s --set load.rate=10 --set load.arrivals=constant \
        --set load.warmup=unset --set slo=unset --set request.*.input_tokens=50";
    let report = Home::new().spawn(&format!("demo --out out {shorter}")).report();
    report.has(json!({"verdict": "no_slo", "overall.requests.succeeded": 10}));
    assert_eq!(Vec::from_iter(report.each("by_region", "requests.succeeded").values()), [&5, &5]);
}

fn the_starter_profile_runs() {
    let (home, sim) = (Home::new(), Sim::start("--itl 0s"));
    home.spawn("init").exits(0).says("tokenstorm run tokenstorm.toml");
    let edited = home.read("tokenstorm.toml") + "# mine\n";
    home.write("tokenstorm.toml", &edited);
    home.spawn("init").exits(2).says("tokenstorm.toml");
    assert_eq!(home.read("tokenstorm.toml"), edited);
    let flags = format!("--url {} --requests 3 --set slo=unset", sim.url());
    let report = home.spawn(&format!("run tokenstorm.toml --out out {flags}")).report();
    report.has(json!({"overall.requests.succeeded": 3})).agrees_with(&sim);
}

fn a_key_is_private_and_never_overwritten() {
    let home = Home::new();
    home.spawn("keygen key").exits(0);
    let key = home.read("key");
    assert_eq!(home.path("key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    home.spawn("keygen key").exits(2);
    assert_eq!(home.read("key"), key);
}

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

fn a_quick_run_needs_no_profile_and_is_never_overwritten() {
    let (home, sim) = (Home::new(), Sim::start("--strict --ttft 100ms"));
    let flags = "--concurrency 3 --requests 10 --input-tokens 30 --output-tokens 7";
    let command = format!("run --url {} --model m {flags} --out out", sim.url());
    let report = home.spawn(&command).report();
    report.agrees_with(&sim).has(json!({
        "format": 1, "verdict": "no_slo", "stop_reason": "completed", "spend_usd": null,
        "overall.requests.scheduled": 10, "overall.requests.succeeded": 10,
        "overall.tokens.input": 300, "overall.tokens.output": 70,
        "overall.ttft_ms.count": 10, "overall.itl_ms.count": 60, "overall.concurrency.offered": 3,
    }));
    assert_within(sim.truth().peak_in_flight, 2..=3);

    let (summary, truth) = (report.file("summary.json"), sim.truth());
    home.spawn(&command).exits(2).says("out");
    assert_eq!((report.file("summary.json"), sim.truth()), (summary.clone(), truth));
    std::fs::remove_file(home.path("out/journal.sqlite")).unwrap();
    home.spawn(&command).exits(2).says("out");
    assert_eq!(report.file("summary.json"), summary);
}

fn a_report_is_rebuilt_from_the_journal() {
    let sim = Sim::start("");
    let load = "[load]\nconcurrency = 2\nrequests = 10\n[slo]\ne2e = { p50 = '1m' }";
    let report = run(&sim.profile(load), "");
    report.has(json!({"verdict": "pass", "baseline.0.succeeded": 5})).agrees_with(&sim);
    let names = ["summary.json", "summary.csv", "timeline.csv", "requests.jsonl", "report.html"];
    let before = names.map(|name| report.file(name));
    names.iter().for_each(|name| std::fs::remove_file(report.home.path("out").join(name)).unwrap());
    assert_eq!(report.home.spawn("report out").exits(0).stdout(), report.stdout());
    assert_eq!(names.map(|name| report.file(name)), before);
    report.home.spawn("report elsewhere").exits(2).says("elsewhere");
    report.home.spawn("resume out").exits(3).says("nothing to carry on");
    report.agrees_with(&sim);
}

fn a_missed_slo_exits_with_1() {
    let sim = Sim::start("--ttft 100ms");
    let slo = "[slo]\nttft = { p50 = '50ms' }\nbaseline = false";
    let report = run(&sim.profile(&format!("[load]\nconcurrency = 4\nrequests = 8\n{slo}")), "");
    report.has(json!({"verdict": "fail", "stop_reason": "completed", "overall.goodput": 0}));
    assert!(report.stdout().starts_with("FAIL"));
}

fn a_missed_baseline_sends_no_load() {
    let sim = Sim::start("--ttft 100ms");
    let load = "[load]\nconcurrency = 50\nrequests = 500\n[slo]\nttft = { p95 = '50ms' }";
    let report = run(&sim.profile(load), "");
    report.has(json!({"verdict": "fail", "stop_reason": "baseline"})).says("ttft");
    assert_eq!((sim.truth().peak_in_flight, report.measured().len()), (1, 0));
    assert_within(sim.truth().started, 6..=8);
}

fn the_sim_command_serves_a_run() {
    let sim = Home::new().spawn("sim --listen 127.0.0.1:0 --lifetime 2m");
    sim.wait_to_say("/v1");
    let report = run(&profile(sim.stdout().trim(), "[load]\nconcurrency = 2\nrequests = 4"), "");
    report.has(json!({"overall.requests.succeeded": 4}));
}

//! The coordinator dies, freezes or cannot write. Load stops, and the run can be carried on.

use crate::harness::*;
use crate::money::{PRICE, bill};

scenarios!(
    remote_workers_keep_their_results_for_the_next_coordinator,
    a_resumed_run_keeps_its_cap,
    workers_stop_when_the_link_falls_silent,
    a_killed_local_run_is_resumed,
    a_supervisor_restarts_a_killed_run,
    a_supervisor_restarts_a_terminated_run,
    a_full_disk_stops_the_load,
);

const LOAD: &str = "[load]\nrate = 20\narrivals = 'constant'\nrequests = 140";
/// What `LOAD` sends in a lease of 3 s, and a second's slack.
const HORIZON_REQUESTS: u64 = 80;

/// `LOAD` makes 100 tokens a second, though not on a machine that is too busy to keep time.
#[track_caller]
fn assert_steady_rate(report: &Report) {
    assert_within(report.number("overall.steady_duration_s"), ..=7.0);
    if !report.has_finding("generator_late") {
        assert_within(report.number("overall.steady_output_tokens_per_s"), 80.0..120.0);
    }
}

fn remote_workers_keep_their_results_for_the_next_coordinator() {
    let (cluster, sim) = (Cluster::new(), Sim::start(""));
    let mut running = cluster.run(&sim.profile(&format!("{PRICE}\n{LOAD}")), "2 --max-spend 5");
    let _workers = ["a", "b"].map(|name| cluster.worker(name));
    sim.wait_for_more(30);
    running.kill();
    let at_death = sim.truth().started;
    sim.wait_for_quiet();
    assert_within(sim.truth().started - at_death, ..=HORIZON_REQUESTS);

    let as_left = cluster.home.spawn("report out").report();
    as_left.has(json!({"verdict": "inconclusive", "finished": false})).says("resume");
    cluster.home.spawn("resume out").exits(2).says("--key");
    let report = cluster.home.spawn("resume out --key key").report();
    report.agrees_with(&sim).finds("outage").has(json!({
        "run": as_left.at("run"), "verdict": "no_slo", "partial": false,
        "overall.requests.scheduled": 140, "spend_usd": bill(&sim),
    }));
    assert_steady_rate(&report);
    assert_within(report.number("overall.requests_per_s"), 14.0..25.0);
}

fn a_resumed_run_keeps_its_cap() {
    let (cluster, sim) = (Cluster::new(), Sim::start("--ttft 200ms"));
    let load = format!("{PRICE}\n[load]\nconcurrency = 8");
    let mut running = cluster.run(&sim.profile(&load), "2 --max-spend 0.15");
    let _workers = ["a", "b"].map(|name| cluster.worker(name));
    sim.wait_for_more(30);
    running.kill();
    sim.wait_for_quiet();
    let report = cluster.home.spawn("resume out --key key").report();
    report.agrees_with(&sim).has(json!({"stop_reason": "spend_cap", "spend_usd": bill(&sim)}));
    assert_within(bill(&sim), 0.135..=0.15);
}

fn workers_stop_when_the_link_falls_silent() {
    let (cluster, sim) = (Cluster::new(), Sim::start(""));
    let (mut running, _worker) = (cluster.run(&sim.profile(LOAD), "1"), cluster.worker("solo"));
    sim.wait_for_more(20);
    running.signal(Signal::SIGSTOP);
    let at_freeze = sim.truth().started;
    sim.wait_for_quiet();
    assert_within(sim.truth().started - at_freeze, ..=HORIZON_REQUESTS);
    running.signal(Signal::SIGCONT);
    let report = running.report();
    report.agrees_with(&sim).has(json!({"partial": false, "overall.requests.scheduled": 140}));
}

fn a_killed_local_run_is_resumed() {
    let (home, sim) = (Home::new(), Sim::start("--api-key written-in-the-profile"));
    let profile = sim.profile(&format!("api_key = 'written-in-the-profile'\n{PRICE}\n{LOAD}"));
    let mut running = home.run(&profile, "--workers 2 --max-spend 5");
    sim.wait_for_more(5);
    home.spawn("resume out").exits(2).says("coordinator");
    home.run(&profile, "--max-spend 5 --resume-if-exists").exits(2).says("coordinator");
    sim.wait_for_more(10);
    running.kill();
    let report = home.spawn("resume out").report();
    report.brackets(&sim).has(json!({
        "stop_reason": "completed", "overall.requests.scheduled": 140, "overall.requests.failed": 0,
    }));
    assert_steady_rate(&report);
    assert_within(bill(&sim), report.number("spend_usd")..=report.number("spend_at_most_usd"));
}

/// Runs one command three times: ended by `signal`, to the run's end, and after it.
fn supervise(sim: &Sim, signal: Signal) -> Report {
    let home = Home::new();
    let start = || home.run(&sim.profile(LOAD), "--resume-if-exists");
    let mut first = start();
    sim.wait_for_more(20);
    first.signal(signal);
    first.status();
    let second = start().report();
    second.has(json!({"stop_reason": "completed", "overall.requests.scheduled": 140}));
    let truth = sim.truth();
    start().exits(3).says("nothing was sent now");
    assert_eq!(sim.truth(), truth);
    second
}

fn a_supervisor_restarts_a_killed_run() {
    let sim = Sim::start("");
    supervise(&sim, Signal::SIGKILL).brackets(&sim);
}

fn a_supervisor_restarts_a_terminated_run() {
    let sim = Sim::start("");
    let report = supervise(&sim, Signal::SIGTERM);
    report.agrees_with(&sim).has(json!({"partial": false, "overall.requests.succeeded": 140}));
}

fn a_full_disk_stops_the_load() {
    let (cluster, sim) = (Cluster::new(), Sim::start(""));
    cluster.home.write("profile.toml", &sim.profile("[load]\nrate = 50\nduration = '80s'"));
    let arguments =
        format!("run profile.toml --out out --listen {} --key key --expect 1", cluster.address());
    // With that signal ignored, a write past the limit fails as it does on a full disk.
    let mut limited = cluster.home.command_after("trap '' XFSZ; ulimit -f 1000", &arguments);
    let (running, _worker) = (cluster.home.start(&mut limited), cluster.worker("solo"));
    running.exits(3).says("journal");
    sim.wait_for_quiet();
    let report = cluster.home.spawn("report out").report();
    assert_within(report.has(json!({"finished": false})).sent(), 1..=sim.truth().started);
}

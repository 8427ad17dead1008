//! The coordinator dies, freezes or cannot write, and the run can be carried on.

use crate::harness::*;

fn priced() -> String {
    format!("{PRICE}\n{SIXTY_REQUESTS}\n[budget]\nmax_spend = 5")
}

/// Kills the coordinator of two remote workers, which have requests in flight.
fn crash(cluster: &Cluster, gate: &Gate, rest: &str) -> [Process; 2] {
    let mut running = cluster.run(&gate.profile(rest), "2");
    let workers = ["a", "b"].map(|name| cluster.worker(name));
    gate.wait_to_hold(4);
    running.kill();
    gate.open();
    workers
}

#[test]
fn remote_workers_keep_their_results_for_the_next_coordinator() {
    let (cluster, sim) = (Cluster::new(), Sim::start(""));
    let gate = Gate::midway(&sim);
    let _workers = crash(&cluster, &gate, &priced());
    let as_left = cluster.home.spawn("report out").report();
    as_left.has(json!({"verdict": "inconclusive", "finished": false})).says("resume");
    cluster.home.spawn("resume out").exits(2).says("--key");
    cluster.home.spawn("resume out --key key").report().agrees_with(&sim).has(json!({
        "run": as_left.at("run"), "verdict": "no_slo", "partial": false,
        "overall.requests.succeeded": 60, "spend_usd": sim.bill(),
    }));
}

#[test]
fn a_resumed_run_keeps_its_cap() {
    let (cluster, sim) = (Cluster::new(), Sim::start(""));
    let gate = Gate::midway(&sim);
    let rest = format!("{PRICE}\n{ENDLESS}\n[budget]\nmax_spend = 0.1");
    let _workers = crash(&cluster, &gate, &rest);
    let report = cluster.home.spawn("resume out --key key").report();
    report.agrees_with(&sim).has(json!({"stop_reason": "spend_cap", "spend_usd": sim.bill()}));
    assert_within(sim.bill(), ..=0.1);
}

#[test]
fn a_frozen_coordinator_takes_up_its_run_when_it_wakes() {
    let (cluster, sim) = (Cluster::new(), Sim::start(""));
    let gate = Gate::midway(&sim);
    let (mut running, _worker) =
        (cluster.run(&gate.profile(&priced()), "1"), cluster.worker("solo"));
    gate.wait_to_hold(4);
    let completed = sim.truth().completed;
    running.signal(Signal::SIGSTOP);
    gate.open();
    wait_until("the held requests end", || sim.truth().completed >= completed + 4);
    running.signal(Signal::SIGCONT);
    running.report().agrees_with(&sim).has(json!({
        "partial": false, "overall.requests.succeeded": 60, "spend_usd": sim.bill(),
    }));
}

#[test]
fn a_killed_local_run_is_resumed() {
    let (home, sim) = (Home::new(), Sim::start("--api-key written-in-the-profile"));
    let gate = Gate::midway(&sim);
    let profile = gate.profile(&format!("api_key = 'written-in-the-profile'\n{}", priced()));
    let mut running = home.run(&profile, "--workers 2");
    gate.wait_to_hold(4);
    running.kill();
    gate.open();
    home.spawn("resume out").report().agrees_with(&sim).has(json!({
        "stop_reason": "completed", "partial": false, "overall.requests.succeeded": 60,
        "spend_usd": sim.bill(), "spend_unconfirmed_usd": 0,
    }));
}

#[test]
fn a_live_run_takes_no_second_coordinator() {
    let (home, sim) = (Home::new(), Sim::start(""));
    let gate = Gate::midway(&sim);
    let running = home.run(&gate.profile(SIXTY_REQUESTS), "");
    gate.wait_to_hold(4);
    home.spawn("resume out").exits(2).says("coordinator");
    home.spawn("run profile.toml --out out --resume-if-exists").exits(2).says("coordinator");
    gate.open();
    running.report().agrees_with(&sim).has(json!({"overall.requests.succeeded": 60}));
}

/// Runs one command twice: until `end` ends it, and then to the run's end.
fn supervise(sim: &Sim, end: impl FnOnce(&mut Process)) -> Report {
    let (home, gate) = (Home::new(), Gate::midway(sim));
    let start = || home.run(&gate.profile(SIXTY_REQUESTS), "--resume-if-exists");
    let mut first = start();
    gate.wait_to_hold(4);
    end(&mut first);
    gate.open();
    first.status();
    let second = start().report();
    second.has(json!({"stop_reason": "completed", "overall.requests.scheduled": 60}));
    second
}

#[test]
fn a_supervisor_restarts_a_killed_run() {
    let sim = Sim::start("");
    supervise(&sim, |process| process.kill()).agrees_with(&sim).has(json!({"partial": false}));
}

#[test]
fn a_supervisor_restarts_a_terminated_run() {
    let sim = Sim::start("");
    let report = supervise(&sim, |process| process.stop_with(Signal::SIGTERM));
    report.agrees_with(&sim).has(json!({"partial": false, "overall.requests.succeeded": 60}));
}

#[test]
fn a_full_disk_ends_the_coordinator_and_leaves_its_journal_readable() {
    let (cluster, sim) = (Cluster::new(), Sim::start("--ttft 50ms"));
    cluster.home.write("profile.toml", &sim.profile(ENDLESS));
    let arguments =
        format!("run profile.toml --out out --listen {} --key key --expect 1", cluster.address());
    // With that signal ignored, a write past the limit fails as it does on a full disk.
    let mut limited = cluster.home.command_after("trap '' XFSZ; ulimit -f 1000", &arguments);
    let (running, _worker) = (cluster.home.start(&mut limited), cluster.worker("solo"));
    running.exits(3).says("journal");
    let report = cluster.home.spawn("report out").report();
    assert_within(report.has(json!({"finished": false})).sent(), 1..=sim.truth().started);
}

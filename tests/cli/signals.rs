//! Ending a run by hand, and not ending it by accident.

use std::io::Read;
use std::process::Stdio;

use crate::harness::*;

#[test]
fn ctrl_c_drains_and_the_run_can_go_on() {
    let sim = Sim::start("");
    let gate = Gate::midway(&sim);
    let mut running = Home::new().run(&gate.profile(SIXTY_REQUESTS), "--workers 2");
    gate.wait_to_hold(4);
    running.stop_with(Signal::SIGINT);
    gate.open();
    let report = running.report();
    report.agrees_with(&sim).has(json!({
        "verdict": "inconclusive", "stop_reason": "interrupted", "partial": false,
        "overall.requests.succeeded": report.requests("scheduled"),
    }));
    let resumed = report.home.spawn("resume out").report();
    resumed.has(json!({"verdict": "no_slo", "overall.requests.succeeded": 60})).agrees_with(&sim);
}

#[test]
fn a_second_ctrl_c_stops_at_once() {
    let sim = Sim::start("--fault stall-after-text");
    let mut running = Home::new().run(&sim.profile(ENDLESS), COLD);
    sim.wait_for_in_flight(4);
    running.stop_with(Signal::SIGINT);
    running.signal(Signal::SIGINT);
    running.report().has(json!({"stop_reason": "interrupted", "overall.requests.cancelled": 4}));
    sim.wait_for_in_flight(0);
}

#[test]
fn a_closed_terminal_does_not_end_a_run() {
    let (home, sim) = (Home::new(), Sim::start(""));
    let gate = Gate::midway(&sim);
    home.write("profile.toml", &gate.profile(SIXTY_REQUESTS));
    let (mut terminal, pipe) = std::io::pipe().unwrap();
    let mut command = home.command_after("exec 1>&0 2>&0 </dev/null", "run profile.toml --out out");
    let mut running = home.start(command.stdin(Stdio::from(pipe)));
    drop(command);
    gate.wait_to_hold(4);
    terminal.read_exact(&mut [0]).unwrap();
    drop(terminal);
    running.signal(Signal::SIGHUP);
    gate.open();
    running.report().has(json!({"verdict": "no_slo", "overall.requests.succeeded": 60}));
}

/// A coordinator and its worker, once they have a result.
fn under_load(cluster: &Cluster, sim: &Sim) -> (Process, Process) {
    let processes =
        (cluster.run(&sim.profile(ENDLESS), &format!("1 {COLD}")), cluster.worker("solo"));
    sim.wait_for_more(1);
    wait_until("status shows results", || cluster.status()["endpoints"][0]["succeeded"] != 0);
    processes
}

#[test]
fn status_and_stop_work_from_elsewhere() {
    let (cluster, sim) = (Cluster::new(), Sim::start("--ttft 100ms"));
    let (running, _worker) = under_load(&cluster, &sim);
    cluster.join("status").exits(0).says("workers in");
    let watching = cluster.join("status --watch --json");
    watching.wait_to_say("solo");
    cluster.stop();
    let report = running.report();
    report.has(json!({"stop_reason": "interrupted"})).agrees_with(&sim);
    for line in watching.exits(0).stdout().lines() {
        assert_eq!(&serde_json::from_str::<Value>(line).unwrap()["run"], report.at("run"));
    }
}

#[test]
fn a_live_run_can_be_reported() {
    let (cluster, sim) = (Cluster::new(), Sim::start("--ttft 100ms"));
    let _processes = under_load(&cluster, &sim);
    let live = cluster.home.spawn("report out").report();
    live.has(json!({"stop_reason": "running", "verdict": "inconclusive"}));
    assert_within(live.requests("succeeded"), 1..=sim.truth().completed);
}

#[test]
fn stop_now_cancels_what_is_in_flight() {
    let (cluster, sim) = (Cluster::new(), Sim::start("--fault drip-keepalives"));
    let running = cluster.run(&sim.profile(ENDLESS), &format!("1 {COLD}"));
    let _worker = cluster.worker("solo");
    sim.wait_for_in_flight(4);
    cluster.join("stop --now").exits(0);
    running.report().has(json!({"stop_reason": "interrupted", "overall.requests.cancelled": 4}));
}

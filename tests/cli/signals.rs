//! Ending a run by hand, and not ending it by accident.

use std::io::Read;
use std::process::Stdio;

use crate::harness::*;

scenarios!(
    ctrl_c_drains_and_the_run_can_go_on,
    a_second_ctrl_c_stops_at_once,
    a_closed_terminal_does_not_end_a_run,
    status_and_stop_work_from_elsewhere,
    stop_now_cancels_what_is_in_flight,
);

const ENDLESS: &str = "[load]\nconcurrency = 4\nduration = '80s'";

fn ctrl_c_drains_and_the_run_can_go_on() {
    let sim = Sim::start("--ttft 300ms");
    let mut running =
        Home::new().run(&sim.profile("[load]\nconcurrency = 4\nrequests = 60"), "--workers 2");
    sim.wait_for_more(6);
    running.signal(Signal::SIGINT);
    let report = running.report();
    report.agrees_with(&sim).has(json!({
        "verdict": "inconclusive", "stop_reason": "interrupted", "partial": false,
        "overall.requests.succeeded": report.requests("scheduled"),
    }));
    assert_within(report.requests("succeeded"), 4..60);
    let resumed = report.home.spawn("resume out").report();
    resumed.has(json!({"verdict": "no_slo", "overall.requests.succeeded": 60})).agrees_with(&sim);
}

fn a_second_ctrl_c_stops_at_once() {
    let sim = Sim::start("--fault stall-after-text");
    let mut running = Home::new().run(&sim.profile(ENDLESS), "--set cold_start=true");
    sim.wait_for_in_flight(4);
    running.signal(Signal::SIGINT);
    running.wait_to_say("Ctrl-C");
    running.signal(Signal::SIGINT);
    running.report().has(json!({"stop_reason": "interrupted", "overall.requests.cancelled": 4}));
    sim.wait_for_in_flight(0);
}

fn a_closed_terminal_does_not_end_a_run() {
    let (home, sim) = (Home::new(), Sim::start(""));
    home.write("profile.toml", &sim.profile("[load]\nrate = 20\nrequests = 60"));
    let (mut terminal, pipe) = std::io::pipe().unwrap();
    let mut command = home.command_after("exec 1>&0 2>&0 </dev/null", "run profile.toml --out out");
    let mut running = home.start(command.stdin(Stdio::from(pipe)));
    drop(command);
    sim.wait_for_more(5);
    terminal.read_exact(&mut [0]).unwrap();
    drop(terminal);
    running.signal(Signal::SIGHUP);
    running.report().has(json!({"verdict": "no_slo", "overall.requests.succeeded": 60}));
}

fn status_and_stop_work_from_elsewhere() {
    let (cluster, sim) = (Cluster::new(), Sim::start("--ttft 100ms"));
    let (running, _worker) = (cluster.run(&sim.profile(ENDLESS), "1"), cluster.worker("solo"));
    sim.wait_for_more(10);
    let watching = cluster.join("status --watch --json");
    wait_until("status shows results", || cluster.status()["endpoints"][0]["succeeded"] != 0);
    cluster.join("status").exits(0).says("load");
    let live = cluster.home.spawn("report out").report();
    live.has(json!({"stop_reason": "running", "lost_workers": []}));
    assert_within(live.requests("succeeded"), 1..);
    watching.wait_to_say("solo");
    cluster.stop();
    running.report().has(json!({"stop_reason": "interrupted"})).agrees_with(&sim);
    for line in watching.exits(0).stdout().lines() {
        assert_eq!(&serde_json::from_str::<Value>(line).unwrap()["run"], live.at("run"));
    }
}

fn stop_now_cancels_what_is_in_flight() {
    let (cluster, sim) = (Cluster::new(), Sim::start("--fault drip-keepalives"));
    let running = cluster.run(&sim.profile(ENDLESS), "1 --set cold_start=true");
    let _worker = cluster.worker("solo");
    sim.wait_for_in_flight(4);
    cluster.join("stop --now").exits(0);
    running.report().has(json!({"stop_reason": "interrupted", "overall.requests.cancelled": 4}));
}

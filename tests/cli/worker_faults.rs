//! Workers die, freeze, lose their link, come late and leave. Nothing is lost unsaid, or doubled.

use std::sync::atomic::{AtomicBool, Ordering};

use proto::{Frame, FromWorker, Hello, from_worker, to_worker};
use tokio_stream::StreamExt;

use crate::harness::*;
use crate::money::{PRICE, bill};

scenarios!(
    a_killed_worker_is_named_and_its_load_moves,
    a_killed_worker_cannot_hold_up_the_end,
    a_frozen_worker_delivers_when_it_wakes,
    lost_reports_are_sent_again,
    a_worker_that_cannot_hear_is_lost_until_it_can,
    a_restarted_worker_takes_its_users_back,
    a_late_worker_takes_a_share_and_a_leaving_one_hands_it_back,
    a_run_with_no_workers_left_ends,
    a_killed_local_worker_is_replaced,
    strangers_are_refused_and_the_run_goes_on,
);

const STEADY: &str = "[load]\nrate = 20\narrivals = 'constant'\nduration = '80s'";

fn a_killed_worker_is_named_and_its_load_moves() {
    let (cluster, sim) = (Cluster::new(), Sim::start("--ttft 200ms"));
    let slo = "[slo]\ne2e = { p50 = '1m' }\nerror_rate = '90%'\nbaseline = false";
    let load = "[load]\nrate = 20\narrivals = 'constant'\nduration = '12s'";
    let running = cluster.run(&sim.profile(&format!("{PRICE}\n{load}\n{slo}")), "2 --max-spend 5");
    let [mut doomed, _other] = ["doomed", "other"].map(|name| cluster.worker(name));
    sim.wait_for_more(30);
    doomed.kill();
    let report = running.report();
    report.brackets(&sim).finds("partial").has(json!({
        "verdict": "pass", "partial": true, "lost_workers": ["doomed"],
        "overall.requests.scheduled": 240,
    }));
    assert_within(report.requests("unknown"), 1..80);
    assert_within(report.count("by_worker.other.requests.succeeded"), 140..);
    assert_within(bill(&sim), report.number("spend_usd")..=report.number("spend_at_most_usd"));
}

fn a_killed_worker_cannot_hold_up_the_end() {
    let (cluster, sim) = (Cluster::new(), Sim::start("--fault drip-keepalives"));
    let load = "[load]\nconcurrency = 6\nduration = '3s'\ntimeout = '4s'";
    let running = cluster.run(&sim.profile(load), "3 --set cold_start=true");
    let [mut doomed, _b, _c] = ["doomed", "b", "c"].map(|name| cluster.worker(name));
    sim.wait_for_in_flight(6);
    doomed.kill();
    let report = running.report();
    report.brackets(&sim).says("doomed");
    report
        .has(json!({"verdict": "inconclusive", "partial": true, "overall.errors": {"timeout": 4}}));
    assert_within(report.requests("unknown"), 2..);
}

/// Stops the run once `name` has been lost, healed and heard from, and expects a whole report.
fn heals(cluster: &Cluster, sim: &Sim, running: Process, name: &str, heal: impl FnOnce()) {
    cluster.wait_for_worker(name, "lost");
    heal();
    cluster.wait_for_worker(name, "live");
    sim.wait_for_more(20);
    cluster.stop();
    running.report().agrees_with(sim).has(json!({
        "partial": false, "overall.requests.unknown": 0, "overall.requests.failed": 0,
        "spend_usd": bill(sim), "spend_unconfirmed_usd": 0,
    }));
}

fn a_frozen_worker_delivers_when_it_wakes() {
    let (cluster, sim) = (Cluster::new(), Sim::start("--ttft 200ms"));
    let running = cluster.run(&sim.profile(&format!("{PRICE}\n{STEADY}")), "2 --max-spend 5");
    let [mut sleeper, _other] = ["sleeper", "other"].map(|name| cluster.worker(name));
    sim.wait_for_more(20);
    sleeper.signal(Signal::SIGSTOP);
    heals(&cluster, &sim, running, "sleeper", || sleeper.signal(Signal::SIGCONT));
}

fn survives_losing(direction: fn(&Relay) -> &AtomicBool) {
    let (cluster, sim) = (Cluster::new(), Sim::start(""));
    let running = cluster.run(&sim.profile(&format!("{PRICE}\n{STEADY}")), "2 --max-spend 5");
    let relay = Relay::to(cluster.address());
    let _workers = [cluster.worker_behind(&relay, "remote"), cluster.worker("other")];
    sim.wait_for_more(20);
    direction(&relay).store(true, Ordering::Relaxed);
    heals(&cluster, &sim, running, "remote", || direction(&relay).store(false, Ordering::Relaxed));
}

fn lost_reports_are_sent_again() {
    survives_losing(|relay| &relay.loses_reports);
}

fn a_worker_that_cannot_hear_is_lost_until_it_can() {
    survives_losing(|relay| &relay.loses_orders);
}

fn a_restarted_worker_takes_its_users_back() {
    let (cluster, sim) = (Cluster::new(), Sim::start("--ttft 500ms"));
    let running = cluster.run(&sim.profile("[load]\nconcurrency = 10\nduration = '80s'"), "1");
    let mut first_life = cluster.worker("solo");
    sim.wait_for_more(20);
    first_life.kill();
    sim.wait_for_in_flight(0);
    let _second_life = cluster.worker("solo");
    sim.wait_for_in_flight(10);
    wait_until("one worker is live", || {
        let status = cluster.status();
        let workers = status["workers"].as_array().unwrap().iter();
        workers.filter(|worker| worker["presence"] == "live").count() == 1
    });
    cluster.stop();
    running.report().brackets(&sim).has(json!({"partial": true}));
    assert_eq!(sim.truth().peak_in_flight, 10);
}

fn a_late_worker_takes_a_share_and_a_leaving_one_hands_it_back() {
    let (cluster, sim) = (Cluster::new(), Sim::start("--ttft 200ms"));
    let running = cluster.run(&sim.profile(&format!("{PRICE}\n{STEADY}")), "1 --max-spend 5");
    let mut early = cluster.worker("early");
    sim.wait_for_more(10);
    let _late = cluster.worker("late");
    cluster.wait_for_worker("late", "live");
    sim.wait_for_more(20);
    early.signal(Signal::SIGTERM);
    early.exits(0);
    sim.wait_for_more(20);
    cluster.stop();
    let report = running.report();
    report.agrees_with(&sim).has(json!({
        "partial": false, "overall.requests.succeeded": report.requests("scheduled"),
        "spend_usd": bill(&sim), "spend_unconfirmed_usd": 0,
    }));
    assert_eq!(report.each("by_worker", "requests.succeeded").len(), 2);
}

fn a_run_with_no_workers_left_ends() {
    let (cluster, sim) = (Cluster::new(), Sim::start(""));
    let running = cluster.run(&sim.profile(STEADY), "1 --set stop.no_workers_grace=1s");
    let mut worker = cluster.worker("solo");
    sim.wait_for_more(10);
    worker.kill();
    running.report().brackets(&sim).has(json!({"stop_reason": "no_workers", "partial": true}));
}

fn a_killed_local_worker_is_replaced() {
    let sim = Sim::start("--ttft 100ms");
    let running = Home::new().run(&sim.profile("[load]\nconcurrency = 2\nrequests = 150"), "");
    sim.wait_for_more(10);
    running.kill_its_workers();
    running.report().brackets(&sim).has(json!({"stop_reason": "completed", "partial": true}));
}

/// Sends these messages as a worker, and gives the cause that it is refused with.
fn refusal(cluster: &Cluster, messages: Vec<from_worker::Message>) -> String {
    let key = proto::ClusterKey::from_pem(&cluster.home.read("key")).unwrap();
    let messages = messages.into_iter().map(|message| FromWorker { message: Some(message) });
    let conversation = async {
        let client = proto::dial(&cluster.address().to_string(), &key).await.unwrap();
        let outgoing = tokio_stream::iter(messages).chain(tokio_stream::pending());
        let answer = client.max_encoding_message_size(usize::MAX).work(outgoing).await;
        let mut incoming = answer.unwrap().into_inner();
        loop {
            let message = incoming.message().await.unwrap().expect("a refusal").message;
            if let Some(to_worker::Message::Refused(cause)) = message {
                return cause;
            }
        }
    };
    runtime().block_on(async { tokio::time::timeout(PATIENCE, conversation).await.unwrap() })
}

fn strangers_are_refused_and_the_run_goes_on() {
    let (cluster, sim) = (Cluster::new(), Sim::start(""));
    let running = cluster.run(&sim.profile(STEADY), "1");
    let _worker = cluster.worker("real --region eu");
    sim.wait_for_more(5);

    cluster.home.spawn("keygen other").exits(0);
    for command in ["worker", "status", "stop"] {
        let arguments = format!("{command} --join {} --key other", cluster.address());
        cluster.home.spawn(&arguments).exits(2).says("another key");
    }
    cluster.worker("astray --region mars").wait_to_say("no region mars");

    let histograms = vec![proto::Histogram { v2: b"no histogram".to_vec(), ..Default::default() }];
    let totals = Some(proto::Totals { histograms, ..Default::default() });
    let piece = proto::Piece { cell: Some(Default::default()), totals, ..Default::default() };
    let results = Some(proto::Results { pieces: vec![piece], flows: Vec::new() });
    let first = Frame { sequence: 1, ..Frame::default() };
    let oversized = Frame { records: vec![0; proto::MAX_FRAME_BYTES + 1].into(), ..first.clone() };
    let cases = [
        (proto::PROTOCOL + 1, first.clone(), "protocol"),
        (proto::PROTOCOL, Frame { sequence: 7, ..Frame::default() }, "out of sequence"),
        (proto::PROTOCOL, Frame { results, ..first }, "histogram"),
        (proto::PROTOCOL, oversized, "too large"),
    ];
    for (incarnation, (protocol, frame, cause)) in (1..).zip(cases) {
        let (name, region) = ("odd".into(), "eu".into());
        let hello = Hello { protocol, name, region, cores: 1, incarnation, ..Hello::default() };
        let messages = vec![from_worker::Message::Hello(hello), from_worker::Message::Frame(frame)];
        let refusal = refusal(&cluster, messages);
        assert!(refusal.contains(cause), "{refusal:?} does not say {cause:?}");
    }
    sim.wait_for_more(10);
    cluster.stop();
    let report = running.report();
    report.has(json!({"partial": false, "overall.requests.skipped": 0})).agrees_with(&sim);
}

//! Workers die, freeze, lose their link, come late and leave. Nothing is lost unsaid, or doubled.

use std::sync::atomic::{AtomicBool, Ordering};

use proto::{Frame, FromWorker, Hello, from_worker, to_worker};
use tokio_stream::StreamExt;

use crate::harness::*;

/// An endless, priced run on `workers` remote workers.
fn start(cluster: &Cluster, sim: &Sim, workers: u32) -> Process {
    cluster.run(&sim.profile(&format!("{PRICE}\n{ENDLESS}")), &format!("{workers} --max-spend 500"))
}

/// Stops the run once more has been sent, and expects every result.
#[track_caller]
fn ends_whole(cluster: &Cluster, sim: &Sim, running: Process) -> Report {
    sim.wait_for_more(8);
    cluster.stop();
    let report = running.report();
    report.agrees_with(sim).has(json!({
        "partial": false, "overall.requests.unknown": 0, "overall.requests.failed": 0,
        "spend_usd": sim.bill(), "spend_unconfirmed_usd": 0,
    }));
    report
}

#[test]
fn a_killed_worker_is_named_and_the_other_finishes_the_run() {
    let (cluster, sim) = (Cluster::new(), Sim::start(""));
    let gate = Gate::midway(&sim);
    let profile = gate.profile(&format!("{PRICE}\n{SIXTY_REQUESTS}"));
    let running = cluster.run(&profile, "2 --max-spend 5");
    let [mut doomed, _other] = ["doomed", "other"].map(|name| cluster.worker(name));
    gate.wait_to_hold(4);
    doomed.kill();
    gate.open();
    let report = running.report();
    report.brackets(&sim).brackets_the_bill_of(&sim).finds("partial").says("doomed").has(json!({
        "stop_reason": "completed", "partial": true, "lost_workers": ["doomed"],
        "overall.requests.scheduled": 60, "overall.requests.failed": 0,
    }));
}

#[test]
fn a_frozen_worker_delivers_when_it_wakes() {
    let (cluster, sim) = (Cluster::new(), Sim::start("--ttft 100ms"));
    let running = start(&cluster, &sim, 2);
    let [mut sleeper, _other] = ["sleeper", "other"].map(|name| cluster.worker(name));
    sim.wait_for_more(24);
    sleeper.signal(Signal::SIGSTOP);
    cluster.wait_for_worker("sleeper", "lost");
    sleeper.signal(Signal::SIGCONT);
    cluster.wait_for_worker("sleeper", "live");
    ends_whole(&cluster, &sim, running);
}

fn survives_dropping(direction: fn(&Relay) -> &AtomicBool) {
    let (cluster, sim) = (Cluster::new(), Sim::start("--ttft 100ms"));
    let running = start(&cluster, &sim, 2);
    let relay = Relay::to(cluster.address());
    let _workers = [cluster.worker_behind(&relay, "remote"), cluster.worker("other")];
    sim.wait_for_more(24);
    direction(&relay).store(true, Ordering::Relaxed);
    cluster.wait_for_worker("remote", "lost");
    direction(&relay).store(false, Ordering::Relaxed);
    cluster.wait_for_worker("remote", "live");
    ends_whole(&cluster, &sim, running);
}

#[test]
fn frames_that_were_dropped_are_sent_again() {
    survives_dropping(|relay| &relay.drops_frames);
}

#[test]
fn a_worker_that_gets_no_leases_is_lost_until_it_does() {
    survives_dropping(|relay| &relay.drops_leases);
}

#[test]
fn a_restarted_worker_takes_its_users_back() {
    let (cluster, sim) = (Cluster::new(), Sim::start("--fault stall-after-text"));
    let running = cluster.run(&sim.profile(ENDLESS), &format!("1 {COLD}"));
    let mut first_life = cluster.worker("solo");
    sim.wait_for_in_flight(4);
    first_life.kill();
    sim.wait_for_in_flight(0);
    let _second_life = cluster.worker("solo");
    sim.wait_for_in_flight(4);
    cluster.join("stop --now").exits(0);
    running.report().brackets(&sim).has(json!({"partial": true, "overall.requests.cancelled": 4}));
    assert_eq!(sim.truth().started, 8);
}

#[test]
fn a_late_worker_takes_over_from_one_that_leaves() {
    let (cluster, sim) = (Cluster::new(), Sim::start("--ttft 100ms"));
    let running = start(&cluster, &sim, 1);
    let mut early = cluster.worker("early");
    sim.wait_for_more(24);
    let _late = cluster.worker("late");
    cluster.wait_for_worker("late", "live");
    early.signal(Signal::SIGTERM);
    early.exits(0);
    let report = ends_whole(&cluster, &sim, running);
    assert_eq!(report.each("by_worker", "requests.succeeded").len(), 2);
}

#[test]
fn a_killed_local_worker_is_replaced() {
    let sim = Sim::start("");
    let gate = Gate::midway(&sim);
    let running = Home::new().run(&gate.profile("[load]\nconcurrency = 4\nrequests = 200"), "");
    gate.wait_to_hold(4);
    running.kill_its_workers();
    gate.open();
    let report = running.report();
    report.brackets(&sim).has(json!({"stop_reason": "completed", "partial": true}));
    assert_within(report.requests("succeeded"), 25..);
}

/// Sends these messages as a worker, and gives the cause that it is refused with.
fn refusal(cluster: &Cluster, messages: Vec<from_worker::Message>) -> String {
    let key = proto::ClusterKey::from_pem(&cluster.home.read("key")).unwrap();
    let messages = messages.into_iter().map(|message| FromWorker { message: Some(message) });
    let conversation = async {
        let client = proto::dial(
            &proto::Address { coordinator: cluster.address().to_string(), proxy: None },
            &key,
        )
        .await
        .unwrap();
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

/// Does `meanwhile` in the middle of a run, which must not notice.
fn the_run_goes_on(meanwhile: impl FnOnce(&Cluster)) {
    let (cluster, sim) = (Cluster::new(), Sim::start(""));
    let gate = Gate::midway(&sim);
    let running = cluster.run(&gate.profile(SIXTY_REQUESTS), "1");
    let _worker = cluster.worker("real --region eu");
    gate.wait_to_hold(4);
    meanwhile(&cluster);
    gate.open();
    let report = running.report();
    report.has(json!({"partial": false, "overall.requests.succeeded": 60})).agrees_with(&sim);
}

#[test]
fn another_clusters_key_can_neither_join_nor_watch_nor_stop() {
    the_run_goes_on(|cluster| {
        cluster.home.spawn("keygen other").exits(0);
        for command in ["worker", "status", "stop"] {
            let arguments = format!("{command} --join {} --key other", cluster.address());
            cluster.home.spawn(&arguments).exits(2).says("another key");
        }
    });
}

#[test]
fn a_worker_of_another_region_is_turned_away() {
    the_run_goes_on(|cluster| cluster.worker("astray --region mars").wait_to_say("no region mars"));
}

fn is_refused(protocol: u32, frame: Frame, cause: &str) {
    the_run_goes_on(|cluster| {
        let (name, region) = ("odd".into(), "eu".into());
        let hello = Hello { protocol, name, region, cores: 1, incarnation: 1, ..Hello::default() };
        let messages = vec![from_worker::Message::Hello(hello), from_worker::Message::Frame(frame)];
        let refusal = refusal(cluster, messages);
        assert!(refusal.contains(cause), "{refusal:?} does not say {cause:?}");
    });
}

fn first_frame() -> Frame {
    Frame { sequence: 1, ..Frame::default() }
}

#[test]
fn a_worker_of_another_protocol_is_refused() {
    is_refused(proto::PROTOCOL - 1, first_frame(), "protocol");
}

#[test]
fn a_frame_out_of_sequence_is_refused() {
    is_refused(proto::PROTOCOL, Frame { sequence: 7, ..Frame::default() }, "out of sequence");
}

#[test]
fn a_frame_with_a_malformed_histogram_is_refused() {
    let histograms = vec![proto::Histogram { v2: b"no histogram".to_vec(), ..Default::default() }];
    let totals = Some(proto::Totals { histograms, ..Default::default() });
    let piece = proto::Piece { cell: Some(Default::default()), totals, ..Default::default() };
    let results = Some(proto::Results { pieces: vec![piece], flows: Vec::new() });
    is_refused(proto::PROTOCOL, Frame { results, ..first_frame() }, "histogram");
}

#[test]
fn an_oversized_frame_is_refused() {
    let records = vec![0; proto::MAX_FRAME_BYTES + 1].into();
    is_refused(proto::PROTOCOL, Frame { records, ..first_frame() }, "too large");
}

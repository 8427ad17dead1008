mod collectors;
mod metrics;
mod prometheus;
mod receiver;
mod servers;
mod settings;
mod spans;

use std::time::Duration;

use common::plan::{Endpoint, Plan, RequestType, Shape, Stage, Target};
use common::{
    Cell, Cells, Count, EndpointId, ErrorKind, MemberLog, Metric, Micros, Money, PieceKey,
    Presence, Price, Purpose, RegionId, RequestTypeId, Results, RunId, RunLog, RunSpec, Secrets,
    StageId, Step, StepClock, StepId, StepLog, TokenPrice, Totals,
};
use journal::{AcceptedFrame, Commit};

use self::receiver::Receiver;
use crate::Telemetry;

const STARTED: Micros = Micros::from_secs(1_700_000_000);
const MEASURED: Cell = Cell {
    step: StepId(0),
    stage: StageId(1),
    lane: common::Lane { endpoint: EndpointId(0), region: RegionId(0) },
    request_type: RequestTypeId(0),
};

fn spec() -> RunSpec {
    let default_target = Target {
        url: "https://llm.example/v1".into(),
        model: "llama".into(),
        price: Some(Price::Tokens(TokenPrice::default())),
        ..Target::default()
    };
    let endpoints = vec![Endpoint { name: "prod".into(), default_target, ..Endpoint::default() }];
    let plan = Plan { endpoints, requests: vec![RequestType::default()], ..Plan::default() };
    RunSpec {
        id: RunId(0xabc),
        started: STARTED,
        version: "1.2.3".into(),
        plan,
        ..RunSpec::default()
    }
}

/// A load from second 1 on: 10 s of warm-up, then a stage without an end.
fn commit_at(second: u64) -> Commit {
    let warmup =
        Stage { warmup: true, ..Stage::level("warm-up", 5.0, Some(Micros::from_secs(10))) };
    let shape = Shape { stages: vec![warmup, Stage::level("peak", 5.0, None)], ..Shape::default() };
    let purpose = Purpose::Load { level: None };
    let step = StepLog {
        step: Step {
            id: StepId(0),
            purpose,
            shape,
            lanes: Vec::new(),
            input_tokens: None,
            sizing: Default::default(),
            variant: Default::default(),
        },
        clock: StepClock { start: Micros::SECOND, ..StepClock::default() },
        progress: Vec::new(),
        ended: None,
        trial: None,
    };
    let log = RunLog {
        now: Micros::from_secs(second),
        regions: vec!["eu".into()],
        cap: Some(Money::from_usd(5.0)),
        steps: vec![step],
        ..RunLog::default()
    };
    Commit { log, ..Commit::default() }
}

fn member(presence: Presence) -> MemberLog {
    MemberLog { name: "w1".into(), region: "eu".into(), presence, ..MemberLog::default() }
}

/// 100 successes with a TTFT of 1 to 100 ms, and one timeout, for a quarter of a dollar.
fn totals() -> Totals {
    let mut totals = Totals::default();
    let tally = &mut totals.tally;
    tally.add(Count::Succeeded, 100);
    tally.add(Count::OutputTokens, 700);
    tally.add(Count::CostPicodollars, Money::from_usd(0.25).0);
    tally.add_failure(ErrorKind::Timeout, "too slow");
    (1..=100).for_each(|ms| tally.latencies[Metric::Ttft].record(Micros::from_millis(ms)));
    totals
}

fn frame(cell: Cell, traced: Vec<proto::Traced>) -> AcceptedFrame {
    let pieces = [(PieceKey { cell, ..PieceKey::default() }, totals())].into();
    AcceptedFrame {
        worker: "w1".into(),
        frame: proto::Frame { traced, in_flight: 7, ..proto::Frame::default() },
        results: Results { pieces, ..Results::default() },
    }
}

fn traced() -> proto::Traced {
    let record = proto::Record {
        cell: Some(MEASURED.into()),
        due_us: 12_000_000,
        send_lag_us: 500,
        ttft_us: Some(900_000),
        e2e_us: Some(1_060_000),
        input_tokens: 20,
        output_tokens: 4,
        trace: Some((1..=24).collect()),
        ..proto::Record::default()
    };
    proto::Traced { record: Some(record), prompt: Some("Why?".into()), reply: Some("So.".into()) }
}

fn environment(variables: &[(&str, &str)]) -> impl Fn(&str) -> Option<String> + use<> {
    let variables: std::collections::BTreeMap<String, String> =
        variables.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    move |name| variables.get(name).cloned()
}

async fn start(spec: &RunSpec, variables: &[(&str, &str)]) -> Telemetry {
    Telemetry::start_in(&environment(variables), spec, &Secrets::new(), &Cells::new())
        .await
        .unwrap()
}

async fn eventually(mut condition: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), poll).await.expect("it never happened");
}

fn has_client(receiver: &Receiver) -> bool {
    receiver.spans().iter().any(|span| span.name == "chat llama")
}

mod files;
mod merging;
mod server_samples;

use std::path::Path;

use common::plan::{Shape, Stage};
use common::{
    Cell, Count, EndpointId, ErrorKind, Flow, Lane, Metric, Micros, PieceKey, Purpose, RegionId,
    RequestTypeId, Results, RunId, RunLog, RunSpec, Span, StageId, Step, StepClock, StepId,
    StepLog, Totals,
};
use prost::Message;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::*;

fn spec() -> RunSpec {
    RunSpec { id: RunId(u64::MAX), version: "test".into(), ..RunSpec::default() }
}

/// Step 0 is a baseline. Step 1 is a load, whose stage 0 is a warm-up.
fn log_at(second: u64) -> RunLog {
    let stages = vec![
        Stage { warmup: true, ..Stage::level("warm", 1.0, None) },
        Stage::level("load", 1.0, None),
    ];
    let step = |id, purpose| StepLog {
        step: Step {
            id,
            purpose,
            shape: Shape { stages: stages.clone(), ..Shape::default() },
            lanes: Vec::new(),
            input_tokens: None,
            sizing: Default::default(),
            variant: Default::default(),
        },
        clock: StepClock::default(),
        progress: Vec::new(),
        ended: None,
        trial: None,
    };
    let steps =
        vec![step(StepId(0), Purpose::Baseline), step(StepId(1), Purpose::Load { level: None })];
    RunLog { now: Micros::from_secs(second), steps, ..RunLog::default() }
}

fn random_totals(rng: &mut ChaCha8Rng, second: u64) -> Totals {
    let mut totals = Totals::default();
    for _ in 0..rng.random_range(1..4) {
        totals.tally.add(Count::Succeeded, 1);
        totals.tally.latencies[Metric::E2e].record(Micros(rng.random_range(1000..1060)));
    }
    if rng.random_bool(0.2) {
        totals.tally.add_failure(ErrorKind::Timeout, "too slow");
    }
    totals.cover(Span { from: Micros::from_secs(second), until: Micros::from_secs(second + 1) });
    totals
}

fn accepted(worker: &str, results: Results, records: Vec<proto::Record>) -> AcceptedFrame {
    let frame = proto::Frame {
        results: (!worker.is_empty()).then(|| (&results).into()),
        record_count: records.len() as u32,
        slowest: records.clone(),
        records: proto::Records { records }.encode_to_vec().into(),
        ..proto::Frame::default()
    };
    AcceptedFrame { worker: worker.into(), frame, results }
}

/// Some of its results come very late.
fn random_frame(rng: &mut ChaCha8Rng, now: u64) -> AcceptedFrame {
    let mut results = Results::default();
    let mut records = Vec::new();
    for _ in 0..rng.random_range(0..4) {
        let second = if rng.random_bool(0.2) { rng.random_range(0..=now) } else { now };
        let lane = Lane { endpoint: EndpointId(rng.random_range(0..2)), region: RegionId(0) };
        let step = StepId(rng.random_bool(0.9).into());
        let cell = Cell {
            step,
            stage: StageId(rng.random_bool(0.8).into()),
            lane,
            request_type: RequestTypeId(0),
        };
        let backend = rng.random_bool(0.5).then(|| format!("pod-{}", rng.random_range(0..3)));
        let key = PieceKey { second, cell, turn: rng.random_range(0..2), context: None, backend };
        results.pieces.insert(key, random_totals(rng, second));
        results.flows.insert((now, lane), Flow { due: 2, sent: 1, ..Flow::default() });
        let (cell, e2e_us) = (Some(cell.into()), Some(rng.random_range(0..50)));
        records.push(proto::Record { cell, e2e_us, index: rng.random(), ..Default::default() });
    }
    accepted(["", "a", "b", "c"][rng.random_range(0..4)], results, records)
}

fn commit_at(second: u64) -> Commit {
    let mut rng = ChaCha8Rng::seed_from_u64(second);
    let frames = (0..10).map(|_| random_frame(&mut rng, second)).collect();
    Commit { log: log_at(second), frames, ..Commit::default() }
}

fn contents(dir: &Path) -> Contents {
    Reader::open(dir).unwrap().contents().unwrap()
}

fn records(reader: &Reader) -> Vec<WorkerRecord> {
    let mut all = Vec::new();
    let collect = |worker: &str, record: &proto::Record| {
        all.push(WorkerRecord { worker: worker.into(), record: record.clone() });
        Ok(())
    };
    reader.for_each_record(collect).unwrap();
    all
}

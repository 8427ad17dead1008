//! The workload as the coordinator and the workers use it.

mod datasets;
mod estimates;
mod packed;
mod prices;
mod rows;
mod schedules;
mod sessions;
mod tokenizers;
mod traces;

use std::path::PathBuf;
use std::sync::Arc;

use common::plan::{
    Arrivals, Distribution, Endpoint, Input, Pacing, Plan, RequestType, Shape, Stage,
};
use common::{Micros, Purpose, Step, StepId};
use proto::{Job, Synthetic, Turn, turn};
use tokenstorm_workload::Workload;

fn request(weight: f64, input_tokens: u64, output_tokens: u64) -> RequestType {
    RequestType {
        name: format!("in{input_tokens}"),
        weight,
        input: Input::Synthetic(Distribution::Fixed(input_tokens)),
        output_tokens: Distribution::Fixed(output_tokens),
        ..RequestType::default()
    }
}

/// One user, with no end.
fn plan(requests: Vec<RequestType>) -> Plan {
    let endpoints = vec![Endpoint { name: "one".into(), ..Endpoint::default() }];
    let mut plan = Plan { seed: 7, endpoints, requests, ..Plan::default() };
    plan.load.shape.stages = vec![Stage::level("load", 1.0, None)];
    plan
}

/// Each stage is its first rate, its last rate and its seconds.
fn open_loop(process: Arrivals, stages: &[(f64, f64, u64)]) -> Shape {
    let stage =
        |&(from, to, secs)| Stage { from, ..Stage::level("", to, Some(Micros::from_secs(secs))) };
    let pacing = Pacing::Arrivals { process, max_in_flight: None };
    Shape { pacing, stages: stages.iter().map(stage).collect(), requests: None }
}

fn load_step(plan: &Plan) -> Step {
    let (purpose, shape) = (Purpose::Load { level: None }, plan.load.shape.clone());
    Step {
        id: StepId(3),
        purpose,
        shape,
        lanes: Vec::new(),
        input_tokens: None,
        sizing: Default::default(),
        variant: Default::default(),
    }
}

fn open(plan: &Plan) -> Workload {
    Workload::open(Arc::new(plan.clone())).unwrap()
}

fn refusal(plan: &Plan) -> String {
    Workload::open(Arc::new(plan.clone())).err().expect("it should be refused").to_string()
}

fn jobs_of(plan: &Plan, step: &Step, most: usize) -> Vec<Job> {
    open(plan).jobs(step, 0).take(most).map(Result::unwrap).collect()
}

fn jobs(plan: &Plan, most: usize) -> Vec<Job> {
    jobs_of(plan, &load_step(plan), most)
}

fn synthetic(turn: &Turn) -> &Synthetic {
    match &turn.input {
        Some(turn::Input::Synthetic(synthetic)) => synthetic,
        other => panic!("{other:?} is not synthetic"),
    }
}

/// The file lasts as long as the directory does.
fn saved(name: &str, content: impl AsRef<[u8]>) -> (tempfile::TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join(name);
    std::fs::write(&path, content).unwrap();
    (directory, path)
}

#[track_caller]
fn assert_says(message: &str, part: &str) {
    assert!(message.contains(part), "{message:?} does not say {part:?}");
}

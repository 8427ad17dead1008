//! Which sessions a load plays, and what goes before it.

use std::collections::BTreeSet;

use common::plan::{self, Arrivals, Pacing, TooLong};
use common::{Micros, Purpose, RequestTypeId, Span, Step};

use super::*;
use crate::{jobs_of, load_step, open_loop, synthetic};

fn names(jobs: &[Job]) -> String {
    jobs.iter().map(Job::name).collect()
}

fn three() -> Recording {
    Recording::of(&[growing("a", 2), growing("b", 30), growing("c", 4)])
}

#[test]
fn a_folder_plays_once_in_the_order_of_its_names() {
    let [d, e] = ["d", "e"].map(|id| growing(id, 1).to_string());
    let recording =
        three().and("x/1.json", &e).and("t.json", &d).and("README.md", "?").and("._t.json", "?");
    assert_eq!(names(&recording.notes("read as 5 sessions with 38 calls").jobs()), "abcde");
}

#[test]
fn under_a_length_sessions_repeat_with_blocks_of_their_own() {
    let row = |id, parent| json!({"chat_id": id, "parent_chat_id": parent, "timestamp": 0, "input_length": 16, "hash_ids": [1]});
    let mooncake = json!({"session_id": "m", "input_length": 9, "hash_ids": [1]}).to_string();
    let mut recording = Recording::of(&[row(1, -1), row(2, -1)]).and("t.jsonl", &mooncake);
    recording.plan.load.shape = open_loop(Arrivals::Constant, &[(1.0, 1.0, 6)]);
    let jobs = recording.jobs();
    assert_eq!(names(&jobs), "12m12m");
    let scopes = [0, 1, 3, 4].map(|job| blocks(&jobs[job].turns[0]).scope);
    assert!(scopes[0] == scopes[1] && scopes[1] != scopes[2] && scopes[2] == scopes[3]);
    assert_ne!(synthetic(&jobs[2].turns[0]), synthetic(&jobs[5].turns[0]));
    let later = open(&recording.plan).jobs(&load_step(&recording.plan), 4).next();
    assert_eq!(later.unwrap().unwrap(), jobs[4]);
}

#[test]
fn a_timed_load_takes_the_sessions_in_a_seeded_order() {
    let mut recording =
        Recording::of(&Vec::from_iter(('a'..='j').map(|id| growing(&id.to_string(), 1))));
    recording.plan.load.shape = open_loop(Arrivals::Constant, &[(1.0, 1.0, 10)]);
    let order = names(&recording.jobs());
    assert_eq!(
        (BTreeSet::from_iter(order.chars()).len(), names(&recording.jobs())),
        (10, order.clone())
    );
    recording.plan.seed += 1;
    assert_ne!(names(&recording.jobs()), order);
}

#[test]
fn pauses_are_sped_up_and_then_capped() {
    let session = weka("a", [request(0.0, 1..2), request(6.0, 1..3), request(608.0, 1..4)]);
    let recording = Recording::of(&[session]);
    recording.notes("the longest is 10m");
    let faster = recording.with(|it| (it.speed, it.max_idle) = (2.0, Some(Micros::from_secs(10))));
    assert_eq!(pauses_ms(&faster.only()), [0, 2000, 10_000]);
}

#[test]
fn sessions_that_outgrow_the_context_are_left_out_or_cut_and_counted() {
    let recording = three().with(|it| it.listed_context = Some(250));
    assert_eq!(names(&recording.notes("(1 left out), so 30 of their 36 calls").jobs()), "ac");
    let cut = recording.with(|it| it.too_long = TooLong::Cut);
    // The seventh call is 160 tokens, with 7 of output, 70 of role markers and 3 to spare.
    assert_eq!(cut.notes("(1 cut short), so 23 of their 36 calls").jobs()[1].turns.len(), 7);
    cut.with(|it| it.max_context = Some(50))
        .is_refused("no session fits in a context of 50 tokens");
}

#[test]
fn probes_and_the_baseline_send_only_what_a_call_adds() {
    let calls = (0..5).map(|call| request(call as f64, 0..10_000 + 30 * call));
    let recording = Recording::of(&[weka("a", calls)]);
    let plan = &recording.plan;
    let own = Purpose::Probe {
        request_types: vec![RequestTypeId(0)],
        streamed: false,
        has_real_limit: false,
    };
    for (purpose, count) in [(own, 1), (Purpose::Baseline, 5)] {
        let jobs = jobs_of(plan, &Step { purpose, ..load_step(plan) }, 100);
        let lengths =
            jobs.iter().flat_map(|job| each(job, |it| (synthetic(it).tokens, it.output_tokens)));
        assert_eq!(Vec::from_iter(lengths), vec![(300, 7); count]);
    }
}

#[test]
fn only_a_system_prompt_that_sessions_have_in_common_is_shared_and_never_by_the_baseline() {
    let row = |id, system| json!({"session_id": id, "messages": [{"role": "system", "content": system}, user(id)]});
    let recording = Recording::of(&[row("a", "ours"), row("b", "its own"), row("c", "ours")]);
    let shared = |jobs: Vec<Job>| Vec::from_iter(jobs.iter().map(|job| job.turns[0].shared_bytes));
    assert_eq!(shared(recording.jobs()), [4, 0, 4]);
    let baseline = Step { purpose: Purpose::Baseline, ..load_step(&recording.plan) };
    assert_eq!(shared(jobs_of(&recording.plan, &baseline, 100)), [0; 5]);
}

#[test]
fn the_estimate_counts_the_calls_that_the_load_reaches() {
    let mut recording = three();
    recording.plan.cold_start = true;
    let workload = open(&recording.plan);
    let total = |shape| {
        let figures = workload.estimate(&[], &[shape]).total;
        [figures.requests.unwrap(), figures.input_tokens.unwrap()]
    };
    let once = recording.plan.load.shape.clone();
    assert_eq!(total(once.clone()), [36, 210 + 7350 + 460]);
    assert_eq!(total(plan::Shape { requests: Some(39), ..once }), [39, 8020 + 210 + 100]);

    // Sessions start at 0 s and at 5 s, and each has time for a call every 3 s.
    recording = Recording::of(&[growing("b", 30)]);
    recording.plan.cold_start = true;
    let timed = open_loop(Arrivals::Constant, &[(0.2, 0.2, 10)]);
    assert_eq!(open(&recording.plan).estimate(&[], &[timed]).total.requests, Some(4 + 2));
}

#[test]
fn sessions_given_as_a_trace_or_a_dataset_are_pointed_to_their_key() {
    let mooncake =
        json!({"session_id": "s", "timestamp": 0, "input_length": 9, "output_length": 1});
    let dag = json!({"session_id": "p", "turns": [{"messages": [user("a")], "spawns": ["c"]}]});
    for row in [growing("a", 1), mooncake, dag] {
        let mut recording = Recording::of(&[row]);
        let path = recording.plan.load.sessions.take().unwrap().path;
        let dataset = plan::Dataset { path: path.clone(), ..Default::default() };
        recording.plan.requests[0].input = plan::Input::Dataset(dataset);
        recording.is_refused("which `dataset` cannot play; give the file as load.sessions");
        let window = Span { from: Micros::ZERO, until: Micros::NEVER };
        let trace = plan::Trace { path, speed: 1.0, window, columns: Default::default() };
        recording.plan.load.shape.pacing = Pacing::Trace { trace, max_in_flight: None };
        recording.is_refused("which `trace` cannot play");
    }
}

use std::collections::BTreeSet;

use common::{Event, Span};
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::{self as otlp, span::SpanKind, status::StatusCode};

use super::receiver::{attribute, text};
use super::*;

async fn send(receiver: &Receiver, spec: &RunSpec, commits: &[Commit]) {
    let telemetry = start(spec, &[("OTEL_EXPORTER_OTLP_ENDPOINT", &receiver.url)]).await;
    commits.iter().for_each(|commit| telemetry.observe(commit));
    assert_eq!(telemetry.finish().await, None);
}

fn run_time(unix_ns: u64) -> Micros {
    Micros(unix_ns / 1000) - STARTED
}

fn seconds_of(receiver: &Receiver, name: &str) -> Vec<[u64; 2]> {
    let seconds = |span: otlp::Span| {
        [span.start_time_unix_nano, span.end_time_unix_nano].map(|ns| run_time(ns).whole_secs())
    };
    receiver.spans().into_iter().filter(|span| span.name == name).map(seconds).collect()
}

fn last_commit(second: u64) -> Commit {
    let mut commit = commit_at(second);
    commit.log.steps[0].ended = Some(commit.log.now);
    commit.log.ended = true;
    commit
}

#[tokio::test]
async fn a_request_has_its_workers_ids_its_true_times_and_a_link_to_the_run() {
    let receiver = Receiver::start(None);
    let commit = Commit { frames: vec![frame(MEASURED, vec![traced()])], ..last_commit(20) };
    send(&receiver, &spec(), &[commit]).await;
    let (span, run) = (receiver.span("chat llama"), receiver.span("run"));
    assert_eq!([&span.trace_id[..], &span.span_id].concat(), (1..=24).collect::<Vec<u8>>());
    assert_eq!((span.kind(), span.parent_span_id.len()), (SpanKind::Client, 0));
    assert_eq!((&span.links[0].trace_id, &span.links[0].span_id), (&run.trace_id, &run.span_id));
    assert_eq!(span.events[0].name, "first_token");
    let times = [span.start_time_unix_nano, span.events[0].time_unix_nano, span.end_time_unix_nano];
    assert_eq!(times.map(run_time), [12_000_500, 12_900_500, 13_060_500].map(Micros));
    for (key, value) in [
        ("gen_ai.operation.name", text("chat")),
        ("gen_ai.provider.name", text("openai")),
        ("gen_ai.usage.output_tokens", Some(Value::IntValue(4))),
        ("server.address", text("llm.example")),
        ("server.port", Some(Value::IntValue(443))),
        ("tokenstorm.phase", text("measured")),
        ("gen_ai.input.messages", None),
        ("gen_ai.output.messages", None),
        ("error.type", None),
    ] {
        assert_eq!(attribute(&span.attributes, key), value, "{key}");
    }
}

#[tokio::test]
async fn a_failure_is_an_error_and_content_comes_when_asked_for() {
    let receiver = Receiver::start(None);
    let (mut spec, mut traced) = (spec(), traced());
    spec.plan.telemetry.content = true;
    traced.reply = Some("€".repeat(100_000));
    let record = traced.record.as_mut().unwrap();
    record.set_outcome(proto::record::Outcome::Failed);
    (record.error_kind, record.error_message) = (Some("timeout".into()), Some("too slow".into()));
    let commit = Commit { frames: vec![frame(MEASURED, vec![traced])], ..commit_at(20) };
    send(&receiver, &spec, &[commit]).await;
    let otlp::Span { attributes, status: Some(status), .. } = receiver.span("chat llama") else {
        panic!()
    };
    assert_eq!((status.code(), status.message.as_str()), (StatusCode::Error, "too slow"));
    assert_eq!(attribute(&attributes, "error.type"), text("timeout"));
    let prompt = r#"[{"role":"user","parts":[{"type":"text","content":"Why?"}]}]"#;
    assert_eq!(attribute(&attributes, "gen_ai.input.messages"), text(prompt));
    let Some(Value::StringValue(reply)) = attribute(&attributes, "gen_ai.output.messages") else {
        panic!()
    };
    assert_eq!(reply.matches('€').count(), (8 << 10) / 3);
}

#[tokio::test]
async fn a_long_run_goes_out_in_parts_and_a_resumed_one_carries_its_trace_on() {
    let receiver = Receiver::start(None);
    let joined = Commit { members: vec![member(Presence::Live)], ..commit_at(0) };
    send(&receiver, &spec(), &[joined, commit_at(4000)]).await;
    assert_eq!(seconds_of(&receiver, "load"), [[1, 600], [600, 3600]]);
    assert_eq!(seconds_of(&receiver, "worker w1"), [[0, 600], [600, 3600]]);

    let gap = Span { from: Micros::from_secs(4000), until: Micros::from_secs(4100) };
    let mut commits = [commit_at(4100), last_commit(20_000)];
    commits.iter_mut().for_each(|commit| commit.log.outages.push(gap));
    send(&receiver, &spec(), &commits).await;
    assert_eq!(seconds_of(&receiver, "stage warm-up"), [[1, 11]]);
    let peak = [[11, 600], [600, 3600], [3600, 14_400], [14_400, 20_000]];
    assert_eq!(seconds_of(&receiver, "stage peak"), peak);
    assert_eq!(seconds_of(&receiver, "run resumed"), [[4100, 4100]]);
    assert_eq!(seconds_of(&receiver, "run"), [[0, 20_000]]);

    let (spans, root) = (receiver.spans(), receiver.span("run"));
    let ids: BTreeSet<_> = spans.iter().map(|span| &span.span_id).collect();
    assert_eq!(ids.len(), spans.len());
    assert!(spans.iter().all(|span| span.trace_id == root.trace_id));
    assert!(spans.iter().all(|span| *span == root || ids.contains(&span.parent_span_id)));
}

#[tokio::test]
async fn a_lost_worker_shows_while_the_run_goes_on() {
    let receiver = Receiver::start(None);
    let telemetry = start(&spec(), &[("OTEL_EXPORTER_OTLP_ENDPOINT", &receiver.url)]).await;
    let events = vec![Event { at: Micros::from_secs(9), text: "w1 is lost".into() }];
    telemetry.observe(&Commit { members: vec![member(Presence::Live)], ..commit_at(2) });
    telemetry.observe(&Commit { members: vec![member(Presence::Lost)], events, ..commit_at(9) });
    eventually(async || !seconds_of(&receiver, "event").is_empty()).await;
    assert_eq!(
        attribute(&receiver.span("event").attributes, "tokenstorm.event"),
        text("w1 is lost")
    );
    assert_eq!(receiver.span("worker w1").status.unwrap().code(), StatusCode::Error);

    telemetry.observe(&Commit { members: vec![member(Presence::Live)], ..commit_at(15) });
    telemetry.observe(&last_commit(20));
    assert_eq!(telemetry.finish().await, None);
    assert_eq!(seconds_of(&receiver, "worker w1"), [[2, 9], [15, 20]]);
}

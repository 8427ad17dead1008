//! OpenTelemetry's spans.

use super::*;

fn span(id: &str, [from, until]: [u32; 2], attributes: Value) -> Value {
    let time = |second| format!("2026-01-01T00:00:{second:02}");
    json!({"trace_id": "t", "span_id": id, "start_time": time(from), "end_time": time(until), "attributes": attributes})
}

fn chat(messages: &[Value]) -> Value {
    json!({"gen_ai.operation.name": "chat", "gen_ai.input.messages": json!(messages).to_string(), "gen_ai.usage.output_tokens": 8})
}

/// As a collector's file exporter writes one batch.
fn batch(trace: &str, id: &str, second: u64, attributes: Value) -> Value {
    let typed = |(key, value): (&String, &Value)| match value.as_u64() {
        Some(number) => json!({"key": key, "value": {"intValue": number.to_string()}}),
        None => json!({"key": key, "value": {"stringValue": value}}),
    };
    let time = |second: u64| ((1_767_225_600 + second) * 1_000_000_000).to_string();
    let span = json!({"traceId": trace, "spanId": id, "startTimeUnixNano": time(second), "endTimeUnixNano": time(second + 2),
        "attributes": Vec::from_iter(attributes.as_object().unwrap().iter().map(typed)), "status": {}});
    json!({"resourceSpans": [{"resource": {}, "scopeSpans": [{"spans": [span]}]}]})
}

#[test]
fn calls_keep_their_order_their_overlaps_and_their_recorded_history() {
    let call = json!({"role": "assistant", "parts": [{"type": "tool_call", "id": "c", "name": "f", "arguments": {}}]});
    let result = json!({"role": "tool", "parts": [{"type": "tool_call_response", "id": "c", "response": "42"}]});
    let spans = [
        span("4", [12, 13], chat(&[user("a"), call, result])),
        span("1", [0, 2], chat(&[user("a")])),
        span("2", [3, 9], chat(&[user("left")])),
        span("3", [4, 6], chat(&[user("right")])),
        span("5", [2, 11], json!({"gen_ai.operation.name": "execute_tool"})),
    ];
    let job = Recording::of(&[json!({"trace_id": "t", "spans": spans})]).only();
    assert_eq!(each(&job, said), ["a", "left", "right", "|42"]);
    assert_eq!(
        (waits(&job), continued(&job)),
        (json!([[], [0], [0], [1, 2]]), json!([null, null, null, 0]))
    );
    assert_eq!(
        (pauses_ms(&job), each(&job, |it| it.output_tokens)),
        (vec![0, 1000, 2000, 3000], vec![8; 4])
    );
    assert_eq!(Recording::of(&spans).only(), job);
}

#[test]
fn a_collector_s_files_are_gathered_by_conversation() {
    let agent = json!({"gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": "c"});
    let mut first = chat(&[user("a")]);
    first["gen_ai.system_instructions"] = json!(r#"[{"type": "text", "content": "Be brief."}]"#);
    first["gen_ai.request.temperature"] = json!("0.2");
    let later = [
        batch("t2", "3", 7, chat(&[user("b")])),
        batch("t2", "4", 7, agent.clone()),
        batch("t1", "1", 0, first.clone()),
    ];
    let recording = Recording::of(&[
        batch("t1", "1", 0, first),
        batch("t1", "2", 0, agent),
        batch("t9", "1", 1, chat(&[user("z")])),
    ])
    .and("t.jsonl", &later.map(|batch| batch.to_string()).join("\n"));
    let jobs = recording
        .notes("not sent: \"gen_ai.request.temperature\"")
        .notes("repeats or wraps")
        .jobs();
    assert_eq!(Vec::from_iter(jobs.iter().map(Job::name)), ["c", "t9"]);
    assert_eq!(
        (each(&jobs[0], said), pauses_ms(&jobs[0])),
        (vec!["Be brief.|a".into(), "b".into()], vec![0, 5000])
    );
}

#[test]
fn spans_without_content_are_played_by_their_token_counts() {
    let usage = |tokens: u32| json!({"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": tokens, "gen_ai.usage.output_tokens": 5});
    let mut spans = [(100, 0), (300, 2), (50, 4), (900, 6)]
        .map(|(tokens, at)| span(&at.to_string(), [at, at + 1], usage(tokens)));
    spans[3]["status"] = json!({"code": "STATUS_CODE_ERROR"});
    let job = Recording::of(&spans)
        .notes("taken to begin with")
        .notes("failed are left out (line 4")
        .only();
    assert_eq!(
        each(&job, |turn| (blocks(turn).tokens, blocks(turn).kept_tokens)),
        [(100, 0), (300, 100), (50, 0)]
    );
}

#[test]
fn a_parent_span_is_left_out_only_if_it_wraps_the_call() {
    let mut spans = [("outer", [0, 4]), ("inner", [1, 4]), ("next", [5, 6])]
        .map(|(id, time)| span(id, time, chat(&[user(id)])));
    (spans[1]["parent_span_id"], spans[2]["parent_span_id"]) = (json!("outer"), json!("inner"));
    spans[2]["attributes"]["gen_ai.operation.name"] = json!("responses");
    assert_eq!(each(&Recording::of(&spans).only(), said), ["inner", "next"]);
}

#[test]
fn spans_that_cannot_be_played_are_refused() {
    let bare = span("9", [0, 1], json!({"gen_ai.operation.name": "chat"}));
    Recording::of(&[bare]).is_refused("line 1: span \"9\": it has neither");
    let mut undated = span("1", [0, 1], chat(&[user("a")]));
    undated["start_time"] = json!("noon");
    Recording::of(&[undated]).is_refused("line 1: `start_time` must be");
    Recording::of(&[span("1", [0, 1], json!({"http.route": "/"}))])
        .is_refused("it has no call to send");
}

use super::*;

fn sub_agent(t: f64, duration_ms: u64, requests: &[Value]) -> Value {
    json!({"t": t, "type": "subagent", "status": "completed", "duration_ms": duration_ms, "requests": requests})
}

#[test]
fn each_call_continues_the_prompt_that_shares_most_with_it() {
    let calls =
        [request(0.0, 1..4), request(5.0, 1..7), request(9.0, [1, 2, 50]), request(20.0, 1..9)];
    let mut session = weka("a", calls);
    (session["tool_tokens"], session["system_tokens"]) = (json!(8), json!(4));
    session["requests"][2]["out"] = json!(0);
    let job = Recording::of(&[session]).only();
    assert_eq!(job.name(), "a");
    assert_eq!(waits(&job), json!([[], [0], [1], [2]]));
    assert_eq!(continued(&job), json!([null, 0, 1, 1]));
    let lengths =
        each(&job, |turn| (blocks(turn).tokens, blocks(turn).kept_tokens, turn.output_tokens));
    assert_eq!(lengths, [(30, 0, 7), (60, 30, 7), (30, 20, 1), (80, 60, 7)]);
    assert_eq!(pauses_ms(&job), [0, 3000, 2000, 9000]);
    let [first, second] = [0, 1].map(|turn| blocks(&job.turns[turn]));
    assert_eq!((first.system_tokens, first.scope, second.reply_tokens), (12, None, 7));
}

#[test]
fn sub_agents_run_together_and_their_parent_waits_for_them() {
    // One counts its times from its own start, and the other from the session's.
    let job = Recording::of(&[weka(
        "a",
        [
            request(0.0, 1..4),
            sub_agent(3.0, 8000, &[request(0.0, 20..23), request(6.0, 20..25)]),
            sub_agent(4.0, 2000, &[request(4.0, [20, 21, 30])]),
            request(12.0, 1..6),
        ],
    )])
    .only();
    assert_eq!(waits(&job), json!([[], [0], [0], [1], [0, 3, 2]]));
    assert_eq!(continued(&job), json!([null, null, 1, 1, 0]));
    assert_eq!(pauses_ms(&job), [0, 1000, 2000, 4000, 1000]);
}

#[test]
fn sub_agents_that_were_stamped_as_they_returned_still_start_together() {
    let job = Recording::of(&[weka(
        "a",
        [
            request(0.0, 1..4),
            sub_agent(13.0, 10_000, &[request(0.0, 20..23)]),
            sub_agent(43.0, 40_000, &[request(0.0, 30..33), request(38.0, 30..35)]),
            request(44.0, 1..6),
        ],
    )])
    .only();
    assert_eq!(pauses_ms(&job), [0, 1000, 1000, 36_000, 1000]);
}

#[test]
fn a_parent_goes_on_while_a_background_agent_runs() {
    let inner = [request(0.0, 20..23), request(7.0, 20..24)];
    let agent = json!({"t": 3, "type": "subagent", "status": "async_launched", "duration_ms": null, "requests": inner});
    let session = weka("a", [request(0.0, 1..4), agent, request(4.0, 1..5), request(30.0, 1..6)]);
    assert_eq!(waits(&Recording::of(&[session]).only()), json!([[], [0], [0], [1], [2, 3]]));
}

#[test]
fn untagged_calls_overlap_unless_one_extends_the_other() {
    let calls = [request(0.0, 1..4), request(0.5, 1..6), request(0.6, 40..42), request(9.0, 1..8)];
    assert_eq!(waits(&Recording::of(&[weka("a", calls)]).only()), json!([[], [0], [0], [1, 2]]));
}

#[test]
fn numbers_are_read_as_dataframes_save_them() {
    let saved = json!({"id": "a", "requests": [{"t": "0", "in": 20.0, "out": "7", "hash_ids": [1.0, "2"], "requests": null}], "block_size": 10.0});
    let pretty = serde_json::to_string_pretty(&json!([saved])).unwrap();
    let clean = Recording::of(&[weka("a", [request(0.0, 1..3)])]);
    assert_eq!(Recording::of_text(&pretty).only(), clean.only());
}

#[test]
fn what_is_not_sent_is_named() {
    let mut session = growing("a", 1);
    session["requests"][0]["model"] = json!("m");
    session["requests"][0]["effort"] = json!("high");
    session["requests"][0]["empty"] = json!([]);
    Recording::of(&[session]).notes("these fields are not sent: \"effort\", \"model\"");
}

#[test]
fn a_bad_request_is_named_with_its_line() {
    for (field, value, cause) in [
        ("in", json!(1e12), "`in`: \"1000000000000\" is over the limit"),
        ("in", json!(null), "`in` is missing"),
        ("in", json!(20), "11 hash_ids are too many for 20 tokens"),
        ("out", json!(-3), "`out`: \"-3\" is not a whole number"),
        ("t", json!("soon"), "`t` must be a time"),
    ] {
        let mut bad = growing("b", 2);
        bad["requests"][1][field] = value;
        Recording::of(&[growing("a", 1), bad])
            .is_refused(&format!("s.jsonl, line 2: request 2: {cause}"));
    }
    Recording::of(&[weka("a", [request(0.0, 1..2), request(1e9, 1..3)])])
        .is_refused("check the unit");
    Recording::of_text("{\"requests\": [\n{\"hash_ids\":\n[1.5]}]}")
        .is_refused("line 3: invalid value");
    Recording::of(&[json!({"prompt": "hi"})]).is_refused("line 1: this is not a recorded session");
}

//! Mooncake and Bailian, which have a row for each call.

use common::plan::InputLength;

use super::*;
use crate::synthetic;

#[test]
fn mooncake_rows_add_to_their_own_session_s_history() {
    let jobs = Recording::of(&[
        json!({"session_id": "s", "timestamp": 500, "input_length": 600, "output_length": 30, "hash_ids": [7, 8]}),
        json!({"session_id": "t", "input_length": 700, "hash_ids": [7, 9]}),
        json!({"session_id": "s", "delay": 1500, "text_input": "and then?", "extra": {"top_k": 3, "max_tokens": 9}}),
        json!({"session_id": "s", "timestamp": 6000, "input_length": 80, "output_length": 20}),
    ])
    .jobs();
    let [s, t] = &jobs[..] else { panic!("two sessions") };
    assert_eq!((live_replies(s), pauses_ms(s)), (vec![false, true, true], vec![0, 1500, 4000]));
    assert_eq!(each(s, |turn| turn.link.as_ref().unwrap().pauses_from_send), [false, false, true]);
    assert_eq!(
        (each(s, |turn| turn.output_tokens), t.turns[0].output_tokens),
        (vec![30, 9, 20], 128)
    );
    assert_eq!((said(&s.turns[1]), synthetic(&s.turns[2]).tokens), ("and then?".into(), 80));
    let fields = each(s, |turn| turn.extras.as_ref().map(|it| it.fields_json.clone()));
    assert_eq!(json!(fields), json!([null, r#"{"top_k":3}"#, ""]));
    let [own, other] = [s, t].map(|job| &synthetic(&job.turns[0]).shared_blocks);
    assert_eq!([own[0] == other[0], own[1] == other[1]], [true, false]);
}

#[test]
fn mooncake_messages_and_payloads_are_whole_prompts() {
    let reply = json!({"role": "assistant", "content": "b"});
    let tools = json!([{"type": "function", "function": {"name": "f"}}]);
    let jobs = Recording::of(&[
        json!({"session_id": 1, "messages": [user("a")], "tools": tools}),
        json!({"session_id": 1.0, "messages": [user("a"), reply, user("c")], "tools": tools}),
        json!({"session_id": 2, "payload": {"prompt": "p", "max_tokens": 50}, "extra": {"seed": 1}}),
    ])
    .jobs();
    assert_eq!(
        (each(&jobs[0], said), continued(&jobs[0])),
        (vec!["a".into(), "b|c".into()], json!([null, 0]))
    );
    assert_eq!(
        (live_replies(&jobs[0]), each(&jobs[0], |it| it.extras.is_some())),
        (vec![false; 2], vec![true, false])
    );
    let body = Input::Body(r#"{"prompt":"p","max_tokens":50,"seed":1}"#.into());
    assert_eq!((&jobs[1].turns[0].input, jobs[1].turns[0].output_tokens), (&Some(body), 50));
}

#[test]
fn mooncake_lengths_that_may_hold_the_history_need_an_answer() {
    let row = |tokens: u32, ids: &[u64]| json!({"session_id": "s", "input_length": tokens, "hash_ids": ids});
    let recording = Recording::of(&[row(600, &[1, 2]), row(1100, &[1, 3, 4])]);
    recording.is_refused("line 2: the row's hash_ids begin like");
    let whole = recording.with(|it| it.input_length = Some(InputLength::Whole));
    assert_eq!(
        each(&whole.only(), |turn| (blocks(turn).tokens, blocks(turn).kept_tokens)),
        [(600, 0), (1100, 600)]
    );
    let new = whole.with(|it| it.input_length = Some(InputLength::New));
    assert_eq!(live_replies(&new.only()), [false, true]);

    let small_blocks = Recording::of(&[row(48, &[1, 2, 3])]);
    small_blocks.is_refused("set load.block_tokens");
    assert_eq!(
        synthetic(&small_blocks.with(|it| it.block_tokens = Some(16)).only().turns[0]).block_tokens,
        16
    );
    Recording::of(&[json!({"input_length": 5, "text_input": "a"})])
        .is_refused("line 1: a row has one of");
}

fn chat(id: i32, parent: i32, seconds: f64, ids: &[u64]) -> Value {
    json!({"chat_id": id, "parent_chat_id": parent, "timestamp": seconds, "input_length": ids.len() * 16,
        "output_length": 5, "type": "text", "hash_ids": ids})
}

#[test]
fn bailian_rows_follow_their_parents_wherever_those_are() {
    let jobs = Recording::of(&[
        chat(9, 4, 3.5, &[1, 2, 5]),
        chat(4, -1, 1.0, &[1, 2]),
        chat(5, -1, 2.0, &[1, 7]),
        chat(10, 4, 8.0, &[1, 2, 6]),
    ])
    .jobs();
    assert_eq!(Vec::from_iter(jobs.iter().map(Job::name)), ["4", "5"]);
    assert_eq!(
        (waits(&jobs[0]), pauses_ms(&jobs[0])),
        (json!([[], [0], [0]]), vec![0, 2500, 7000])
    );
    assert_eq!(each(&jobs[0], |turn| blocks(turn).kept_tokens), [0, 32, 32]);
    let [own, other] = [0, 1].map(|job| blocks(&jobs[job].turns[0]).scope);
    assert!(own.is_some() && own == other);
}

#[test]
fn bailian_rows_that_make_no_tree_are_refused() {
    let with = |rows: &[Value]| Recording::of(&[&[chat(1, -1, 0.0, &[1])], rows].concat());
    with(&[chat(2, 7, 0.0, &[1])]).is_refused("line 2: the row's parent \"7\" is not in the file");
    with(&[chat(1, -1, 0.0, &[1])]).is_refused("line 2: \"1\" is already on line 1");
    with(&[chat(2, 3, 0.0, &[1]), chat(3, 4, 0.0, &[1]), chat(4, 3, 0.0, &[1])])
        .is_refused("line 3: \"3\" descends from itself");
}

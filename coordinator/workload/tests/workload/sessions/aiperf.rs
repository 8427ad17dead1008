use super::*;

fn turn(text: &str, mut rest: Value) -> Value {
    rest["messages"] = json!([user(text)]);
    rest
}

fn session(id: &str, turns: &[Value]) -> Value {
    json!({"session_id": id, "turns": turns})
}

fn leaf(id: &str) -> Value {
    session(id, &[turn(id, json!({}))])
}

#[test]
fn a_multi_turn_file_is_a_chat_with_its_system_prompt_and_pauses() {
    let recording = Recording::of(&[
        session(
            "s",
            &[
                json!({"role": "system", "text": "Be brief."}),
                json!({"text": "a", "output_length": 4}),
            ],
        ),
        session(
            "s",
            &[json!({"texts": [{"contents": ["b", "c"]}], "delay": 250, "audio": "x.wav"})],
        ),
    ]);
    let job = recording.notes("not sent: \"audio\"").only();
    assert_eq!(each(&job, said), ["Be brief.|a", "b\nc"]);
    assert_eq!((live_replies(&job), pauses_ms(&job)), (vec![false, true], vec![0, 250]));
    assert_eq!(job.turns[0].output_tokens, 4);
}

#[test]
fn spawns_start_afresh_and_forks_inherit_the_history() {
    let job = Recording::of(&[
        leaf("late"),
        session(
            "p",
            &[
                turn("plan", json!({"spawns": ["soon", {"children": ["late"], "join_at": 2}]})),
                turn(
                    "go on",
                    json!({"delay": 200, "forks": [{"child": "aside", "background": true}]}),
                ),
                turn("sum up", json!({"forks": ["end"]})),
            ],
        ),
        leaf("soon"),
        leaf("aside"),
        leaf("end"),
    ])
    .only();
    assert_eq!(each(&job, said), ["plan", "soon", "late", "go on", "aside", "sum up", "end"]);
    assert_eq!(waits(&job), json!([[], [0], [0], [0, 1], [3], [3, 2], [5]]));
    assert_eq!(continued(&job), json!([null, null, null, 0, 3, 3, 5]));
    assert_eq!(pauses_ms(&job), [0, 0, 0, 200, 0, 0, 0]);
}

#[test]
fn an_orchestrator_plays_its_children_round_after_round() {
    let root = json!({"session_id": "o", "orchestrator": true, "rounds": 2, "spawns": ["a", "b"], "think_time_ms": 30});
    let job = Recording::of(&[root, leaf("a"), leaf("b")]).only();
    assert_eq!((waits(&job), pauses_ms(&job)), (json!([[], [], [0, 1], [0, 1]]), vec![30; 4]));
}

#[test]
fn a_context_mode_can_leave_the_live_replies_out() {
    let mut root = session("p", &[turn("a", json!({})), turn("b", json!({}))]);
    root["pre_session_spawns"] = json!(["c"]);
    for (mode, expected) in
        [("deltas_with_responses", json!(1)), ("message_array_with_responses", json!(null))]
    {
        root["context_mode"] = json!(mode);
        let job = Recording::of(&[root.clone(), leaf("c")]).only();
        assert_eq!(
            (waits(&job), continued(&job)),
            (json!([[], [], [1]]), json!([null, null, expected]))
        );
        assert_eq!(live_replies(&job), [false; 3]);
    }
}

#[test]
fn sessions_that_make_no_tree_are_refused() {
    let starting = |id: &str, rest: Value| session(id, &[turn(id, rest)]);
    let spawning = |id: &str, child: &str| starting(id, json!({"spawns": [child]}));
    let refused = |rows: &[Value], cause| Recording::of(rows).is_refused(cause);
    refused(&[leaf("a"), spawning("p", "x")], "line 2: it starts session \"x\", which is not");
    refused(
        &[leaf("a"), spawning("p", "q"), spawning("q", "p")],
        "line 2: \"p\" descends from itself",
    );
    refused(&[leaf("a"), leaf("a")], "line 2: \"a\" is already on line 1");
    refused(&[session("p", &[])], "line 1: the session has no call");
    let late = starting("p", json!({"spawns": [{"children": ["a"], "join_at": 4}]}));
    refused(&[late, leaf("a")], "line 1: turn 1: `join_at` must be");
    let forking = session("p", &[turn("a", json!({"forks": ["a"]})), turn("b", json!({}))]);
    refused(&[forking, leaf("a")], "line 1: turn 1: a fork ends its session");
    let chain =
        (0..300).map(|n| spawning(&n.to_string(), &(n + 1).to_string())).chain([leaf("300")]);
    refused(&Vec::from_iter(chain), "more than 200 deep");
    let endless = json!({"session_id": "o", "orchestrator": true, "rounds": 1e9, "spawns": ["a"]});
    refused(&[endless, leaf("a")], "the limit is 100000");
}

//! A user's own logs and datasets, as the endpoint gets them.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::harness::*;

fn with_rows(rows: &[Value], url: &str, rest: &str) -> Home {
    let home = Home::new();
    home.write("rows.jsonl", &String::from_iter(rows.iter().map(|row| format!("{row}\n"))));
    home.write("profile.toml", &profile(url, rest));
    home
}

fn one_user(requests: usize) -> String {
    format!("[load]\nconcurrency = 1\nrequests = {requests}\n[request]\ndataset = 'rows.jsonl'")
}

#[test]
fn a_logged_chat_goes_turn_by_turn_with_its_tools_settings_and_lengths() {
    let mock = Mock::start(|_, number| chat_stream(&format!("live {number}")));
    let tools = json!([{"type": "function", "function": {"name": "look"}}]);
    let call =
        json!({"id": "c1", "type": "function", "function": {"name": "look", "arguments": "{}"}});
    let messages = json!([
        {"role": "user", "content": "Where?"}, {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "Rome"},
        {"role": "assistant", "content": "It is in Rome."},
        {"role": "user", "content": "Why?"}, {"role": "assistant", "content": "abc ".repeat(600)}]);
    let row = json!({"messages": messages, "tools": tools, "temperature": 0.3, "rating": 5});
    let home = with_rows(&[row], &mock.url, &one_user(3));
    let report =
        home.spawn(&format!("run profile.toml --out out {COLD} --set cache=repeat")).report();
    report.says(r#"these fields are not sent: "rating""#);
    let bodies = Vec::from_iter(mock.seen().into_iter().map(|request| request.body));
    for (body, (length, limit)) in bodies.iter().zip([(1, 18), (3, 4), (5, 600)]) {
        assert_eq!((&body["tools"], &body["temperature"]), (&tools, &json!(0.3)));
        assert_eq!(
            (body["messages"].as_array().unwrap().len(), &body["max_tokens"]),
            (length, &json!(limit))
        );
    }
    let last = &bodies[2]["messages"];
    assert_eq!((&last[1]["tool_calls"][0], &last[2]), (&call, &messages[2]));
    assert_eq!(last[3]["content"], "live 1");
}

#[test]
fn a_system_prompt_that_rows_share_is_cached_within_a_run_and_cold_in_the_next() {
    let (sim, system) = (Sim::start(""), "Be brief and kind. ".repeat(200));
    let rows = ["why ", "how "].map(|word| json!({"system": system, "prompt": word.repeat(200)}));
    for _ in 0..2 {
        let home = with_rows(&rows, &sim.url(), &format!("{}\noutput_tokens = 2", one_user(4)));
        let report = home.spawn(&format!("run profile.toml --out out {COLD} --seed 1")).report();
        let cached =
            report.records_of("measured").into_iter().map(|it| it["cached_tokens"].as_u64());
        let cached = Vec::from_iter(cached.map(|tokens| tokens.unwrap_or(0) / 100));
        assert_eq!(cached, [0, 8, 8, 8], "hundreds of tokens");
    }
}

#[test]
fn a_log_with_times_sends_its_own_messages_and_images() {
    let mock = Mock::start(|_, _| chat_stream("ok"));
    let row =
        json!({"time_ms": 0, "num_images": 2, "messages": [{"role": "user", "content": "Mine"}]});
    let home = with_rows(&[row], &mock.url, "[load]\ntrace = 'rows.jsonl'\n[request]");
    home.spawn(&format!("run profile.toml --out out {COLD} --set cache=repeat")).report();
    let parts = mock.seen()[0].body["messages"][0]["content"].as_array().unwrap().clone();
    assert_eq!(parts.iter().filter(|part| part["type"] == "image_url").count(), 2);
    assert!(parts.iter().any(|part| part["text"] == "Mine"));
}

#[test]
fn more_images_in_flight_than_the_machine_can_hold_are_refused_first() {
    let sim = Sim::start("");
    let rest = "[load]\nconcurrency = 1000000\nduration = '1s'\n\
        [request]\nimages = { width = 8192, height = 8192, count = 5 }";
    Home::new().run(&sim.profile(rest), "").exits(2).says("the images of 1000000 users take");
    assert_eq!(sim.truth().connections, 0);
}

/// A hub whose `main` is another commit each time that it is asked. A file holds its commit.
fn moving_hub() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (mut stream, number) in listener.incoming().flatten().zip(0..) {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let named = head[0].split(['/', '?']).find(|step| step.len() == 40);
            let commit = named.map_or(format!("{number:040}"), String::from);
            let listing =
                json!({"sha": commit, "siblings": [{"rfilename": "test.txt", "size": 47}]});
            let body = match head[0].contains("/api/") {
                true => listing.to_string(),
                false => format!("commit {commit}"),
            };
            stream.write_all(http("200 OK", "text/plain", &body).as_bytes()).unwrap();
        }
    });
    url
}

#[test]
fn a_resumed_run_reads_a_hub_dataset_at_the_commit_that_it_began_with() {
    let (home, sim, hub) = (Home::new(), Sim::start(""), moving_hub());
    let (gate, hub) = (Gate::midway(&sim), [("HF_ENDPOINT", &hub[..])]);
    let rest = "[load]\nconcurrency = 4\nrequests = 60\n[request]\noutput_tokens = 2";
    home.write("profile.toml", &gate.profile(rest));
    let command = "run profile.toml --out out --dataset hf:a/b --resume-if-exists";
    let mut running = home.spawn_with(&hub, command);
    gate.wait_to_hold(4);
    running.stop_with(Signal::SIGTERM);
    gate.open();
    running.status();
    std::fs::remove_dir_all(home.path(".cache")).unwrap();

    let report = home.spawn_with(&hub, command).report();
    report.has(json!({"overall.requests.succeeded": 60})).says(r#"split "test", 1 file"#);
    let snapshots = std::fs::read_dir(home.path(".cache/huggingface/hub/datasets--a--b/snapshots"));
    let commits = Vec::from_iter(snapshots.unwrap().map(|entry| entry.unwrap().file_name()));
    assert_eq!(commits, [&*"0".repeat(40)]);
}

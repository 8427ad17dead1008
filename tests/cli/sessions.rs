//! Recorded sessions, from their files to the report.

use crate::harness::*;

/// A Weka session whose calls have these prompt lengths and each extend the one before.
fn weka(id: &str, lengths: &[u64]) -> String {
    let call = |(call, tokens): (usize, &u64)| {
        let ids = Vec::from_iter(0..tokens / 64);
        json!({"t": call * 600, "type": "s", "in": tokens, "out": 3, "hash_ids": ids, "api_time": 1})
    };
    let requests = Vec::from_iter(lengths.iter().enumerate().map(call));
    json!({"id": id, "block_size": 64, "hash_id_scope": "local", "requests": requests}).to_string()
}

/// Six calls of 21,000 tokens in all, in the folder `traces`.
fn with_traces(home: Home) -> Home {
    std::fs::create_dir(home.path("traces")).unwrap();
    home.write("traces/a.json", &weka("a", &[1000, 2000, 3000]));
    home.write("traces/b.json", &weka("b", &[4000, 5000, 6000]));
    home
}

fn command(name: &str, url: &str, flags: &str) -> String {
    format!("{name} --url {url} --model sim --sessions traces --max-idle 1ms --out out {flags}")
}

#[test]
fn each_session_plays_once_with_its_recorded_lengths() {
    let (home, sim) = (with_traces(Home::new()), Sim::start(""));
    let report = home.spawn(&command("run", &sim.url(), "--concurrency 2 --workers 2")).report();
    report.agrees_with(&sim).says("read as 2 sessions with 6 calls and 21000 input tokens");
    report.has(json!({"overall.requests.succeeded": 6, "overall.tokens.output": 18}));
    // The probe that counts words is a third of the mean prompt.
    assert_eq!(report.records_of("probe")[1]["asked_input_tokens"], 1166);
    crate::summary::assert_within(report.count("overall.tokens.input"), 20_800..=21_200);
}

#[test]
fn arrivals_end_with_the_sessions_and_a_count_repeats_them_afresh() {
    for (flags, calls) in [("--rate 50", 6), ("--requests 14", 14)] {
        let (home, sim) = (with_traces(Home::new()), Sim::start(""));
        let report = home.spawn(&command("run", &sim.url(), flags)).report();
        report
            .agrees_with(&sim)
            .has(json!({"overall.requests.succeeded": calls, "stop_reason": "completed"}));
    }
}

#[test]
fn each_step_of_a_sweep_plays_every_session_under_a_cap() {
    let (home, sim) = (with_traces(Home::new()), Sim::start(""));
    let flags = "--concurrencies 1,2 --price-input 1 --price-output 136 --max-spend 1";
    let report = home.spawn(&command("sweep", &sim.url(), flags)).report();
    report.brackets(&sim).brackets_the_bill_of(&sim);
    assert_eq!(report.records_of("measured").len(), 12);
}

#[test]
fn sessions_past_the_context_that_the_server_lists_are_counted_in_the_report() {
    let list = json!({"data": [{"id": "other", "max_model_len": 10}, {"id": "sim", "max_model_len": 4500}]});
    let mock = Mock::start(move |seen, _| match seen.head.starts_with("GET") {
        true => http("200 OK", "application/json", &list.to_string()),
        false => chat_stream("ok"),
    });
    for (flags, calls, left_out, cut) in [("", 3, 1, 0), ("--set load.too_long=cut", 4, 0, 1)] {
        let report = with_traces(Home::new()).spawn(&command("run", &mock.url, flags)).report();
        report.finds("sessions_too_long").has(json!({
            "overall.requests.succeeded": calls,
            "contract.load_model.sessions.context_tokens": 4500,
            "contract.load_model.sessions.sessions_left_out": left_out,
            "contract.load_model.sessions.sessions_cut": cut,
        }));
    }
}

#[test]
fn a_run_resumes_only_with_the_files_that_it_began_with() {
    let (home, sim) = (with_traces(Home::new()), Sim::start(""));
    let gate = Gate::midway(&sim);
    let run = command("run", &gate.url, "--concurrency 1 --requests 60");
    let mut running = home.spawn(&run);
    gate.wait_to_hold(1);
    running.stop_with(Signal::SIGTERM);
    gate.open();
    running.status();

    home.write("traces/c.json", &weka("c", &[100]));
    home.spawn("resume out").exits(2).says("traces has changed");
    std::fs::remove_file(home.path("traces/c.json")).unwrap();
    let report = home.spawn(&format!("{run} --resume")).report();
    report.has(json!({"stop_reason": "completed", "overall.requests.succeeded": 60}));
}

#[test]
fn keys_that_sessions_would_ignore_are_refused() {
    let home = with_traces(Home::new());
    let estimate =
        |flags| home.spawn(&format!("estimate --url http://127.0.0.1:9 --model m {flags}"));
    estimate("--sessions traces --input-tokens 5").exits(2).says("cannot go with --sessions");
    estimate("--max-idle 1s").exits(2).says("goes with --sessions");
}

#[test]
fn a_resumed_play_says_that_a_session_was_left_unfinished() {
    let (home, sim) = (with_traces(Home::new()), Sim::start(""));
    let gate = Gate::midway(&sim);
    let lengths = Vec::from_iter((1..=200).map(|call| call * 10));
    home.write("traces/a.json", &weka("a", &lengths));
    let run = command("run", &gate.url, "--concurrency 1");
    let mut running = home.spawn(&run);
    gate.wait_to_hold(1);
    running.stop_with(Signal::SIGTERM);
    gate.open();
    running.status();
    let report = home.spawn(&format!("{run} --resume")).report();
    report.finds("sessions_unfinished").has(json!({"overall.sessions.cut_off": 1}));
}

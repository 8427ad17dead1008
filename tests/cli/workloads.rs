//! A user's own traffic: files, sessions, tenants, caches, checks and clients that hang up.

use crate::harness::*;

scenarios!(
    a_session_carries_the_real_replies,
    a_dataset_reaches_workers_that_have_no_files,
    a_trace_replays_and_so_does_its_own_log,
    a_shared_prefix_is_cached,
    lengths_follow_the_servers_own_count,
    a_cut_prompt_is_noticed,
    cancelled_requests_are_neither_good_nor_bad,
    each_tenant_has_its_model_and_key,
);

const COLD: &str = "--set cold_start=true";

fn a_session_carries_the_real_replies() {
    let mock = Mock::start(|_, number| chat_stream(&format!("reply {number}")));
    let rest = "[load]\nconcurrency = 1\nrequests = 6\n[request]\nturns = 3\nsystem = 'Be brief.'";
    let report = run(&profile(&mock.url, rest), COLD);
    assert_eq!(Vec::from_iter(report.each("by_turn", "requests.succeeded").into_values()), [2; 3]);
    let seen = mock.seen();
    let messages = seen[5].body["messages"].as_array().unwrap();
    let roles: Vec<_> = messages.iter().map(|message| &message["role"]).collect();
    assert_eq!(roles, ["system", "user", "assistant", "user", "assistant", "user"]);
    assert_eq!([2, 4].map(|place| &messages[place]["content"]), ["reply 3", "reply 4"]);
}

fn a_dataset_reaches_workers_that_have_no_files() {
    let (cluster, mock) = (Cluster::new(), Mock::start(|_, _| chat_stream("It is Paris.")));
    let rows = "\u{feff}Question;Answer\r\nFrance?;Paris\r\n\r\n\"Italy; and why?\";Rome\r\n";
    cluster.home.write("faq.csv", rows);
    let rest = "[load]\nconcurrency = 2\nrequests = 6\n[request]\ndataset = 'faq.csv'\nchecks.expected = true";
    let running = cluster.run(&profile(&mock.url, rest), &format!("1 {COLD} --set cache=repeat"));
    let elsewhere = Home::new();
    elsewhere.write("key", &cluster.home.read("key"));
    let _worker = elsewhere.spawn(&format!("worker --join {} --key key", cluster.address()));
    running.report().finds("checks_failed").has(json!({
        "overall.requests.succeeded": 6, "overall.quality.check_failed": 3, "overall.goodput": 0.5,
    }));
    for question in ["France?", "Italy; and why?"] {
        let asks = |body: &Value| body["messages"][0]["content"] == question;
        assert_eq!(mock.seen().iter().filter(|request| asks(&request.body)).count(), 3);
    }
}

fn a_trace_replays_and_so_does_its_own_log() {
    let rows = (0..30)
        .map(|row| format!("2023-11-16 18:15:{row:02}.5000000,{},{}\r\n", 20 + row, 1 + row % 3));
    let mut log = (
        "trace.csv",
        format!("TIMESTAMP,ContextTokens,GeneratedTokens\r\n{}", String::from_iter(rows)),
    );
    for speed in [20, 1] {
        let (home, sim) = (Home::new(), Sim::start(""));
        home.write(log.0, &log.1);
        let load = format!("[load]\ntrace = '{}'\nspeed = {speed}\n[request]", log.0);
        let report = home.run(&sim.profile(&load), "--workers 3").report();
        report.agrees_with(&sim).has(json!({
            "overall.requests.succeeded": 30, "overall.tokens.input": 1035, "overall.tokens.output": 60,
        }));
        let mut due: Vec<_> =
            report.measured().iter().map(|it| it["due_ms"].as_f64().unwrap()).collect();
        due.sort_by(f64::total_cmp);
        assert_within(due[29] - due[0], 1350.0..1550.0);
        log = ("requests.jsonl", report.file("requests.jsonl"));
    }
}

fn a_shared_prefix_is_cached() {
    let sim = Sim::start("");
    let rest =
        "[load]\nconcurrency = 1\nrequests = 12\n[request]\ninput_tokens = 200\noutput_tokens = 2";
    let report =
        run(&sim.profile(rest), &format!("{COLD} --set cache={{shared_prefix=160,groups=2}}"));
    report
        .agrees_with(&sim)
        .has(json!({"overall.tokens.input": 2400, "overall.tokens.cached": 1600}));
}

fn lengths_follow_the_servers_own_count() {
    let sim = Sim::start("--tokens-per-word 1.5 --template-tokens 10");
    let rest =
        "[load]\nconcurrency = 2\nrequests = 4\n[request]\ninput_tokens = 3000\noutput_tokens = 2";
    let report = run(&sim.profile(rest), "");
    assert_within(report.agrees_with(&sim).count("overall.tokens.input") / 4, 2970..=3030);
}

fn a_cut_prompt_is_noticed() {
    let sim = Sim::start("--context 1024 --cut-prompts");
    let rest =
        "[load]\nconcurrency = 2\nrequests = 4\n[request]\ninput_tokens = 3000\noutput_tokens = 2";
    run(&sim.profile(rest), "").finds("prompts_cut").has(json!({"overall.quality.prompt_cut": 4}));
}

fn cancelled_requests_are_neither_good_nor_bad() {
    let sim = Sim::start("--itl 100ms");
    let rest = "[load]\nconcurrency = 20\nrequests = 20\n\
        [request]\noutput_tokens = 30\ncancel = { share = '50%', after_events = 2 }";
    let report = run(&sim.profile(rest), &format!("{COLD} --seed 1"));
    let cancelled = report.requests("cancelled");
    assert_within(cancelled, 5..=15);
    report.has(json!({"overall.goodput": 1, "overall.e2e_ms.count": 20 - cancelled}));
    sim.wait_for_in_flight(0);
    assert_eq!(sim.truth().aborted, cancelled);
}

fn each_tenant_has_its_model_and_key() {
    let sim = Sim::start("--api-key first-tenant --api-key second-tenant");
    let rest = "api_key = 'first-tenant'\n[load]\nconcurrency = 2\nrequests = 8\n\
        [[request]]\nweight = 3\noutput_tokens = 2\nimages = { width = 32, height = 32 }\n\
        [[request]]\nmodel = 'lora'\napi_key = 'second-tenant'\noutput_tokens = 2";
    run(&sim.profile(rest), COLD).agrees_with(&sim);
    assert_eq!((sim.truth().by_key, sim.truth().by_model["lora"]), (vec![6, 2], 2));
}

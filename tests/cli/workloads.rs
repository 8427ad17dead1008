//! A user's own traffic: files, sessions, tenants, caches, checks and clients that hang up.

use crate::harness::*;

#[test]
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

#[test]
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

/// Every row is accounted for, and each one that was sent has its own lengths.
fn replays(name: &str, text: &str, speed: u32, lengths: &[(u64, u64)]) {
    let (home, sim) = (Home::new(), Sim::start(""));
    home.write(name, text);
    let load = format!("[load]\ntrace = '{name}'\nspeed = {speed}\n[request]");
    let report = home.run(&sim.profile(&load), "--workers 2").report();
    report.agrees_with(&sim).has(json!({"overall.requests.scheduled": lengths.len()}));
    for record in report.records_of("measured").iter().filter(|it| it["outcome"] != "skipped") {
        let number = |key| record[key].as_u64().unwrap();
        let sent = (number("input_tokens"), number("output_tokens"));
        assert_eq!(sent, lengths[number("index") as usize]);
    }
}

#[test]
fn a_production_log_replays() {
    let lengths = Vec::from_iter((0..30).map(|row| (20 + row, 1 + row % 3)));
    let rows = lengths.iter().enumerate().map(|(second, (input, output))| {
        format!("2023-11-16 18:15:{second:02}.5000000,{input},{output}\r\n")
    });
    let text = format!("TIMESTAMP,ContextTokens,GeneratedTokens\r\n{}", String::from_iter(rows));
    replays("trace.csv", &text, 30, &lengths);
}

#[test]
fn a_runs_own_log_replays() {
    let sim = Sim::start("");
    let rest = "[load]\nconcurrency = 1\nrequests = 12\n\
        [request]\ninput_tokens = { min = 20, max = 90 }\noutput_tokens = { min = 1, max = 9 }";
    let first = run(&sim.profile(rest), "");
    let lengths = first.records_of("measured").into_iter().map(|record| {
        (record["input_tokens"].as_u64().unwrap(), record["output_tokens"].as_u64().unwrap())
    });
    replays("requests.jsonl", &first.file("requests.jsonl"), 1, &Vec::from_iter(lengths));
}

#[test]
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

#[test]
fn lengths_follow_the_servers_own_count() {
    let sim = Sim::start("--tokens-per-word 1.5 --template-tokens 10");
    let rest =
        "[load]\nconcurrency = 2\nrequests = 4\n[request]\ninput_tokens = 3000\noutput_tokens = 2";
    let report = run(&sim.profile(rest), "");
    assert_within(report.agrees_with(&sim).count("overall.tokens.input") / 4, 2970..=3030);
}

#[test]
fn a_cut_prompt_is_noticed() {
    let sim = Sim::start("--context 1024 --cut-prompts");
    let rest =
        "[load]\nconcurrency = 2\nrequests = 4\n[request]\ninput_tokens = 3000\noutput_tokens = 2";
    run(&sim.profile(rest), "").finds("prompts_cut").has(json!({"overall.quality.prompt_cut": 4}));
}

#[test]
fn a_client_that_hangs_up_closes_its_stream() {
    let sim = Sim::start("--fault stall-after-text --fault-after 3");
    let rest = "[load]\nconcurrency = 4\nrequests = 8\n\
        [request]\noutput_tokens = 30\ncancel = { share = '100%', after_events = 2 }";
    run(&sim.profile(rest), COLD).has(json!({
        "overall.requests.cancelled": 8, "overall.requests.failed": 0,
    }));
    sim.wait_for_in_flight(0);
    assert_eq!(sim.truth().aborted, 8);
}

#[test]
fn each_tenant_has_its_model_and_key() {
    let sim = Sim::start("--api-key first-tenant --api-key second-tenant");
    let rest = "api_key = 'first-tenant'\n[load]\nconcurrency = 2\nrequests = 8\n\
        [[request]]\nweight = 3\noutput_tokens = 2\nimages = { width = 32, height = 32 }\n\
        [[request]]\nmodel = 'lora'\napi_key = 'second-tenant'\noutput_tokens = 2";
    run(&sim.profile(rest), COLD).agrees_with(&sim);
    assert_eq!((sim.truth().by_key, sim.truth().by_model["lora"]), (vec![6, 2], 2));
}

#[test]
fn a_tokenizer_is_downloaded_through_the_proxy_and_its_token_is_never_shown() {
    use std::io::{BufRead, BufReader, Write};

    let (home, hub) = (Home::new(), ClosedPort::new());
    let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let [proxy_url, hub_url] =
        [proxy.local_addr().unwrap(), hub.address()].map(|address| format!("http://{address}"));
    let asked = std::thread::spawn(move || {
        let (mut stream, _) = proxy.accept().unwrap();
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        stream.write_all(http("403 Forbidden", "text/plain", "hf_zq7").as_bytes()).unwrap();
        head
    });
    home.write("profile.toml", &profile(&hub_url, "[load]\nconcurrency = 1\nrequests = 1"));
    let variables = [
        ("HTTP_PROXY", &proxy_url[..]),
        ("HF_ENDPOINT", &hub_url),
        ("HF_TOKEN", "hf_zq7"),
        ("RUST_LOG", "trace"),
    ];
    let mut process = home.spawn_with(&variables, "estimate profile.toml --set tokenizer=a/b@v2");
    assert_eq!(process.status(), Some(2));
    assert!(!process.says("your token may read this model").output().contains("hf_zq7"));
    let line = format!("GET {hub_url}/a/b/resolve/v2/tokenizer.json HTTP/1.1");
    assert_eq!(asked.join().unwrap()[0], line);
}

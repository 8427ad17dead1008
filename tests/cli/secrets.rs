//! Keys reach the endpoint and nothing else.

use crate::harness::*;

#[test]
fn no_secret_is_shown_even_when_echoed() {
    let secrets = ["zq7FromTheVariable", "zq7InAHeader", "zq7InTheQuery", "zq7FromAFile"];
    let mock = Mock::start(|request, number| {
        let sensitive = request.head.lines().filter(|line| line.contains("zq7"));
        let echo = sensitive.collect::<Vec<_>>().join(" ");
        let error = json!({"error": {"message": format!("echo {echo}")}});
        match number % 5 {
            2 => http("500 Oops", "application/json", &error.to_string()),
            3 => http("200 OK", "text/event-stream", &format!("data: {error}\n\n")),
            4 => http("200 OK", "text/html", &format!("<html>{echo}</html>")),
            _ => chat_stream(&echo).replacen("\r\n", &format!("\r\nx-backend: {echo}\r\n"), 1),
        }
    });
    let cluster = Cluster::new();
    let home = &cluster.home;
    let rest = format!(
        "api_key_env = 'KEY'\nbackend_header = 'x-backend'\nquery.token = '{}'\n\
         headers = {{ X-Secret = '{}', X-Tenant.file = 'tenant' }}\n[load]\nconcurrency = 1\nrequests = 10",
        secrets[2], secrets[1]
    );
    home.write("profile.toml", &profile(&mock.url, &rest));
    home.write("tenant", secrets[3]);
    let start =
        |arguments: &str| home.spawn_with(&[("KEY", secrets[0]), ("RUST_LOG", "trace")], arguments);
    let address = cluster.address();
    let worker = start(&format!("worker --join {address} --key key"));
    let flags = format!("--listen {address} --key key --expect 1 {COLD}");
    let report = start(&format!("run profile.toml --out out {flags}")).report();
    assert_eq!(report.failures().len(), 6);
    assert!(report.file("requests.jsonl").contains("echo"));

    let files = home.path("out").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let files = files.map(|path| (path.display().to_string(), std::fs::read(path).unwrap()));
    let printed = [("the coordinator", report.process.output()), ("the worker", worker.output())];
    for (place, bytes) in files.chain(printed.map(|(who, text)| (who.into(), text.into()))) {
        let text = String::from_utf8_lossy(&bytes);
        secrets.iter().for_each(|secret| assert!(!text.contains(secret), "{secret} is in {place}"));
    }
    assert!(secrets.iter().all(|secret| mock.seen()[0].head.contains(secret)));
}

#[test]
fn a_key_file_rotates_during_a_run() {
    let sim = Sim::start("--ttft 100ms --api-key old-token --api-key new-token");
    let home = Home::new();
    home.write("token", "old-token\n");
    let mut running = home.run(&sim.profile(&format!("api_key_file = 'token'\n{ENDLESS}")), "");
    sim.wait_for_more(5);
    home.write("token", "new-token\n");
    wait_until("the new key is used", || sim.truth().by_key[1] >= 5);
    running.signal(Signal::SIGINT);
    running.report().has(json!({"overall.requests.failed": 0})).agrees_with(&sim);
}

#[test]
fn a_flag_cannot_send_the_profiles_key_to_another_origin() {
    let (production, staging) = (Sim::start(""), Sim::start(""));
    let profile = production.profile(&format!("api_key = 'for-production'\n{ENDLESS}"));
    let refused = Home::new().run(&profile, &format!("--url {}", staging.url())).exits(2);
    refused.says(&production.origin()).says("--set endpoint.api_key=unset");
    assert_eq!(staging.truth().connections, 0);
}

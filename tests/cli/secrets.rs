//! Keys reach the endpoint and nothing else.

use crate::harness::*;

scenarios!(no_secret_is_shown_even_when_echoed, a_key_file_rotates_during_a_run);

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
    let start = |arguments: &str| {
        let mut command = home.command(arguments);
        home.start(command.env("KEY", secrets[0]).env("TOKENSTORM_LOG", "debug"))
    };
    let address = cluster.address();
    let worker = start(&format!("worker --join {address} --key key"));
    let report =
        start(&format!("run profile.toml --out out --listen {address} --key key --expect 1"))
            .report();
    report.has(json!({"overall.requests.failed": 6})).says("echo");

    let files = home.path("out").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let files = files.map(|path| (path.display().to_string(), std::fs::read(path).unwrap()));
    let printed = [("the coordinator", report.output()), ("the worker", worker.output())];
    for (place, bytes) in files.chain(printed.map(|(who, text)| (who.into(), text.into()))) {
        let text = String::from_utf8_lossy(&bytes);
        secrets.iter().for_each(|secret| assert!(!text.contains(secret), "{secret} is in {place}"));
    }
    assert!(secrets.iter().all(|secret| mock.seen()[0].head.contains(secret)));
}

fn a_key_file_rotates_during_a_run() {
    let (home, sim) = (Home::new(), Sim::start("--api-key old-token --api-key new-token"));
    home.write("token", "old-token\n");
    let mut running =
        home.run(&sim.profile("api_key_file = 'token'\n[load]\nrate = 10\nduration = '80s'"), "");
    sim.wait_for_more(5);
    home.write("token", "new-token\n");
    wait_until("the new key is used", || sim.truth().by_key[1] >= 5);
    running.signal(Signal::SIGINT);
    running.report().has(json!({"overall.requests.failed": 0})).agrees_with(&sim);
}

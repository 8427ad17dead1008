//! What the log says, and what it never does.

use crate::harness::*;

#[test]
fn the_log_explains_joins_leases_steps_and_stops_and_shows_no_secret() {
    let (cluster, sim) = (Cluster::new(), Sim::start("--tls --api-key zq7TheApiKey"));
    let home = &cluster.home;
    home.write("ca.pem", sim.ca_pem().unwrap());
    let rest = "api_key = 'zq7TheApiKey'\nca_file = 'ca.pem'\nhttp2 = true\n\
        [load]\nconcurrency = 2\nrequests = 4";
    home.write("profile.toml", &sim.profile(rest));
    let start = |arguments: String| home.spawn_with(&[("RUST_LOG", "trace")], &arguments);
    let address = cluster.address();
    let worker = start(format!("worker --name solo --cores 1 --join {address} --key key"));
    let report =
        start(format!("run profile.toml --out out --listen {address} --key key --expect 1"))
            .report();
    report.has(json!({"overall.requests.succeeded": 4}));
    for event in [
        r#"hello worker="solo""#,
        r#"lease worker="solo" sequence=1"#,
        r#"frame worker="solo""#,
        "purpose=Probe",
        "purpose=Load",
        "the step begins",
        "the step has ended",
        "the run is stopping reason=completed",
    ] {
        report.says(event);
    }
    worker.says("joined run");

    let (log, cluster_key) = (report.process.output() + &worker.output(), home.read("key"));
    let key_lines = cluster_key.lines().filter(|line| line.len() >= 40 && !line.contains(' '));
    for secret in key_lines.chain(["zq7TheApiKey"]) {
        let as_bytes = format!("{:?}", secret.as_bytes());
        assert!(!log.contains(secret) && !log.contains(as_bytes.trim_matches(['[', ']'])));
    }
}

#[test]
fn by_default_the_log_has_no_detail() {
    let sim = Sim::start("");
    let output = run(&sim.profile("[load]\nconcurrency = 1\nrequests = 1"), "").process.output();
    assert!(!output.contains("DEBUG") && !output.contains("TRACE"), "{output}");
}

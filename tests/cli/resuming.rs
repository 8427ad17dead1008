//! A stored run goes on as it began, or not at all.

use std::fs;

use crate::harness::*;

const RUN: &str = "run profile.toml --out out";

/// A run of sixty requests, behind a gate that lets a test end it in its middle.
struct Halfway {
    home: Home,
    sim: Sim,
    gate: Gate,
}

impl Halfway {
    /// `endpoint` is more keys of `[endpoint]`.
    fn new(sim_flags: &str, endpoint: &str) -> Self {
        let sim = Sim::start(sim_flags);
        let run = Self { home: Home::new(), gate: Gate::midway(&sim), sim };
        run.write_profile(&run.gate.url, endpoint);
        run
    }

    fn write_profile(&self, url: &str, endpoint: &str) {
        self.home.write("profile.toml", &profile(url, &format!("{endpoint}\n{SIXTY_REQUESTS}")));
    }

    fn end(&self, mut running: Process, signal: Signal) {
        self.gate.wait_to_hold(4);
        match signal {
            Signal::SIGKILL => running.kill(),
            _ => running.stop_with(signal),
        }
        self.gate.open();
        running.status();
    }

    fn terminate(&self, flags: &str) {
        self.end(self.home.spawn(&format!("{RUN} {flags}")), Signal::SIGTERM);
    }

    #[track_caller]
    fn sends_nothing(&self, status: i32, arguments: &str) -> Process {
        let before = self.sim.truth().started;
        let process = self.home.spawn(arguments).exits(status);
        assert_eq!(self.sim.truth().started, before);
        process
    }

    #[track_caller]
    fn completes(&self, process: Process) -> Report {
        let report = process.report();
        report.has(json!({"stop_reason": "completed", "overall.requests.succeeded": 60}));
        report
    }
}

#[test]
fn a_key_that_the_profile_now_gives_to_another_provider_is_not_sent() {
    let run = Halfway::new("", "api_key = 'for-the-first'");
    run.terminate("");
    let other = ClosedPort::new();
    run.write_profile(&format!("http://{}/v1", other.address()), "api_key = 'for-the-second'");
    run.sends_nothing(2, "resume out").says("endpoint.api_key").says("--resume");
}

#[test]
fn a_run_on_staging_never_gets_the_profiles_production_key() {
    let run = Halfway::new("--api-key for-staging --api-key for-production", "");
    let production = ClosedPort::new();
    run.write_profile(&format!("http://{}/v1", production.address()), "api_key = 'for-production'");
    let staging = format!("--url {} --set endpoint.api_key=for-staging", run.gate.url);
    run.terminate(&staging);
    run.sends_nothing(2, "resume out").says("--resume");
    run.completes(run.home.spawn(&format!("{RUN} {staging} --resume"))).agrees_with(&run.sim);
    assert_eq!(run.sim.truth().by_key[1], 0);
}

#[test]
fn a_renewed_key_for_the_same_origin_is_used() {
    let run = Halfway::new("--api-key old-key --api-key new-key", "api_key_env = 'KEY'");
    run.end(run.home.spawn_with(&[("KEY", "old-key")], RUN), Signal::SIGTERM);
    let with_old_key = run.sim.truth().by_key[0];
    run.completes(run.home.spawn_with(&[("KEY", "new-key")], "resume out"));
    assert_eq!(run.sim.truth().by_key[0], with_old_key);
}

#[test]
fn resume_keeps_the_stored_settings_when_the_profile_is_edited() {
    let run = Halfway::new("", "");
    run.terminate("");
    run.home.write("profile.toml", &run.gate.profile("[load]\nconcurrency = 1\nrequests = 500"));
    run.completes(run.home.spawn("resume out")).agrees_with(&run.sim);
}

#[test]
fn a_changed_command_is_refused_with_each_difference_in_the_users_words() {
    let run = Halfway::new("", "");
    run.terminate("--set slo.ttft.p95=5m");
    let summary = run.home.read("out/summary.json");
    let changed = format!("{RUN} --resume-if-exists --model other --set slo.ttft.p95=1ms");
    run.sends_nothing(2, &changed)
        .says(r#"endpoint.model was "sim", and is now "other""#)
        .says(r#"slo.ttft.p95 was "5m", and is now "1ms""#);
    assert_eq!(run.home.read("out/summary.json"), summary);
}

#[test]
fn a_changed_dataset_is_refused() {
    let run = Halfway::new("", "[request]\ndataset = 'rows.jsonl'\noutput_tokens = 2");
    run.home.write("rows.jsonl", r#"{"prompt": "one"}"#);
    run.terminate("");
    run.home.write("rows.jsonl", r#"{"prompt": "two"}"#);
    run.sends_nothing(2, "resume out").says("rows.jsonl has changed");
    run.sends_nothing(2, &format!("{RUN} --resume-if-exists")).says("rows.jsonl has changed");
}

#[test]
fn an_old_result_gives_its_date_and_is_no_pass() {
    let run = Halfway::new("", "");
    run.gate.open();
    let command = format!("{RUN} --resume-if-exists");
    run.completes(run.home.spawn(&command)).has(json!({"verdict": "no_slo"}));
    for again in [&command, "resume out"] {
        run.sends_nothing(3, again).says("This run ended at 20").says("nothing was sent now");
    }
}

#[test]
fn a_supervisor_does_not_undo_a_users_stop() {
    let run = Halfway::new("", "");
    run.end(run.home.spawn(RUN), Signal::SIGINT);
    run.sends_nothing(3, &format!("{RUN} --resume-if-exists")).says("use `resume`");
}

#[test]
fn a_lower_cap_holds_after_a_restart() {
    let run = Halfway::new("", PRICE);
    run.terminate("--requests 5000 --max-spend 5");
    let cap = ((run.sim.bill() + 0.01) * 1e3).round() / 1e3;
    let restart = format!("{RUN} --requests 5000 --max-spend {cap} --resume-if-exists");
    let report = run.home.spawn(&restart).report();
    report.has(
        json!({"stop_reason": "spend_cap", "max_spend_usd": cap, "spend_usd": run.sim.bill()}),
    );
    assert_within(run.sim.bill(), ..=cap);
}

#[test]
fn a_supervisor_cannot_raise_the_cap() {
    let run = Halfway::new("", PRICE);
    run.terminate("--max-spend 5");
    let raised = format!("{RUN} --max-spend 6 --resume-if-exists");
    run.sends_nothing(2, &raised).says("resume --max-spend");
}

#[test]
fn a_journal_copied_without_its_log_is_refused() {
    let run = Halfway::new("", "");
    run.end(run.home.spawn(RUN), Signal::SIGKILL);
    fs::create_dir(run.home.path("copy")).unwrap();
    fs::copy(run.home.path("out/journal.sqlite"), run.home.path("copy/journal.sqlite")).unwrap();
    run.home.spawn("resume copy").exits(2).says("journal.sqlite-wal");
}

#[cfg(target_os = "linux")]
#[test]
fn a_renamed_run_gets_its_own_report_when_another_takes_its_name() {
    let (run, other) = (Halfway::new("", ""), Sim::start(""));
    let running = run.home.spawn(RUN);
    run.gate.wait_to_hold(4);
    fs::rename(run.home.path("out"), run.home.path("moved")).unwrap();
    let second = run.home.run(&other.profile("[load]\nconcurrency = 1\nrequests = 3"), "").report();
    let summary = second.file("summary.json");
    run.gate.open();
    running.report_in("moved").has(json!({"overall.requests.succeeded": 60})).agrees_with(&run.sim);
    assert_eq!(second.file("summary.json"), summary);
}

#[test]
fn a_traced_run_that_resumes_without_its_collector_says_so_and_makes_up_no_trace_ids() {
    let (run, collector) = (Halfway::new("", ""), ClosedPort::new());
    let url = format!("http://{}", collector.address());
    let variables = [("OTEL_EXPORTER_OTLP_ENDPOINT", &url[..]), ("OTEL_METRICS_EXPORTER", "none")];
    run.end(run.home.spawn_with(&variables, RUN), Signal::SIGTERM);
    let traced = run.sim.truth();
    assert_eq!(traced.traceparents, traced.started);
    let report = run.completes(run.home.spawn("resume out"));
    report.says("OTEL_EXPORTER_OTLP_ENDPOINT");
    assert_eq!(run.sim.truth().traceparents, traced.traceparents);
    let later = &report.records[traced.started as usize..];
    assert!(later.iter().all(|record| record["trace_id"].is_null()));
}

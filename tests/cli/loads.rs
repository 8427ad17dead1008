//! The endpoint gets the load that was asked for, whatever the cluster.

use crate::harness::*;

#[test]
fn every_arrival_of_a_rate_is_accounted_for() {
    let sim = Sim::start("");
    let load = "[load]\nrate = 50\narrivals = 'constant'\nduration = '1s'";
    run(&sim.profile(load), "--workers 2").agrees_with(&sim).has(json!({
        "overall.requests.scheduled": 50, "overall.requests.failed": 0, "partial": false,
    }));
}

#[test]
fn seventeen_users_on_four_workers_are_seventeen() {
    let sim = Sim::start("");
    let gate = Gate::after(0, &sim);
    let load = "[load]\nconcurrency = 17\nrequests = 51";
    let running = Home::new().run(&gate.profile(load), &format!("--workers 4 {COLD}"));
    gate.wait_to_hold(17);
    gate.open();
    let report = running.report();
    report.has(json!({"overall.requests.succeeded": 51})).agrees_with(&sim);
    assert_eq!(report.each("by_worker", "requests.succeeded").len(), 4);
}

#[test]
fn a_mix_keeps_its_weights_across_workers() {
    let types =
        [("short", 6, 2), ("medium", 3, 4), ("long", 1, 8)].map(|(name, weight, output)| {
            format!("[[request]]\nname = '{name}'\nweight = {weight}\noutput_tokens = {output}\n")
        });
    let sim = Sim::start("");
    let rest = format!("[load]\nconcurrency = 6\nrequests = 50\n{}", types.concat());
    run(&sim.profile(&rest), "--workers 3").agrees_with(&sim).has(json!({
        "by_request.short.requests.succeeded": 30, "by_request.medium.requests.succeeded": 15,
        "by_request.long.requests.succeeded": 5, "overall.tokens.output": 160,
    }));
}

#[test]
fn workers_serve_one_run_after_another_until_they_are_stopped() {
    let cluster = Cluster::new();
    let workers = ["a --region eu", "b --region us"].map(|name| cluster.worker(name));
    for _ in 0..2 {
        let sim = Sim::start("");
        let report = cluster.run(&sim.profile(SIXTY_REQUESTS), "eu=1,us=1").report();
        report.agrees_with(&sim).has(json!({"overall.requests.succeeded": 60, "partial": false}));
        std::fs::remove_dir_all(cluster.home.path("out")).unwrap();
    }
    for mut worker in workers {
        worker.signal(Signal::SIGTERM);
        worker.exits(0);
    }
}

#[test]
fn a_warm_up_is_not_among_the_requests() {
    let sim = Sim::start("--ttft 50ms");
    let load = "[load]\nconcurrency = 3\nwarmup = '500ms'\nrequests = 10";
    let report = run(&sim.profile(load), "--workers 2");
    report.has(json!({"overall.requests.succeeded": 10})).agrees_with(&sim);
}

#[test]
fn each_endpoint_gets_the_whole_load_and_its_own_figures() {
    let sims = [("whole", Sim::start("")), ("brief", Sim::start("--stop-after 2"))];
    let endpoints = sims.each_ref().map(|(name, sim)| {
        format!("[[endpoint]]\nname = '{name}'\nurl = '{}'\nmodel = 'sim'\n", sim.url())
    });
    let profile = endpoints.concat() + "[load]\nconcurrency = 10\nrequests = 20";
    run(&profile, &format!("--workers 2 {COLD} --output-tokens 3")).has(json!({
        "by_endpoint.whole.tokens.output": 60, "by_endpoint.brief.tokens.output": 40,
    }));
    assert_eq!(sims.each_ref().map(|(_, sim)| sim.truth().completed), [20, 20]);
}

#[test]
fn a_replicated_load_goes_whole_to_each_regions_own_url_and_model() {
    let (eu, us) = (Sim::start(""), Sim::start("--model big"));
    let own = format!("region.us = {{ url = '{}', model = 'big' }}", us.url());
    let rest = format!("{own}\n[load]\nconcurrency = 4\nrequests = 20\nregions = 'replicate'");
    run(&eu.profile(&rest), &format!("--workers eu=1,us=2 {COLD}")).has(json!({
        "by_region.eu.requests.succeeded": 20, "by_region.us.requests.succeeded": 20,
    }));
    assert_eq!([eu.truth().completed, us.truth().completed], [20, 20]);
}

#[test]
fn a_sweep_runs_each_of_its_levels() {
    let (home, sim) = (Home::new(), Sim::start(""));
    home.write("profile.toml", &sim.profile("[load]\nconcurrency = 1\nrequests = 8"));
    let report = home.spawn("sweep profile.toml --concurrencies 1..4 --out out").report();
    let steps = report.agrees_with(&sim).each("by_stage", "requests.succeeded");
    assert_eq!(json!(steps), json!({"concurrency=1": 8, "concurrency=2": 8, "concurrency=4": 8}));
    report.says("done concurrency=1: ");
}

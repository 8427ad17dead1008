//! The endpoint gets the load that was asked for, whatever the cluster.

use crate::harness::*;

scenarios!(
    any_number_of_workers_sends_one_schedule,
    separate_workers_run_a_mix_and_then_another_run,
    seventeen_users_are_seventeen,
    stages_and_ramps_keep_their_rates,
    users_come_and_go_with_stages,
    a_warm_up_is_not_among_the_requests,
    users_think_between_requests,
    arrivals_past_the_limit_are_skipped,
    each_endpoint_gets_the_whole_load,
    regions_split_or_replicate_the_load,
    a_late_start_is_not_part_of_the_run,
);

fn any_number_of_workers_sends_one_schedule() {
    let [one, four] = [1, 4].map(|workers| {
        let sim = Sim::start("");
        let rest = "[load]\nrate = 50\nduration = '2s'\n\
            [request]\ninput_tokens = { min = 10, max = 90 }\noutput_tokens = { min = 1, max = 9 }";
        let report = run(&sim.profile(rest), &format!("--seed 3 --workers {workers}"));
        assert_eq!(report.agrees_with(&sim).each("by_worker", "requests.succeeded").len(), workers);
        let keys = ["index", "input_tokens", "output_tokens"];
        let mut requests: Vec<_> =
            report.measured().iter().map(|record| keys.map(|key| record[key].as_u64())).collect();
        requests.sort();
        requests
    });
    assert_within(one.len(), 70..130);
    assert_eq!(one, four);
}

fn separate_workers_run_a_mix_and_then_another_run() {
    let cluster = Cluster::new();
    let workers =
        ["a --region eu", "b --region eu", "c --region us"].map(|name| cluster.worker(name));
    let types =
        [("short", 60, 2), ("medium", 30, 4), ("long", 10, 8)].map(|(name, weight, output)| {
            format!("[[request]]\nname = '{name}'\nweight = {weight}\noutput_tokens = {output}\n")
        });
    let rest =
        format!("[load]\nrate = 100\narrivals = 'constant'\nduration = '1s'\n{}", types.concat());
    for _ in 0..2 {
        let sim = Sim::start("");
        let report = cluster.run(&sim.profile(&rest), "eu=2,us=1").report();
        report.agrees_with(&sim).has(json!({
            "by_request.short.requests.succeeded": 60, "by_request.medium.requests.succeeded": 30,
            "by_request.long.requests.succeeded": 10, "overall.tokens.output": 320,
            "by_region.us.requests.succeeded": 50, "partial": false,
        }));
        assert_eq!(report.each("by_worker", "requests.succeeded").len(), 3);
        let rate = |group| report.number(&format!("{group}.output_tokens_per_s"));
        let of_types = ["by_request.short", "by_request.medium", "by_request.long"].map(rate);
        assert_within(of_types.iter().sum::<f64>() / rate("overall"), 0.999..1.001);
        std::fs::remove_dir_all(cluster.home.path("out")).unwrap();
    }
    for mut worker in workers {
        worker.signal(Signal::SIGTERM);
        worker.exits(0);
    }
}

fn seventeen_users_are_seventeen() {
    let sim = Sim::start("--ttft 1s");
    let load = "[load]\nconcurrency = 17\nrequests = 51";
    let report = run(&sim.profile(load), "--workers 4 --set cold_start=true");
    report.has(json!({"overall.requests.succeeded": 51})).agrees_with(&sim);
    assert_eq!(sim.truth().peak_in_flight, 17);
}

fn stages_and_ramps_keep_their_rates() {
    let sim = Sim::start("");
    let load = "[load]\narrivals = 'constant'\nstage = [\
        { name = 'ramp', rate = 40, ramp = true, duration = '1s' },\
        { name = 'pause', rate = 0, duration = '500ms' },\
        { name = 'spike', rate = 60, duration = '1s' }]";
    let report = run(&sim.profile(load), "--workers 2");
    report.agrees_with(&sim).has(json!({
        "by_stage.ramp.requests.succeeded": 20, "by_stage.spike.requests.succeeded": 60,
        "overall.requests.scheduled": 80,
    }));
}

fn users_come_and_go_with_stages() {
    let sim = Sim::start("--ttft 400ms");
    let load = "[load]\nstage = [{ name = 'up', concurrency = 8, ramp = true, duration = '1s' },\
        { name = 'top', duration = '2s' }, { name = 'low', concurrency = 1, duration = '2s' }]";
    let report = run(&sim.profile(load), "--workers 2");
    assert_eq!(sim.truth().peak_in_flight, 8);
    assert_within(report.agrees_with(&sim).count("by_stage.low.requests.succeeded"), 1..=5);
}

fn a_warm_up_is_not_among_the_requests() {
    for pace in ["rate = 20\narrivals = 'constant'", "concurrency = 3"] {
        let sim = Sim::start("--ttft 50ms");
        let load = format!("[load]\n{pace}\nwarmup = '1s'\nrequests = 10");
        let report = run(&sim.profile(&load), "--workers 2");
        report.has(json!({"overall.requests.scheduled": 10})).agrees_with(&sim);
        let warm_ups = report.records().into_iter().filter(|record| record["phase"] == "warmup");
        assert_within(warm_ups.count(), if pace.contains("rate") { 20..=20 } else { 1..=60 });
    }
}

fn users_think_between_requests() {
    let sim = Sim::start("");
    let report =
        run(&sim.profile("[load]\nconcurrency = 1\nrequests = 4\nthink_time = '400ms'"), "");
    let records = report.measured();
    assert_eq!(records.len(), 4);
    for pair in records.windows(2) {
        let ms = |place: usize, key| pair[place][key].as_f64().unwrap();
        assert_within(ms(1, "sent_ms") - ms(0, "sent_ms") - ms(0, "e2e_ms"), 390.0..);
    }
}

fn arrivals_past_the_limit_are_skipped() {
    let sim = Sim::start("--ttft 3s");
    let load = "[load]\nrate = 10\narrivals = 'constant'\nrequests = 8\nmax_in_flight = 1";
    let report = run(&sim.profile(load), "--workers 2 --set cold_start=true");
    report.agrees_with(&sim).says("The offered rate was missed");
    report.has(json!({"overall.requests.skipped": 7, "overall.goodput": 0.125}));
}

fn each_endpoint_gets_the_whole_load() {
    let sims = [("good", Sim::start("")), ("slow", Sim::start("--ttft 3s"))];
    let endpoints = sims.each_ref().map(|(name, sim)| {
        format!("[[endpoint]]\nname = '{name}'\nurl = '{}'\nmodel = 'sim'\n", sim.url())
    });
    let rest = "[load]\nrate = 20\nrequests = 20\n[slo]\nttft = { p50 = '2900ms' }";
    let flags = "--workers 2 --set cold_start=true --output-tokens 3";
    let report = run(&(endpoints.concat() + rest), flags);
    report.has(json!({"verdict": "fail", "by_endpoint.slow.goodput": 0}));
    assert!(report.at("reason").as_str().unwrap().contains("slow"));
    for (name, sim) in &sims {
        assert_eq!(report.count(&format!("by_endpoint.{name}.requests.succeeded")), 20);
        assert_eq!(sim.truth().completed, 20);
    }
}

fn regions_split_or_replicate_the_load() {
    for (mode, shares) in
        [("region_weights = { eu = 3 }", [30, 10]), ("regions = 'replicate'", [40, 40])]
    {
        let (eu, us) = (Sim::start(""), Sim::start("--model big"));
        let own = format!("region.us = {{ url = '{}', model = 'big' }}", us.url());
        let profile = eu.profile(&format!("{own}\n[load]\nrate = 40\nrequests = 40\n{mode}"));
        let report = run(&profile, "--workers eu=1,us=2 --set cold_start=true");
        assert_eq!([eu.truth().completed, us.truth().completed], shares);
        assert_eq!(
            Vec::from_iter(report.each("by_region", "requests.succeeded").into_values()),
            shares
        );
    }
}

fn a_late_start_is_not_part_of_the_run() {
    let (cluster, sim) = (Cluster::new(), Sim::start(""));
    let load = "[load]\nrate = 10\narrivals = 'constant'\nduration = '2s'";
    let coordinator = cluster.run(&sim.profile(load), "1");
    coordinator.wait_to_say("Listening");
    std::thread::sleep(std::time::Duration::from_secs(4));
    let _worker = cluster.worker("late");
    let report = coordinator.report();
    report.has(json!({"overall.requests.succeeded": 20, "overall.offered_requests_per_s": 10}));
    assert_within(report.number("overall.duration_s"), ..5.0);
}

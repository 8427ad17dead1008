//! The endpoint gets the load that was asked for, whatever the cluster.

use super::*;

#[test]
fn a_constant_rate_arrives_evenly_from_three_workers() {
    let load = "[load]\nrate = 20\narrivals = 'constant'\nduration = '5s'";
    let outcome = Setup::new(load).workers(3).run();
    assert_eq!(outcome.arrivals_ms(), Vec::from_iter((0..100).map(|index| index * 50)));
    outcome.has(json!({"overall.requests.succeeded": 100, "overall.offered_requests_per_s": 20}));
}

#[test]
fn any_number_of_workers_sends_one_schedule() {
    let rest = "[load]\nrate = 50\nduration = '2s'\n\
        [request]\ninput_tokens = { min = 10, max = 90 }\noutput_tokens = { min = 1, max = 9 }";
    let [one, four] = [1, 4].map(|workers| {
        let outcome = Setup::new(rest).workers(workers).run();
        assert_eq!(outcome.each("by_worker", "requests.succeeded").len(), workers);
        outcome.served
    });
    assert_eq!(one.len(), four.len());
    for (one, four) in one.iter().zip(&four) {
        assert_eq!(Request { at: None, ..one.request }, Request { at: None, ..four.request });
        assert_within(one.from.0.abs_diff(four.from.0), ..500);
    }
}

#[test]
fn a_mix_keeps_its_weights_and_its_rates_add_up() {
    let types =
        [("short", 60, 2), ("medium", 30, 4), ("long", 10, 8)].map(|(name, weight, out)| {
            format!("[[request]]\nname = '{name}'\nweight = {weight}\noutput_tokens = {out}\n")
        });
    let load = "[load]\nrate = 50\narrivals = 'constant'\nduration = '2s'\n";
    let outcome = Setup::new(&(load.to_owned() + &types.concat())).workers(3).run();
    outcome.has(json!({
        "by_request.short.requests.succeeded": 60, "by_request.medium.requests.succeeded": 30,
        "by_request.long.requests.succeeded": 10, "overall.tokens.output": 320,
    }));
    let rate = |name| outcome.number(&format!("by_request.{name}.output_tokens_per_s"));
    outcome.has_about("overall.output_tokens_per_s", rate("short") + rate("medium") + rate("long"));
}

#[test]
fn regions_share_a_rate_by_weight_and_not_by_their_workers() {
    let load = "[load]\nrate = 40\nrequests = 40\nregion_weights = { eu = 3 }";
    Setup::new(load).workers_in(&["eu", "us", "us"]).run().has(json!({
        "by_region.eu.requests.succeeded": 30, "by_region.us.requests.succeeded": 10,
    }));
}

#[test]
fn seventeen_users_on_four_workers_are_seventeen() {
    let outcome = Setup::new("[load]\nconcurrency = 17\nrequests = 51")
        .workers(4)
        .answering(|_| Answer::after_ms(960))
        .run();
    outcome.has(json!({"overall.requests.succeeded": 51, "overall.concurrency.peak": 17}));
    assert_eq!((outcome.peak_in_flight(), outcome.in_flight_at(ms(1500))), (17, 17));
}

#[test]
fn stages_and_ramps_keep_their_rates() {
    let load = "[load]\narrivals = 'constant'\nstage = [\
        { name = 'ramp', rate = 40, ramp = true, duration = '1s' },\
        { name = 'pause', rate = 0, duration = '500ms' },\
        { name = 'spike', rate = 60, duration = '1s' }]";
    Setup::new(load).workers(2).run().has(json!({
        "by_stage.ramp.requests.succeeded": 20, "by_stage.spike.requests.succeeded": 60,
        "overall.requests.scheduled": 80,
    }));
}

#[test]
fn users_come_and_go_with_stages() {
    let load = "[load]\nstage = [{ name = 'up', concurrency = 8, ramp = true, duration = '2s' },\
        { name = 'top', duration = '2s' }, { name = 'low', concurrency = 1, duration = '2s' }]";
    let outcome = Setup::new(load).workers(2).answering(|_| Answer::after_ms(360)).run();
    let users = [100, 850, 3000, 5000].map(|time| outcome.in_flight_at(ms(time)));
    assert_eq!((users, outcome.peak_in_flight()), ([1, 4, 8, 1], 8));
    outcome.has(json!({"by_stage.low.requests.succeeded": 5}));
}

#[test]
fn a_warm_up_at_a_rate_is_not_among_the_requests() {
    let load = "[load]\nrate = 20\narrivals = 'constant'\nwarmup = '1s'\nrequests = 10";
    let outcome = Setup::new(load).workers(2).run();
    outcome.has(json!({"overall.requests.scheduled": 10}));
    assert_eq!(outcome.records_of("warmup").len(), 20);
}

#[test]
fn a_warm_up_by_users_is_not_among_the_requests() {
    let load = "[load]\nconcurrency = 3\nwarmup = '1s'\nrequests = 10";
    let outcome = Setup::new(load).workers(2).answering(|_| Answer::after_ms(360)).run();
    outcome.has(json!({"overall.requests.scheduled": 10}));
    assert_eq!(outcome.records_of("warmup").len(), 9);
}

#[test]
fn a_user_thinks_between_requests() {
    let outcome = Setup::new("[load]\nconcurrency = 1\nrequests = 4\nthink_time = '400ms'").run();
    assert_eq!(outcome.arrivals_ms(), [0, 500, 1000, 1500]);
}

#[test]
fn arrivals_past_the_limit_on_requests_in_flight_are_skipped() {
    let load = "[load]\nrate = 10\narrivals = 'constant'\nrequests = 8\nmax_in_flight = 1";
    let outcome = Setup::new(load).workers(2).answering(|_| Answer::after_ms(3000)).run();
    outcome.has(json!({"overall.requests.skipped": 7, "overall.goodput": 0.125}));
    let findings = outcome.at("findings").to_string();
    assert!(findings.contains("The offered rate was missed"), "{findings}");
}

#[test]
fn a_trace_keeps_its_gaps_at_its_speed() {
    let rows = "time,input_tokens,output_tokens\n0,20,1\n1,30,2\n5,40,3\n30,50,4\n";
    let load = "[load]\ntrace = 'trace.csv'\nspeed = 20\ncolumns.time_unit = 's'\n[request]";
    let outcome = Setup::new(load).file("trace.csv", rows).workers(3).run();
    assert_eq!(outcome.arrivals_ms(), [0, 50, 250, 1500]);
    outcome.has(json!({"overall.tokens.input": 140, "overall.tokens.output": 10}));
}

#[test]
fn the_wait_for_a_worker_is_not_part_of_the_run() {
    let load = "[load]\nrate = 10\narrivals = 'constant'\nduration = '2s'";
    let outcome = Setup::new(load).start().inject(Fault::KillWorker, 0, secs(30)).finish();
    outcome.has(json!({"overall.requests.succeeded": 20})).has_about("overall.duration_s", 2.0);
}

//! Grids over servers whose capacity in each cell is known exactly.

use std::cell::RefCell;

use common::{Axis, SkipRule, Study};
use profile::Dimension;
use serde_json::Value;

use super::*;

const USERS: &str = "[load]\nconcurrency = 1\nduration = '15s'\n[slo]\nttft = { p95 = '150ms' }";
const ARRIVALS: &str = "[load]\nrate = 1\narrivals = 'constant'\nduration = '30s'";

fn sweep(axis: Axis, levels: &[f64], skip: SkipRule, rest: &str) -> Setup {
    Setup::new(rest).study(Study::Sweep { axis, levels: levels.into(), skip })
}

fn vary(text: &str) -> Dimension {
    Dimension::parse(text).unwrap()
}

/// A cache of 800 tokens holds the prompts of the requests that are served, each for 500 ms.
fn cache_bound() -> impl Fn(&Request) -> Answer {
    let servers =
        [(100, slots(&[8], ms(500))), (200, slots(&[4], ms(500))), (400, slots(&[2], ms(500)))];
    move |request| match servers.iter().find(|(most, _)| request.input_tokens <= most + most / 2) {
        Some((_, server)) => server(request),
        None => Answer::Complain("the prompt is too long"),
    }
}

fn of_variants(outcome: &Outcome, path: &str) -> Value {
    let variants = outcome.at("study.variants").as_array().unwrap().iter();
    let of = |variant: &Value| {
        variant["by_endpoint"]["default"].pointer(path).cloned().unwrap_or_default()
    };
    variants.map(of).collect()
}

fn skipped(outcome: &Outcome) -> Value {
    let cells = outcome.at("study.skipped").as_array().unwrap().iter();
    cells.map(|cell| json!([cell["variant"], cell["level"]])).collect()
}

#[test]
fn each_variant_has_its_own_capacity_and_knee_and_none_is_pooled() {
    let outcome = sweep(Axis::Concurrency, &[1.0, 2.0, 4.0, 8.0, 16.0], SkipRule::Never, USERS)
        .grid([Dimension::input_tokens(&[100, 200, 400])])
        .answering(cache_bound())
        .run();
    outcome.says("pass", "2 users with input_tokens=400 to 8 users with input_tokens=100");
    outcome.has(json!({
        "capacity": null, "study.knee.default": null, "study.skipped": [],
        "study.steps.7.name": "concurrency=4, input_tokens=200",
        "study.steps.7.at": {"input_tokens": 200},
    }));
    assert_eq!(of_variants(&outcome, "/capacity/concurrency"), json!([8, 4, 2]));
    assert_eq!(of_variants(&outcome, "/knee"), json!([8.0, 4.0, 2.0]));
}

#[test]
fn past_a_saturated_miss_only_that_variant_s_heavier_loads_are_skipped() {
    let outcome =
        sweep(Axis::Concurrency, &[1.0, 2.0, 4.0, 8.0, 16.0], SkipRule::Overloaded, USERS)
            .grid([Dimension::input_tokens(&[400, 200, 100])])
            .answering(cache_bound())
            .run();
    assert_eq!(skipped(&outcome), json!([[0, 8.0], [0, 16.0], [1, 16.0]]));
    assert_eq!(of_variants(&outcome, "/capacity/range"), json!([[2, 4], [4, 8], [8, 16]]));
    let reason = "at 4 users, the SLO was clearly missed, and throughput had stopped growing";
    outcome.finds("skipped_cells").has(json!({"study.skipped.0.reason": reason}));
}

#[test]
fn a_miss_while_throughput_still_grows_skips_nothing_unless_asked() {
    let run = |rule| {
        sweep(Axis::Concurrency, &[1.0, 2.0, 4.0], rule, &format!("{USERS}\nbaseline = false"))
            .grid([Dimension::output_tokens(&[5, 10])])
            .answering(|_| Answer::after_ms(200))
            .run()
    };
    assert_eq!(skipped(&run(SkipRule::Overloaded)), json!([]));
    let all_but_the_first = json!([[0, 2.0], [0, 4.0], [1, 1.0], [1, 2.0], [1, 4.0]]);
    assert_eq!(skipped(&run(SkipRule::Missed)), all_but_the_first);
}

#[test]
fn a_growing_queue_skips_longer_prompts_but_no_value_of_another_key() {
    let outcome = sweep(Axis::Rate, &[2.0, 12.0, 24.0], SkipRule::Overloaded, ARRIVALS)
        .grid([vary("request.body.temperature=0,1"), Dimension::input_tokens(&[200, 100, 400])])
        .answering(cache_bound())
        .run();
    let of_one = |first: u32| [(first, 24.0), (first + 2, 12.0), (first + 2, 24.0)];
    assert_eq!(skipped(&outcome), json!([of_one(0), of_one(3)].concat()));
    let reason = outcome.at("study.skipped.1.reason").as_str().unwrap();
    assert!(reason.starts_with("at 12 requests/s with temperature=0, input_tokens=200, the queue"));
}

#[test]
fn a_search_in_each_cell_starts_from_its_neighbour_and_a_prompt_too_long_fails_alone() {
    let search = Study::Search { axis: Axis::Concurrency, precision: 0.05, max_steps: 20 };
    let outcome = Setup::new(&USERS.replace("15s", "auto"))
        .study(search)
        .grid([Dimension::input_tokens(&[100, 4000, 400])])
        .answering(cache_bound())
        .run();
    outcome.says("fail", "input_tokens=4000: No load was sent: one user alone");
    assert_eq!(of_variants(&outcome, "/capacity/range"), json!([[8, 9], null, [2, 3]]));
    assert_eq!(of_variants(&outcome, "/verdict"), json!(["pass", "fail", "pass"]));
    let steps = outcome.at("study.steps").as_array().unwrap();
    assert_eq!(steps.iter().find(|step| step["variant"] == 2).unwrap()["level"], 4.0);
}

#[test]
fn a_search_lets_the_rate_limit_that_the_last_cell_used_up_recover() {
    let search = Study::Search { axis: Axis::Concurrency, precision: 0.05, max_steps: 1 };
    let outcome = Setup::new(&USERS.replace("15s", "auto"))
        .study(search)
        .grid([Dimension::output_tokens(&[5, 6])])
        .answering(|request| match request.output_tokens {
            5 if request.at.is_some() => Answer::Refuse(429, ErrorKind::RateLimited),
            _ => Answer::after_ms(60),
        })
        .run();
    let sent = outcome.served.iter().filter(|it| it.request.output_tokens == 6).count() as u64;
    let measured = outcome.count("study.steps.1.by_endpoint.default.requests.succeeded");
    // A minute's worth of replies that take 110 ms.
    assert_within(sent - measured, 530..=550);
}

#[test]
fn each_variant_is_diagnosed_against_a_baseline_of_its_own_length() {
    let outcome = sweep(Axis::Concurrency, &[4.0], SkipRule::Never, &USERS.replace("150ms", "5s"))
        .grid([Dimension::input_tokens(&[100, 1000])])
        .answering(|request| Answer::after_ms(request.input_tokens))
        .run();
    for (variant, least_ms) in [(0, 100.0), (1, 1000.0)] {
        assert_within(
            outcome.number(&format!("baseline.{variant}.ttft.alone_ms")),
            least_ms * 0.9..least_ms * 1.3,
        );
        outcome.has_about(&format!("baseline.{variant}.ttft.slowdown"), 1.0);
        assert_within(outcome.number(&format!("time_breakdown.{variant}.queueing_ms")), ..1.0);
    }
}

#[test]
fn under_a_cap_every_variant_is_probed_before_any_load_and_one_cap_holds_for_all() {
    let profile =
        format!("{PRICE}\n[load]\nconcurrency = 1\nrequests = 40\n[budget]\nmax_spend = 0.05");
    let before_the_load = std::rc::Rc::new(RefCell::new(Vec::new()));
    let (seen, server) = (before_the_load.clone(), cache_bound());
    let outcome = sweep(Axis::Concurrency, &[1.0, 2.0], SkipRule::Never, &profile)
        .grid([Dimension::input_tokens(&[100, 4000, 200, 400])])
        .answering(move |request| {
            seen.borrow_mut().push((request.at.is_some(), request.input_tokens));
            server(request)
        })
        .run();
    let seen = before_the_load.take();
    let early = Vec::from_iter(seen.iter().take_while(|(is_load, _)| !is_load).map(|it| it.1));
    assert!(
        [200, 400, 4000].iter().all(|&n| early.iter().any(|it| it.abs_diff(n) < n / 8)),
        "{early:?}"
    );
    outcome.has(json!({"stop_reason": "spend_cap", "study.steps.4.variant": 3}));
    assert_eq!(skipped(&outcome), json!([[1, 1.0], [1, 2.0]]));
    assert_within(outcome.bill_usd, 0.04..=0.05);
    outcome.has_about("spend_usd", outcome.bill_usd);
}

#[test]
fn a_grid_whose_every_variant_misses_alone_sends_no_load() {
    let outcome = sweep(Axis::Concurrency, &[1.0, 2.0], SkipRule::Overloaded, USERS)
        .grid([Dimension::input_tokens(&[100, 200])])
        .answering(|_| Answer::after_ms(2000))
        .run();
    assert!(outcome.says("fail", "One user alone").served.is_empty());
}

#[test]
fn a_grid_carries_on_after_a_crash_with_the_same_cells() {
    let start = || {
        sweep(Axis::Concurrency, &[2.0, 4.0, 8.0], SkipRule::Overloaded, USERS)
            .grid([Dimension::input_tokens(&[400, 200])])
            .workers(2)
            .answering(cache_bound())
            .start()
    };
    let crash = Fault::KillCoordinator { commit_lands: false, clock_step_s: 0 };
    let crashed = start().at(secs(40)).inject(crash, 0, secs(5)).finish();
    let names =
        |outcome: &Outcome| Vec::from_iter(outcome.each("by_stage", "requests.failed").into_keys());
    assert_eq!(names(&crashed), names(&start().finish()));
    assert_eq!(skipped(&crashed), json!([[0, 8.0]]));
}

#[test]
fn two_grids_are_compared_cell_by_cell_whatever_the_order_of_their_flags() {
    let profile = "[load]\nconcurrency = 2\nrequests = 60\n[slo]\nttft = { p50 = '1s' }";
    let run = |varied: [&str; 2], slow_ms: u64| {
        sweep(Axis::Concurrency, &[2.0], SkipRule::Never, profile)
            .grid(varied.map(vary))
            .answering(move |it| Answer::after_ms(if it.input_tokens > 90 { slow_ms } else { 60 }))
            .run()
    };
    let (lengths, seeds) = ("request.input_tokens=20,100", "request.body.seed=1,2");
    let (base, other) = (run([lengths, seeds], 60), run([seeds, lengths], 90));
    let comparison = json!(base.compare(&other, "ttft.mean=10%"));
    assert_eq!(comparison["others"][0]["unmatched"], json!([]));
    let capacities = comparison["others"][0]["capacities"].as_array().unwrap();
    assert_eq!(Vec::from_iter(capacities.iter().map(|it| it["value"].as_f64())), [Some(2.0); 4]);
    let gate = comparison["others"][0]["gate"].as_array().unwrap().iter();
    let regressions = Vec::from_iter(gate.filter(|it| it["verdict"] == "regression"));
    assert_eq!(regressions.len(), 2);
    assert!(regressions.iter().all(|it| it.to_string().contains("input_tokens=100")));
}

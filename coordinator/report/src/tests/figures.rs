use common::plan::Target;
use serde_json::json;

use super::*;

fn per_hour(usd: f64) -> Option<Price> {
    Some(Price::PerHour(Money::from_usd(usd)))
}

fn sum_of(groups: &Value, figure: &str) -> Value {
    groups
        .as_object()
        .unwrap()
        .values()
        .map(|group| group[figure].as_f64().unwrap())
        .sum::<f64>()
        .into()
}

#[test]
fn four_thousand_tokens_in_twenty_seconds_are_200_a_second_and_no_sum_of_workers() {
    let half = Requests { count: 10, output: 200, ..requests() };
    let json = Fixture::new(users(1.0))
        .with(half.clone())
        .with(Requests { worker: "b", first: secs(10), ..half })
        .json();
    assert_near(&json["overall"]["output_tokens_per_s"], 200.0);
    assert_near(&json["overall"]["steady_output_tokens_per_s"], 200.0);
    assert_near(&json["overall"]["input_tokens_per_s"], 400.0);
    assert_near(&sum_of(&json["by_worker"], "output_tokens_per_s"), 200.0);
}

#[test]
fn five_requests_a_second_at_two_seconds_each_are_concurrency_ten() {
    let load = Requests { count: 10_000, gap: ms(200), e2e: secs(2), ..requests() };
    let overall = &Fixture::new(arrivals(5.0)).with(load).json()["overall"];
    assert_near(&overall["concurrency"]["mean"], 10.0);
    assert_near(&overall["concurrency"]["littles_law"], 10.0);
    assert_eq!(overall["concurrency"]["peak"], 10);
    assert_eq!(overall["concurrency"]["offered"], Value::Null);
    assert_near(&overall["offered_requests_per_s"], 5.0);
}

#[test]
fn a_tpot_of_40_ms_is_25_tokens_a_second_for_one_user() {
    let load = Requests { ttft: ms(1200), e2e: ms(5200), ..requests() };
    assert_near(
        &Fixture::new(users(1.0)).with(load).json()["overall"]["per_user_tokens_per_s"],
        25.0,
    );
}

#[test]
fn a_late_start_is_not_part_of_the_duration() {
    let load = Requests {
        count: 100,
        first: secs(20),
        gap: ms(100),
        e2e: ms(100),
        ttft: ms(10),
        ..requests()
    };
    let json = Fixture::new(arrivals(10.0)).with(load).json();
    assert_near(&json["overall"]["duration_s"], 10.0);
    assert_near(&json["overall"]["requests_per_s"], 10.0);
}

#[test]
fn the_warm_up_and_the_baseline_are_paid_for_but_not_measured() {
    let mut shape = users(3.0);
    shape.stages.insert(0, Stage { warmup: true, ..Stage::level("warmup", 3.0, Some(secs(5))) });
    let measured = Cell { stage: StageId(1), ..cell(LOAD) };
    let mut run = Fixture::new(shape)
        .with(Requests { cell: cell(BASELINE), count: 5, ..requests() })
        .with(Requests { count: 4, ttft: ms(900), ..requests() })
        .with(Requests { cell: measured, first: secs(5), ..requests() });
    run.plan().endpoints[0].default_target.price = Some(Price::Tokens(TokenPrice::default()));
    for cell in [cell(BASELINE), cell(LOAD), measured] {
        run.tally(cell).add(Count::CostPicodollars, Money::from_usd(1.0).0);
    }
    let json = run.json();
    assert_eq!((&json["unmeasured_requests"], &json["spend_usd"]), (&json!(9), &json!(3.0)));
    assert_eq!(json["overall"]["requests"]["scheduled"], 20);
    assert_eq!(json["overall"]["ttft_ms"]["max"], 100.0);
    assert_eq!(json["overall"]["cost_usd"], 1.0);
    assert_eq!(json["overall"]["concurrency"]["offered"], 3);
    assert_eq!(Vec::from_iter(json["by_stage"].as_object().unwrap().keys()), ["load"]);
}

#[test]
fn absent_figures_are_null() {
    let json = Fixture::new(users(1.0)).with(failures(3, ErrorKind::Auth, "bad key")).json();
    let empty = json!({
        "count": 0, "min": null, "mean": null, "p50": null, "p90": null, "p95": null, "p99": null,
        "p999": null, "max": null,
    });
    assert_eq!(json["overall"]["ttft_ms"], empty);
    assert_eq!(json["overall"]["errors"], json!({ "auth": 3 }));
    for absent in ["/spend_usd", "/capacity", "/overall/cost_usd", "/overall/per_user_tokens_per_s"]
    {
        assert_eq!(json.pointer(absent), Some(&Value::Null), "{absent}");
    }
}

#[test]
fn a_slow_worker_stays_visible_and_does_not_shift_the_pool() {
    let fast = Requests { count: 990, gap: ms(10), ttft: ms(10), e2e: ms(100), ..requests() };
    let slow = Requests { worker: "b", count: 10, e2e: secs(2), ..requests() };
    let json = Fixture::new(users(12.0)).with(fast).with(slow).json();
    assert_near(&json["overall"]["e2e_ms"]["p95"], 100.0);
    assert_near(&json["by_worker"]["b"]["e2e_ms"]["p50"], 2000.0);
    assert_eq!(json["by_worker"]["b"]["concurrency"]["peak"], 2);
    assert!(
        json["by_worker"]["b"]["too_few_samples"].as_array().unwrap().contains(&json!("e2e.p95"))
    );
}

#[test]
fn an_hourly_price_gives_three_views_of_one_bill_at_the_steady_rate() {
    let steady = Requests { output: 1000, input: 4000, ..requests() };
    let straggler = Requests { count: 1, first: secs(20), e2e: secs(10), ..steady.clone() };
    let mut run = Fixture::new(users(1.0)).with(steady).with(straggler);
    run.plan().endpoints[0].default_target.price = per_hour(3.6);
    run.log().time_cost = Money::from_usd(0.031);
    let json = run.json();
    for (view, usd) in [("output", 1.0), ("input", 0.25), ("total", 0.2)] {
        assert_near(&json["overall"]["cost_per_million_tokens_usd"][view], usd);
    }
    assert_near(&json["overall"]["cost_usd"], 0.03);
    assert_near(&json["spend_usd"], 0.031);
    assert_says(&run.report().terminal(false), "the whole cost comes to");
}

#[test]
fn the_parts_of_an_hourly_cost_sum_to_the_whole() {
    let mut shape = users(1.0);
    shape.stages = vec![Stage::level("load", 1.0, Some(secs(10))); 2];
    let later = Cell { stage: StageId(1), request_type: RequestTypeId(1), ..in_lane(LOAD, 0, 1) };
    let mut run = Fixture::new(shape)
        .with_lanes(&["prod"], &["eu", "us"])
        .with(Requests { count: 10, ..requests() })
        .with(Requests {
            cell: later,
            worker: "b",
            first: secs(10),
            count: 91,
            gap: ms(100),
            ..requests()
        });
    run.plan().requests.push(RequestType { name: "long".into(), ..RequestType::default() });
    run.plan().endpoints[0].default_target.price = per_hour(36.0);
    let same = run.plan().endpoints[0].default_target.clone();
    run.plan().endpoints[0].regional_targets.insert("us".into(), same.clone());
    let json = run.json();
    assert_near(&json["overall"]["cost_usd"], 0.2);
    for split in ["by_request", "by_region", "by_worker", "by_stage"] {
        assert_near(&sum_of(&json[split], "cost_usd"), 0.2);
    }
    assert_near(&json["by_stage"]["load #2"]["cost_usd"], 0.1);

    let own = Target { url: "http://us".into(), price: per_hour(72.0), ..same };
    run.plan().endpoints[0].regional_targets.insert("us".into(), own);
    assert_near(&run.json()["by_region"]["us"]["cost_usd"], 0.2);
}

#[test]
fn a_missing_price_is_said_and_is_never_zero() {
    let mut run = Fixture::new(users(1.0))
        .with_lanes(&["paid", "unknown"], &["eu"])
        .with(requests())
        .with(Requests { cell: in_lane(LOAD, 1, 0), ..requests() });
    run.plan().endpoints[0].default_target.price = per_hour(3.6);
    assert_eq!(run.json()["by_endpoint"]["unknown"]["cost_usd"], Value::Null);
    assert_says(&run.findings("partly_priced"), "no price");
}

#[test]
fn an_outage_does_not_lower_the_steady_rate() {
    let full = Requests { count: 10, gap: ms(500), e2e: ms(500), output: 50, ..requests() };
    let mut run = Fixture::new(users(2.0))
        .with(full.clone())
        .with(Requests { first: secs(5), count: 3, gap: secs(1), ..full.clone() })
        .with(Requests { first: secs(10), count: 20, ..full });
    run.log().outages = vec![Span { from: ms(5200), until: secs(10) }];
    let json = run.json();
    assert_near(&json["overall"]["steady_duration_s"], 14.5);
    assert_near(&json["overall"]["steady_output_tokens_per_s"], 100.0);
    assert_near(&json["by_worker"]["a"]["steady_output_tokens_per_s"], 100.0);
}

#[test]
fn a_gap_without_a_coordinator_distorts_no_rate() {
    let half = Requests { count: 10, output: 100, ..requests() };
    let mut run = Fixture::new(users(1.0));
    run.log().steps[LOAD].clock.pauses = vec![span(10, 70)];
    run.log().steps[LOAD].ended = Some(secs(80));
    let json = run.with(half.clone()).with(Requests { first: secs(70), ..half }).json();
    assert_near(&json["overall"]["output_tokens_per_s"], 100.0);
    assert_near(&json["overall"]["steady_output_tokens_per_s"], 100.0);
}

#[test]
fn a_brief_steady_window_gives_no_rate() {
    let mut run = Fixture::new(users(1.0)).with(requests());
    run.log().steps[LOAD].clock.steady_until = Some(ms(400));
    assert_eq!(run.json()["overall"]["steady_output_tokens_per_s"], Value::Null);
}

#[test]
fn what_a_lost_worker_held_is_unknown_and_its_money_unconfirmed() {
    let mut run = Fixture::new(users(1.0)).with(requests());
    run.plan().endpoints[0].default_target.price = Some(Price::Tokens(TokenPrice::default()));
    run.tally(cell(LOAD)).add(Count::CostPicodollars, Money::from_usd(1.0).0);
    run.add_member("a", Presence::Live).pending = vec![(cell(LOAD), 7)];
    let lost = run.add_member("b", Presence::Lost);
    (lost.pending, lost.unconfirmed) = (vec![(cell(LOAD), 2)], vec![(9, cell(LOAD), 1)]);
    lost.account.granted = Money::from_usd(0.5);
    run.log().ended = false;
    let json = run.json();
    assert_eq!(json["overall"]["requests"]["scheduled"], 30);
    assert_eq!(json["by_worker"]["b"]["requests"]["unknown"], 3);
    assert_eq!(
        [&json["spend_usd"], &json["spend_unconfirmed_usd"], &json["spend_at_most_usd"]],
        [1.0, 0.5, 1.5]
    );
    assert_says(&run.findings("partial"), "worker b was lost");
    assert_says(&run.report().terminal(false), "(partial)");
    assert_eq!(json["overall"]["requests"]["unknown"], 10);
}

#[test]
fn sampled_records_are_said_and_the_peak_comes_from_the_timeline() {
    let mut run = Fixture::new(users(4.0)).with(Requests { count: 77, gap: ms(250), ..requests() });
    run.records.truncate(1);
    run.records[0].1.weight = 77;
    assert_eq!(run.json()["overall"]["concurrency"]["peak"], 4);
    assert_eq!(run.json()["by_worker"]["a"]["concurrency"]["peak"], Value::Null);
    assert_says(&run.findings("sampled_records"), "a sample of 1 record");
}

#[test]
fn a_clock_correction_does_not_raise_the_peak_above_the_users() {
    let overlapping = Requests { gap: ms(995), ..requests() };
    assert_eq!(
        Fixture::new(users(1.0)).with(overlapping).json()["overall"]["concurrency"]["peak"],
        1
    );
}

#[test]
fn a_type_or_an_endpoint_s_region_with_no_requests_has_no_group() {
    let mut run = Fixture::new(users(1.0)).with_lanes(&["a", "b"], &["eu", "us"]).with(requests());
    run.plan().requests.push(RequestType { name: "rare".into(), ..Default::default() });
    let json = run.json();
    let names = |groups: &Value| Vec::from_iter(groups.as_object().unwrap().keys().cloned());
    assert_eq!(names(&json["by_request"]), ["default"]);
    assert_eq!(names(&json["by_endpoint_and_request"]["a"]), ["default"]);
    assert_eq!(names(&json["by_endpoint_and_region"]["a"]), ["eu"]);
    assert_eq!(names(&json["by_endpoint_and_request"]["b"]), [""; 0]);
}

#[test]
fn throughput_per_gpu_is_given_where_the_requests_had_the_gpus_to_themselves() {
    const PER_GPU: &str = "output_tokens_per_s_per_gpu";
    let from = |endpoint, region| Requests { cell: in_lane(LOAD, endpoint, region), ..requests() };
    let mut run = Fixture::new(users(2.0)).with_lanes(&["a", "b"], &["eu", "us"]);
    run = run.with(from(0, 0)).with(from(0, 1)).with(from(1, 0));
    run.plan().endpoints[0].gpus = Some(4);
    let json = run.json();
    assert_near(&json["by_endpoint"]["a"][PER_GPU], 202.0 / 4.0);
    let shared = &json["by_endpoint_and_region"]["a"]["eu"];
    for group in [&json["overall"], &json["by_endpoint"]["b"], shared] {
        assert_eq!(group[PER_GPU], Value::Null);
    }
    let own = common::plan::Target { url: "http://us".into(), ..Default::default() };
    run.plan().endpoints[0].regional_targets.insert("us".into(), own);
    let json = run.json();
    assert_eq!(json["by_endpoint"]["a"]["gpus"], 8);
    for group in [&json["by_endpoint"]["a"], &json["by_endpoint_and_region"]["a"]["eu"]] {
        assert_near(&group[PER_GPU], 101.0 / 4.0);
    }
}

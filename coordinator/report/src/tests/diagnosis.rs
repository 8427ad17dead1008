use common::plan::Cache;

use super::*;
use crate::figures::Cause::{self, Batching, Model, Network, Queueing, Unknown};

/// Requests from one region with this TTFT, and 900 ms of tokens after it.
fn from(step: StepId, region: u32, ttft: u64) -> Requests {
    let count = if step == BASELINE { 5 } else { 20 };
    Requests {
        cell: in_lane(step, 0, region),
        count,
        ttft: ms(ttft),
        e2e: ms(ttft + 900),
        ..requests()
    }
}

fn two_regions() -> Fixture {
    Fixture::new(users(1.0)).with_lanes(&["prod"], &["eu", "us"])
}

fn causes(run: &Fixture) -> Vec<Cause> {
    run.report().summary.time_breakdown.iter().map(|time| time.cause).collect()
}

#[test]
fn a_region_whose_first_token_is_later_is_the_network() {
    for prefill in [30, 500, 2000] {
        let loaded =
            || two_regions().with(from(LOAD, 0, prefill)).with(from(LOAD, 1, prefill + 80));
        let with_baseline =
            loaded().with(from(BASELINE, 0, prefill)).with(from(BASELINE, 1, prefill + 80));
        assert_eq!(causes(&with_baseline), [if prefill < 900 { Model } else { Unknown }, Network]);
        assert_says(&with_baseline.findings("diagnosis"), "us: The network adds 80");
        assert_eq!(causes(&loaded())[1], Network, "{prefill}");
    }
}

#[test]
fn a_region_with_a_longer_round_trip_is_the_network() {
    for metric in [Metric::RoundTrip, Metric::OutsideServer] {
        let mut run = two_regions()
            .with(from(LOAD, 0, 300))
            .with(Requests { count: 1, ..from(LOAD, 1, 380) });
        run.tally(in_lane(PROBE, 0, 0)).latencies[metric].record(ms(1));
        run.tally(in_lane(PROBE, 0, 1)).latencies[metric].record(ms(81));
        assert_eq!(causes(&run), [Model, Network], "{metric}");
    }
}

fn with_slow_baseline() -> Fixture {
    Fixture::new(users(8.0)).with(from(BASELINE, 0, 2000))
}

#[test]
fn only_the_servers_timings_tell_a_slow_start_of_the_model_from_a_slow_gateway() {
    let mut run = with_slow_baseline().with(from(LOAD, 0, 2100));
    assert_eq!(causes(&run), [Unknown]);
    assert_says(&run.findings("diagnosis"), "the model or to a gateway");
    for (step, count) in [(BASELINE, 5), (LOAD, 20)] {
        run.tally(cell(step)).latencies[Metric::OutsideServer].record_many(ms(60), count);
        run.tally(cell(step)).latencies[Metric::ServerPrefill].record_many(ms(2040), count);
    }
    assert_eq!(causes(&run), [Model]);
    assert_near(&run.json()["time_breakdown"][0]["inference_share"], 0.98);
}

#[test]
fn slower_tokens_under_load_are_batching() {
    let alone = Fixture::new(users(8.0)).with(from(BASELINE, 0, 200));
    let run = alone.with(Requests { e2e: ms(3800), ..from(LOAD, 0, 200) });
    assert_eq!(causes(&run), [Batching]);
    assert_near(&run.json()["time_breakdown"][0]["generation_slowed_ms"], 2700.0);
}

#[test]
fn a_long_tail_that_the_baseline_has_too_is_not_a_queue() {
    let mut run = Fixture::new(users(4.0));
    for (ttft, alone, loaded) in [(100, 3, 10), (400, 1, 6), (1500, 1, 4), (6000, 0, 2)] {
        let requests = |step, count| Requests { count, e2e: ms(ttft + 100), ..from(step, 0, ttft) };
        run = run.with(requests(BASELINE, alone)).with(requests(LOAD, loaded));
    }
    assert_eq!(causes(&run), [Unknown]);
}

#[test]
fn a_few_late_starts_that_five_requests_would_not_meet_are_not_a_queue() {
    let with_late = |late| {
        let run = Fixture::new(users(4.0)).with(from(BASELINE, 0, 100));
        let on_time = Requests { count: 100 - late, gap: ms(100), ..from(LOAD, 0, 100) };
        run.with(on_time).with(Requests { count: late, gap: ms(100), ..from(LOAD, 0, 8000) })
    };
    assert_eq!(causes(&with_late(8)), [Unknown]);
    assert_eq!(causes(&with_late(50)), [Queueing]);
}

#[test]
fn tokens_that_slow_over_time_under_the_same_users_are_not_batching() {
    let half = Requests { count: 100, gap: ms(100), ..from(LOAD, 0, 100) };
    let run = Fixture::new(users(10.0)).with(from(BASELINE, 0, 100)).with(half.clone());
    assert_eq!(causes(&run.with(Requests { first: secs(10), e2e: secs(3), ..half })), [Unknown]);
}

#[test]
fn a_wait_under_load_is_queueing() {
    let queued = with_slow_baseline().with(from(LOAD, 0, 6000));
    assert_eq!(causes(&queued), [Queueing]);
    let json = queued.json();
    assert_near(&json["time_breakdown"][0]["queueing_ms"], 4000.0);
    assert_near(&json["baseline"][0]["ttft"]["slowdown"], 3.0);
}

#[test]
fn a_region_whose_tokens_are_slower_too_is_not_blamed_on_the_network() {
    let slower = |step| Requests { e2e: secs(3), ..from(step, 1, 300) };
    let near = two_regions().with(from(BASELINE, 0, 100)).with(from(LOAD, 0, 100));
    assert_eq!(causes(&near.with(slower(BASELINE)).with(slower(LOAD))), [Model, Model]);
}

#[test]
fn a_queue_that_the_server_does_not_report_is_not_the_network() {
    let mut run = Fixture::new(users(8.0)).with(from(LOAD, 0, 1000));
    run.tally(cell(PROBE)).latencies[Metric::OutsideServer].record(ms(2));
    run.tally(cell(LOAD)).latencies[Metric::OutsideServer].record_many(ms(900), 20);
    run.tally(cell(LOAD)).latencies[Metric::ServerPrefill].record_many(ms(100), 20);
    assert_eq!(causes(&run), [Queueing]);
    assert_near(&run.json()["time_breakdown"][0]["model_ms"], 100.0);
}

#[test]
fn with_no_evidence_the_cause_is_unknown() {
    let run = Fixture::new(users(1.0)).with(from(LOAD, 0, 3000));
    assert_eq!(causes(&run), [Unknown]);
    assert_says(&run.findings("diagnosis"), "is unknown");
}

#[test]
fn a_saturated_generator_is_named_with_the_workers_it_needs() {
    let mut run = Fixture::new(users(1.0)).with(requests());
    run.add_member("a", Presence::Left).health =
        Health { watched: secs(20), cpu: secs(4), ..Health::default() };
    assert_eq!(run.findings("generator_limited") + &run.findings("generator_late"), "");
    run.tally(cell(LOAD)).latencies[Metric::SendLag].record_many(ms(50), 20);
    assert_says(&run.findings("generator_late"), "50.0 ms late");
    let health = &mut run.contents.state.members[0].health;
    (health.cpu, health.saturated) = (secs(39), secs(18));
    assert_says(&run.findings("generator_limited"), "at least 2 workers of this size; it had 1");
}

#[test]
fn drift_compares_the_first_period_with_the_last() {
    let half = Requests { count: 100, gap: ms(100), ..requests() };
    let run = |ttft| {
        Fixture::new(users(10.0)).with(half.clone()).with(Requests {
            first: secs(10),
            ttft,
            ..half.clone()
        })
    };
    assert_eq!(run(ms(105)).findings("drift"), "");
    assert_says(&run(ms(300)).findings("drift"), "median TTFT went from 100 ms to 300 ms");
}

#[test]
fn a_long_stall_is_a_finding() {
    let mut stalled = Fixture::new(users(1.0)).with(requests());
    stalled.tally(cell(LOAD)).latencies[Metric::Itl].record(secs(7));
    assert_says(&stalled.findings("stall"), "7.00 s");
}

#[test]
fn what_could_mislead_is_said() {
    let mut run = Fixture::new(users(1.0)).with_slo().with(Requests { count: 10, ..requests() });
    run.plan().cache = Cache::Repeat;
    let counts = [
        (Count::CachedTokens, 3000),
        (Count::TextEvents, 250),
        (Count::StreamedTokens, 1000),
        (Count::CountedByEvents, 2),
        (Count::OverrunTokens, 9),
    ];
    counts.into_iter().for_each(|(count, amount)| run.tally(cell(LOAD)).add(count, amount));
    assert_says(&run.findings("cache"), "can flatter TTFT. The server read 75%");
    assert_says(&run.findings("tokens_per_event"), "4.00 tokens");
    assert_says(&run.findings("counting_method"), "2 of 10");
    assert_says(&run.findings("overrun"), "9 tokens");
    assert_says(&run.findings("too_few_samples"), "ttft.p95 has 10, and needs 20");
    assert_eq!(run.json()["contract"]["counting_method"], "usage+events");
}

#[test]
fn longer_prompts_than_the_baseline_had_are_not_a_queue() {
    let loaded = |input| {
        let alone = Fixture::new(users(8.0)).with(from(BASELINE, 0, 200));
        alone.with(Requests { input, ..from(LOAD, 0, 2000) })
    };
    assert_eq!(causes(&loaded(500)), [Queueing]);
    assert_eq!(causes(&loaded(4000)), [Unknown]);
    assert_eq!(loaded(4000).json()["baseline"][0]["ttft"]["slowdown"], Value::Null);
}

#[test]
fn the_worst_interval_is_one_where_everything_failed() {
    let half = Requests { count: 9, ..requests() };
    let run = Fixture::new(users(1.0))
        .with(half.clone())
        .with(Requests { first: secs(10), ..failures(50, ErrorKind::ServerError, "") })
        .with(Requests { first: secs(11), ttft: ms(500), ..half });
    let worst = &run.json()["drift"][0]["worst"];
    assert_eq!([&worst["from_s"], &worst["error_rate"]], [10.0, 1.0]);
}

#[test]
fn the_contract_tells_apart_runs_that_differ() {
    use common::plan::{Trace, TraceColumns};
    fn replay(plan: &mut Plan, from_s: u64, time: &str) {
        let columns = TraceColumns { time: Some(time.into()), ..TraceColumns::default() };
        let trace = Trace { path: "log".into(), speed: 1.0, window: span(from_s, 9), columns };
        plan.load.shape.pacing = Pacing::Trace { trace, max_in_flight: None };
    }
    fn custom(plan: &mut Plan, template: &str) {
        let api = serde_json::json!({ "template": template, "framing": "sse", "text_pointer": "" });
        plan.endpoints[0].custom = serde_json::from_value(api).unwrap();
    }
    let changes: [fn(&mut Plan); 8] = [
        |_| {},
        |plan| replay(plan, 0, "a"),
        |plan| replay(plan, 1, "a"),
        |plan| replay(plan, 0, "b"),
        |plan| custom(plan, "a"),
        |plan| custom(plan, "b"),
        |plan| plan.requests[0].think_time = Distribution::Fixed(5),
        |plan| drop(plan.requests[0].headers.insert("x-tier".into(), "gold".into())),
    ];
    let contracts = changes.map(|change| {
        let mut run = Fixture::new(users(1.0)).with(requests());
        change(run.plan());
        run.json()["contract"].to_string()
    });
    assert_eq!(std::collections::BTreeSet::from(contracts).len(), changes.len());
}

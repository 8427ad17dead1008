use common::{Count, Metric, Micros, Money, Price, Rates, Tally, Tier, TokenPrice};
use tokenstorm_workload::Estimate;

use super::*;

fn per_million(input: f64, output: f64) -> Rates {
    Rates::flat(Money::from_usd(input / 1e6), Money::from_usd(output / 1e6))
}

/// 1,000 requests of 100 tokens in and 50 out, at $1 and $10 a million, with no probe.
fn priced() -> Plan {
    let mut plan = Plan { cold_start: true, ..plan(vec![request(1.0, 100, 50)]) };
    plan.load.shape = open_loop(Arrivals::Constant, &[(100.0, 100.0, 10)]);
    let price = TokenPrice { base: per_million(1.0, 10.0), ..TokenPrice::default() };
    plan.endpoints[0].default_target.price = Some(Price::Tokens(price));
    plan
}

fn estimate(plan: &Plan, regions: &[String]) -> Estimate {
    let estimate = open(plan).estimate(regions, std::slice::from_ref(&plan.load.shape));
    assert!(estimate.to_string().lines().all(|line| line.len() <= 100), "{estimate}");
    estimate
}

fn counts(estimate: &Estimate) -> [u64; 3] {
    let total = estimate.total;
    [total.requests, total.input_tokens, total.output_tokens].map(Option::unwrap)
}

#[test]
fn a_known_load_has_a_known_cost() {
    let mut plan = priced();
    plan.requests[0].output_tokens = Distribution::Uniform { min: 20, max: 80 };
    let estimate = estimate(&plan, &[]);
    assert_eq!(counts(&estimate), [1000, 100_000, 50_000]);
    assert_eq!(estimate.total.expected_cost_usd, Some(0.6));
    // $0.80 for the longest replies, and a token for each of some 600 bytes and their frame.
    assert!((1.4..2.2).contains(&estimate.total.worst_case_cost_usd.unwrap()), "{estimate}");
}

#[test]
fn warm_up_replication_sweeps_and_the_baseline_add_up() {
    let (mut plan, regions) = (priced(), ["eu".to_owned(), "us".to_owned()]);
    plan.load.shape = open_loop(Arrivals::Constant, &[(10.0, 10.0, 5), (100.0, 100.0, 604_800)]);
    plan.load.shape.stages[0].warmup = true;
    assert_eq!(counts(&estimate(&plan, &regions))[0], 60_480_050);
    plan.load.shape.requests = Some(200);
    assert_eq!(counts(&estimate(&plan, &regions))[0], 250);
    assert_eq!(counts(&open(&plan).estimate_lengths(&regions, &[10, 1000]))[1], 252_500);
    plan.load.replicate = true;
    plan.endpoints.push(plan.endpoints[0].clone());
    assert_eq!(counts(&estimate(&plan, &regions))[0], 1000);
    (plan.cold_start, plan.baseline) = (false, true);
    assert_eq!(counts(&estimate(&plan, &regions))[0], 1000 + 4 * (2 + 5));
}

#[test]
fn sessions_pay_for_their_history_their_tier_and_their_choices() {
    let mut plan = priced();
    plan.requests[0].turns = Some(Distribution::Fixed(3));
    let tiers = vec![Tier { above_input_tokens: 300, rates: per_million(2.0, 10.0) }];
    plan.requests[0].price = Some(Price::Tokens(TokenPrice {
        base: per_million(1.0, 10.0),
        tiers,
        ..TokenPrice::default()
    }));
    plan.requests[0].body.insert("n".into(), 2.into());
    let estimate = estimate(&plan, &[]);
    assert_eq!(counts(&estimate), [3000, (101 + 251 + 401) * 1000, 300_000]);
    assert_eq!(estimate.total.expected_cost_usd, Some(4.154));
}

#[test]
fn what_cannot_be_known_is_never_zero() {
    let mut plan = priced();
    plan.load.shape.pacing = Pacing::default();
    let by_duration = estimate(&plan, &[]);
    assert_eq!((by_duration.total.requests, by_duration.total.worst_case_cost_usd), (None, None));
    assert_says(&by_duration.to_string(), "one: about $0.000600 a request");

    plan.endpoints[0].default_target.price = Some(Price::PerHour(Money::from_usd(3.6)));
    let hourly = estimate(&plan, &["eu".into(), "us".into()]).total;
    assert_eq!((hourly.expected_cost_usd, hourly.worst_case_cost_usd), (Some(0.01), Some(0.61)));

    let mut plan = priced();
    plan.endpoints.push(Endpoint { name: "two".into(), ..Endpoint::default() });
    let unpriced = estimate(&plan, &[]);
    assert_eq!(unpriced.endpoints[0].figures.expected_cost_usd, Some(0.6));
    assert_eq!((unpriced.total.requests, unpriced.total.expected_cost_usd), (Some(2000), None));
    assert_says(&unpriced.to_string(), "\"two\" is unknown: it has no price");
}

#[test]
fn a_timed_closed_loop_has_a_range_and_a_sharper_one_after_its_baseline() {
    let mut plan = priced();
    plan.load.shape.pacing = Pacing::default();
    let range = estimate(&plan, &[]).range.unwrap();
    // 100 users for 10 s, at 4.5 s and at 0.267 s a request, and half a request each at the end.
    assert_eq!(range.to_string(), "272 to 3,800 requests, for $0.163 to $2.28");

    let mut baseline = Tally::default();
    baseline.add(Count::Succeeded, 1);
    baseline.add(Count::OutputTokens, 10);
    baseline.latencies[Metric::E2e].record(Micros::SECOND);
    let range = open(&plan).estimate_after_baseline(&["eu".into()], |_, _| baseline.clone());
    assert_eq!(range.unwrap().to_string(), "550 to 1,150 requests, for $0.110 to $0.230");
}

#[test]
fn one_large_row_among_thousands_is_in_the_estimate() {
    let row = |limit| format!("{{\"prompt\": \"Hi\", \"max_tokens\": {limit}}}\n");
    let (_directory, path) =
        saved("a.jsonl", &(row(10).repeat(777) + &row(100_000) + &row(10).repeat(2222)));
    let mut plan = priced();
    plan.load.shape = open_loop(Arrivals::Constant, &[(100.0, 100.0, 30)]);
    plan.requests[0].input = Input::Dataset(common::plan::Dataset { path, ..Default::default() });
    assert_eq!(counts(&estimate(&plan, &[]))[2], 129_990);
}

#[test]
fn every_reply_that_is_asked_for_is_counted() {
    let worst = |plan: &Plan| estimate(plan, &[]).total.worst_case_cost_usd.unwrap();
    let mut plan = priced();
    plan.endpoints[0].body.insert("best_of".into(), 1.into());
    plan.requests[0].body.insert("n".into(), 1.into());
    let single = worst(&plan);
    plan.endpoints[0].body.insert("best_of".into(), 5.into());
    assert_eq!(counts(&estimate(&plan, &[]))[2], 250_000);
    assert!((worst(&plan) - single - 2.0).abs() < 1e-9);

    let (_directory, path) = saved("a.jsonl", r#"{"prompt":"a","top_p":1,"best_of":3}"#);
    plan.requests[0].input = Input::Dataset(common::plan::Dataset { path, ..Default::default() });
    plan.endpoints[0].body.clear();
    assert_eq!(counts(&estimate(&plan, &[]))[2], 150_000);
}

#[test]
fn the_responses_api_writes_up_to_16_tokens_however_few_are_asked_for() {
    let mut plan = priced();
    plan.endpoints[0].api = common::plan::Api::OpenaiResponses;
    plan.requests[0].output_tokens = Distribution::Fixed(1);
    plan.requests[0].turns = Some(Distribution::Fixed(2));
    assert_eq!(counts(&estimate(&plan, &[])), [2000, (100 + 216) * 1000, 32_000]);
}

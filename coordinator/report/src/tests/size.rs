use serde_json::json;

use super::studies::sweep;
use super::*;
use crate::size::{Question, SizeError, Sizing, TokenBills};

/// It holds 4 users, who send 4 requests a second, and not 8. Each replica is 2 GPUs at $10 an hour.
fn tested() -> Fixture {
    let mut run = sweep(&[(2, 40, 100), (4, 80, 100), (8, 160, 400)]);
    run.plan().endpoints[0].gpus = Some(2);
    run.plan().endpoints[0].default_target.price = Some(Price::PerHour(Money::from_usd(10.0)));
    run
}

fn for_users(target: f64) -> Question {
    Question {
        axis: Axis::Concurrency,
        target,
        headroom: 0.25,
        endpoint: None,
        gpus: None,
        per_hour: None,
        token_price: None,
    }
}

fn per_million(input: f64, cached: f64, output: f64) -> TokenPrice {
    let [input, cached, output] = [input, cached, output].map(|usd| Money::from_usd(usd / 1e6));
    TokenPrice { base: Rates { cached, ..Rates::flat(input, output) }, ..TokenPrice::default() }
}

fn size(run: &Fixture, question: &Question) -> Result<Sizing, SizeError> {
    let mut bills = TokenBills::new(question.token_price.as_ref());
    run.records.iter().for_each(|(_, record)| bills.add(record));
    Sizing::new(&run.report(), question, &bills)
}

fn answers(run: &Fixture, question: &Question) -> Value {
    json!(size(run, question).unwrap().answers)
}

/// On one line, however it was wrapped.
fn text(run: &Fixture, question: &Question) -> String {
    size(run, question).unwrap().text().split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn replicas_gpus_and_dollars_follow_from_the_capacity_and_its_range() {
    let answer = &answers(&tested(), &for_users(100.0))[0];
    for (key, expected) in [
        ("replicas", json!(32)),
        ("replicas_range", json!([16, 32])),
        ("gpus", json!(64)),
        ("gpus_range", json!([32, 64])),
        ("usd_per_month", json!(233_600.0)),
        ("usd_per_month_range", json!([116_800.0, 233_600.0])),
    ] {
        assert_eq!(answer[key], expected, "{key}");
    }
    let text = text(&tested(), &for_users(100.0));
    for words in
        ["25% headroom (enough for 125 users)", "32 (16 to 32)", "$233,600", "scale evenly"]
    {
        assert_says(&text, words);
    }
}

#[test]
fn a_capacity_with_no_top_gives_only_an_upper_bound_and_flags_fill_in_what_the_run_lacks() {
    let run = sweep(&[(4, 80, 100)]);
    assert_says(&text(&run, &for_users(8.0)), "replicas at most 3 GPUs unknown");
    let described =
        Question { gpus: Some(8), per_hour: Some(Money::from_usd(1.0)), ..for_users(8.0) };
    let answer = &answers(&run, &described)[0];
    assert_eq!(
        [&answer["gpus_range"], &answer["usd_per_month"]],
        [&json!([null, 24]), &json!(2190.0)]
    );
}

#[test]
fn a_replicated_load_counts_once_for_each_region() {
    let mut run = sweep(&[(1, 20, 100)]).with_lanes(&["prod"], &["eu", "us"]);
    run = run.with(Requests { cell: in_lane(LOAD, 0, 1), ..requests() });
    run.plan().load.replicate = true;
    assert_eq!(answers(&run, &for_users(8.0))[0]["replicas"], 5);
}

#[test]
fn a_given_price_counts_input_cached_and_output_tokens() {
    let mut run = tested();
    run.records.iter_mut().for_each(|(_, record)| record.cached_tokens = 300);
    let question = Question { token_price: Some(per_million(2.0, 0.5, 10.0)), ..for_users(100.0) };
    let tokens = &answers(&run, &question)[0]["by_token"][0];
    let each = (100.0 * 2.0 + 300.0 * 0.5 + 101.0 * 10.0) / 1e6;
    assert_near(&tokens["usd_per_request"], each);
    assert_near(&tokens["usd_per_month"], each * 100.0 * 3600.0 * 730.0);
    // A replica takes 3.2 users, and 2.04 pay for it. The second comes before 4.08 pay for two.
    assert_near(&tokens["break_even"]["first"], 10.0 / 3600.0 / each);
    assert_near(&tokens["break_even"]["always"], 20.0 / 3600.0 / each);
    assert_eq!(tokens["cheaper"], "replicas");

    let cheap = Question { token_price: Some(per_million(0.2, 0.2, 1.0)), ..for_users(100.0) };
    assert_says(
        &text(&run, &cheap),
        "the tokens cost less. With this headroom, replicas cost more",
    );
}

#[test]
fn an_endpoint_priced_by_the_token_is_what_the_others_are_set_against() {
    let mut run = sweep(&[(1, 20, 100)]).with_lanes(&["own", "api"], &["eu"]);
    run = run.with(Requests { cell: in_lane(LOAD, 1, 0), ..requests() });
    run.tally(in_lane(LOAD, 1, 0)).add(Count::CostPicodollars, Money::from_usd(0.2).0);
    run.plan().endpoints[0].default_target.price = Some(Price::PerHour(Money::from_usd(3.6)));
    run.plan().endpoints[1].default_target.price = Some(Price::Tokens(per_million(1.0, 1.0, 1.0)));
    let answers = answers(&run, &for_users(4.0));
    assert_eq!(
        (answers.as_array().unwrap().len(), &answers[0]["by_token"][0]["endpoint"]),
        (1, &json!("api"))
    );
    assert_near(&answers[0]["by_token"][0]["break_even"]["always"], 0.1);
    assert_says(&text(&run, &for_users(4.0)), "api was seen to meet the SLO only up to 1 user");
    let only_api = Question { endpoint: Some("api".into()), ..for_users(4.0) };
    assert!(matches!(size(&run, &only_api), Err(SizeError::PricedByToken(_))));
}

#[test]
fn a_run_that_shows_no_capacity_of_that_kind_is_refused() {
    let error = |run: &Fixture, question| size(run, &question).err().unwrap().to_string();
    assert_says(
        &error(&Fixture::new(users(1.0)).with_slo().with(requests()), for_users(9.0)),
        "one load",
    );
    assert_says(
        &error(&tested(), Question { axis: Axis::Rate, ..for_users(9.0) }),
        "measured users",
    );
    let mut no_slo = tested();
    no_slo.plan().requests[0].slo = Default::default();
    assert_says(&error(&no_slo, for_users(9.0)), "no SLO");
}

#[test]
fn a_capacity_that_is_not_the_deployments_own_gives_no_answer() {
    let refusal = |run: Fixture| {
        let sizing = size(&run, &for_users(9.0)).unwrap();
        assert!(!sizing.is_whole() && sizing.answers[0].deployment.is_none());
        sizing.answers[0].refused.clone().unwrap()
    };
    let (two_steps, second) = (|| sweep(&[(2, 40, 100), (4, 80, 100)]), cell(StepId(3)));
    assert_says(&refusal(sweep(&[(2, 40, 400)])), "No load met the SLO");
    assert_says(&refusal(sweep(&[(2, 40, 400), (4, 80, 100)])), "missed it at a lighter load");

    let limited =
        Requests { cell: second, first: secs(30), ..failures(30, ErrorKind::RateLimited, "") };
    assert_says(&refusal(two_steps().with(limited)), "that of a rate limit");
    let mut skipping = two_steps();
    skipping.tally(second).add(Count::SkippedAtLimit, 40);
    assert_says(&refusal(skipping), "`max_in_flight`");
    let mut strained = tested();
    let health = &mut strained.add_member("a", Presence::Left).health;
    (health.watched, health.saturated) = (secs(60), secs(20));
    assert_says(&refusal(strained), "load generator");
}

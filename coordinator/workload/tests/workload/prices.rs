use std::time::SystemTime;

use common::plan::Dataset;
use common::{Money, Multiplier, Price, RateName, Rates, TokenPrice};

use crate::*;

fn priced(price: TokenPrice) -> Plan {
    let mut plan = plan(vec![request(1.0, 100, 10)]);
    let price = TokenPrice { base: Rates::flat(Money(1), Money(4)), ..price };
    plan.endpoints[0].default_target.price = Some(Price::Tokens(price));
    plan
}

#[test]
fn a_row_that_asks_for_more_than_its_price_covers_is_refused_with_the_rate_to_add() {
    let rows = "{\"prompt\":\"a\"}\n{\"body\":{\"prompt\":\"b\",\"service_tier\":\"priority\"}}";
    let (_directory, path) = saved("batch.jsonl", rows);
    let with_rows = |price| {
        let mut plan = priced(price);
        plan.requests[0].input =
            Input::Dataset(Dataset { path: path.clone(), ..Dataset::default() });
        plan
    };
    let mut unpriced = with_rows(TokenPrice::default());
    assert_says(&refusal(&unpriced), "line 2: the price has no rate for \"priority\" service");
    unpriced.endpoints[0].body.insert("service_tier".into(), "default".into());
    assert_eq!(jobs(&unpriced, 2).len(), 2, "the profile's body replaces the row's tier");

    let priority = RateName::new("priority");
    let multipliers = [(priority, Multiplier::new(2.0))].into();
    let known = TokenPrice { multipliers, ..TokenPrice::default() };
    let unreserved = TokenPrice { unreserved: [priority].into(), ..known.clone() };
    assert_says(&refusal(&with_rows(unreserved)), "add \"priority\" to price.allow");
    assert_eq!(jobs(&with_rows(known), 2).len(), 2);
}

#[test]
fn a_load_that_would_run_into_a_change_of_price_is_refused() {
    let now = Micros::from(SystemTime::UNIX_EPOCH.elapsed().unwrap());
    let changes_at = Some(now + Micros::from_secs(24 * 3600));
    let mut plan = priced(TokenPrice { changes_at, ..TokenPrice::default() });
    plan.load.shape = open_loop(Arrivals::Constant, &[(1.0, 1.0, 3600)]);
    assert_eq!(jobs(&plan, 1).len(), 1);
    plan.load.shape = open_loop(Arrivals::Constant, &[(1.0, 1.0, 25 * 3600)]);
    assert_says(&refusal(&plan), "rates change at");
}

#[test]
fn a_tier_is_priced_or_refused_however_the_row_is_written() {
    let user = r#"{"role":"user","content":"q"}"#;
    let chat = format!(r#"{{"messages":[{user},{{"role":"assistant","content":"a"}}],TIER}}"#);
    for (name, row) in [
        ("a.jsonl", format!(r#"{{"messages":[{user}],TIER}}"#)),
        ("a.jsonl", chat),
        ("a.jsonl", r#"{"question":"q",TIER}"#.into()),
        ("a.jsonl", r#"{"text":"q","extra":{TIER}}"#.into()),
        ("a.csv", "prompt,Service tier\nq,priority".into()),
    ] {
        let (_directory, path) = saved(name, row.replace("TIER", r#""service_tier":"priority""#));
        let mut plan = priced(TokenPrice::default());
        plan.requests[0].input = Input::Dataset(Dataset { path, ..Dataset::default() });
        assert_says(&refusal(&plan), "the price has no rate for \"priority\" service");
    }
}

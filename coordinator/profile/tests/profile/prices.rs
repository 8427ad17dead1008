use common::{Money, Price, Rates, Tier, TokenKind, TokenPrice};
use tokenstorm_profile::missing_cap;

use crate::*;

fn token_price(price: Option<&Price>) -> TokenPrice {
    price.and_then(Price::of_tokens).expect("a token price").clone()
}

fn inline(price: &str) -> TokenPrice {
    token_price(plan(&with(&format!("price = {price}")), &[]).price(
        common::EndpointId(0),
        "",
        common::RequestTypeId(0),
    ))
}

fn from_file(json: &str) -> Result<TokenPrice, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json).unwrap();
    let loaded = try_load(&with(&format!("price.file = '{}'", file.path().display())), &[]);
    loaded
        .map(|loaded| {
            token_price(loaded.plan.price(common::EndpointId(0), "", common::RequestTypeId(0)))
        })
        .map_err(|error| error.to_string())
}

#[test]
fn decimal_prices_are_exact_and_finer_ones_round_up() {
    for cents in 0..2_000 {
        let price = inline(&format!(
            "{{ input = {}.{:02}, output = 0.1234561 }}",
            cents / 100,
            cents % 100
        ));
        assert_eq!(price.base, Rates::flat(Money(cents * 10_000), Money(123_457)));
    }
}

#[test]
fn a_large_cap_is_exact() {
    let cap = plan(&with("price.per_hour = 1\n[budget]\nmax_spend = 999999.99"), &[]).max_spend;
    assert_eq!(cap, Some(Money(999_999_990_000_000_000)));
}

#[test]
fn a_file_and_a_profile_state_the_same_price() {
    let stated = inline(
        "{ input = 3, output = 15, cached = 0.3, cache_write = 3.75, cache_write_1h = 6,
           tiers = [{ above_input_tokens = 200000, input = 6, output = 22.5 }] }",
    );
    let rates = Rates {
        cache_write: Some(Money(7_500_000)),
        cache_write_1h: Some(Money(12_000_000)),
        ..Rates::flat(Money(6_000_000), Money(22_500_000))
    };
    assert_eq!(stated.tiers, [Tier { above_input_tokens: 200_000, rates }]);
    assert_eq!(
        (stated.base.cached, stated.base.cache_write_1h),
        (Money(300_000), Some(Money(6_000_000)))
    );
    let stated = TokenPrice { unreserved: [TokenKind::CacheWrite1h.name()].into(), ..stated };

    let lines = "price.file = 'data/prices.json'\nregion.eu.model = 'sim-large'\n[[request]]\n[[request]]\nmodel = 'sim-large'";
    let plan = plan(&with(lines), &[]);
    assert_eq!(
        token_price(plan.price(common::EndpointId(0), "us", common::RequestTypeId(0))),
        inline("{ input = 0.15, output = 0.6, cache_write = 0.15 }")
    );
    assert_eq!(
        token_price(plan.price(common::EndpointId(0), "eu", common::RequestTypeId(0))),
        stated
    );
    assert_eq!(
        token_price(plan.price(common::EndpointId(0), "us", common::RequestTypeId(1))),
        stated
    );
}

#[test]
fn both_forms_of_tiers_are_read() {
    let expected = |above| {
        Ok(inline(&format!(
            "{{ input = 1, output = 2, cache_write = 1, tiers = {{ above_input_tokens = {above}, input = 3, output = 2 }} }}"
        )))
    };
    let listed = r#"{"sim": {"tiered_pricing": [
        {"range": [0, 32000.0], "input_cost_per_token": 1e-6, "output_cost_per_token": 2e-6},
        {"range": [32000.0, 1e6], "input_cost_per_token": 3e-6, "output_cost_per_token": 2e-6}]}}"#;
    assert_eq!(from_file(listed), expected(32_000));
    let suffixed = r#"{"sample_spec": {"input_cost_per_token": "prose"}, "sim": {"litellm_provider": "xai",
        "input_cost_per_token": 1.0000000000000002e-6, "output_cost_per_token": 2e-6,
        "input_cost_per_token_above_128k_tokens": 3e-6}}"#;
    assert_eq!(from_file(&format!("\u{feff}{suffixed}")), expected(127_999));
}

#[test]
fn a_missing_price_is_never_zero() {
    for (json, expected) in [
        (r#"{"a/sim": {}}"#, "has no \"sim\": name the entry"),
        (r#"{"a/sim": {}}"#, "it has a/sim"),
        (r#"{"sim": {"input_cost_per_token": 1e-6}}"#, "has no output_cost_per_token"),
        (r#"{"sim": {"input_cost_per_token": -1}}"#, "not a number of dollars"),
        ("[]", "one JSON object"),
    ] {
        assert_says(&from_file(json).unwrap_err(), expected);
    }
}

#[test]
fn bad_prices_are_refused() {
    for (lines, expected) in [
        ("price = { input = 1 }", "`output` is missing"),
        ("price = { input = 1.5e-7, output = 6e-7 }", "looks like a price per token"),
        ("price = { input = 1, per_hour = 1 }", "cannot go with `per_hour`"),
        ("price.file = 'data/prices.json'\n[request]\nmodel = 'other'", "has no \"other\""),
        ("region.eu.price.per_hour = 1\n[budget]\nmax_spend = 1", "is unknown"),
    ] {
        assert_says(&error(&with(lines), &[]), expected);
    }
}

#[test]
fn paid_endpoints_need_max_spend() {
    let needs_cap = |overrides: &[&str]| missing_cap(&plan(&with(""), overrides));
    let priced = "endpoint.price={input=1,output=1}";
    assert_says(&needs_cap(&[priced]).unwrap(), "max_spend = 5.00");
    for paid in [
        "request.price={input=1,output=1}",
        "endpoint.url=https://API.openai.com./v1",
        "endpoint.url=https://aiplatform.eu.rep.googleapis.com",
        "endpoint.url=https://aws-external-anthropic.us-east-1.api.aws",
        "endpoint.region.eu.url=https://europe-west4-aiplatform.googleapis.com",
    ] {
        assert!(needs_cap(&[paid]).is_some(), "{paid}");
    }
    for fine in [
        &[priced, "budget.max_spend=unlimited"][..],
        &[priced, "budget.max_spend=1"],
        &["endpoint.price.per_hour=2"],
        &["endpoint.url=https://api.openai.com.example"],
    ] {
        assert_eq!(needs_cap(fine), None);
    }
}

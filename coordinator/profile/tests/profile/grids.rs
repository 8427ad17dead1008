//! Every variant of a grid is held to the rules of a profile.

use common::plan::{Distribution, Plan};
use tokenstorm_profile::{Dimension, Quick, load_grid};

fn grid(overrides: &[&str], varied: &[&str]) -> Result<Plan, String> {
    let flags = Quick { url: Some("http://127.0.0.1:9/v1".into()), ..Quick::default() };
    let overrides =
        Vec::from_iter(["endpoint.model=m"].iter().chain(overrides).map(|it| it.to_string()));
    let dimensions = Vec::from_iter(varied.iter().map(|text| Dimension::parse(text).unwrap()));
    let loaded = load_grid(None, &flags, &overrides, &dimensions, 1);
    loaded.map(|loaded| loaded.plan).map_err(|error| error.to_string())
}

#[track_caller]
fn refuses(overrides: &[&str], varied: &[&str], words: &str) -> String {
    let error = grid(overrides, varied).map(|_| varied).unwrap_err();
    assert!(error.contains(words), "{error}");
    error
}

#[test]
fn the_last_dimension_changes_fastest() {
    let plan = grid(&[], &["request.body.effort=low,high", "request.output_tokens=8,16"]).unwrap();
    let third = plan.variants().nth(2).unwrap();
    assert_eq!(third.variant.to_string(), "effort=high, output_tokens=8");
    let request = &third.requests[0];
    assert_eq!(
        (&request.body["effort"], request.output_tokens),
        (&"high".into(), Distribution::Fixed(8))
    );
    assert!(plan.other_variants[0].variant.is_heavier_than(&plan.variant));
}

#[test]
fn whatever_can_change_between_steps_may_vary() {
    for varied in [
        "endpoint.model=a,b",
        "endpoint.headers.X-Priority=low,unset",
        "endpoint.api_key_env=FREE_KEY,PAID_KEY",
        "request.stream=true,false",
        "request.turns=1,{min=2,max=5}",
        "request.system='Be brief.','Think, then answer.'",
        "cache=cold,repeat",
        "load.think_time=0s,2s",
        "load.retries=0,2",
        "slo.ttft.p95=1s,2s",
        "seed=1,2",
    ] {
        let plan = grid(&[], &[varied]).unwrap_or_else(|error| panic!("{varied}: {error}"));
        assert_eq!(plan.variants().count(), 2);
    }
    assert!(grid(&["load.rate=5"], &["load.arrivals=poisson,constant"]).is_ok());
}

#[test]
fn what_cannot_change_is_refused_with_the_reason() {
    for (varied, reason) in [
        ("endpoint.url=http://127.0.0.1:9/v1,http://127.0.0.1:10/v1", "an [[endpoint]] for each"),
        ("endpoint.api=openai-chat,anthropic", "the same servers and connections"),
        ("endpoint.price={per_hour=1},{per_hour=2}", "paid for the whole run"),
        ("load.concurrency=1,2", "use --rates or --concurrencies"),
        ("load.connect_timeout=1s,2s", "set once"),
        ("request.name=a,b", "the same types of request"),
        ("cold_start=true,false", "a setting of the whole run"),
    ] {
        let key = varied.split('=').next().unwrap();
        let error = refuses(&[], &[varied], reason);
        assert!(error.starts_with(&format!("--vary {key} cannot change between steps")), "{error}");
    }
}

#[test]
fn a_mistake_names_its_flag() {
    refuses(&[], &["request.output_tokens=8,many"], "--vary request.output_tokens=many");
    refuses(&[], &["request.output_token=8,9"], "output_tokens");
    refuses(&[], &["request.stream=true,unset"], "two of its values give the same requests");
    refuses(&[], &["request.turns=1,2", "request.*.turns=3,4"], "set the same key");
    refuses(&["request.prompt=Hi"], &["request.input_tokens=8,9"], "with input_tokens=8");
    let many = |key: &str| format!("request.body.{key}=1,2,3,4,5,6,7");
    refuses(&[], &[&many("a"), &many("b"), &many("c")], "343 variants");
    let error = refuses(&[], &["request.body.api_key=zq7one,zq7two"], "--vary");
    assert!(!error.contains("zq7"), "{error}");
}

#[test]
fn no_model_or_tier_takes_a_price_that_was_stated_for_another() {
    let price = "endpoint.price={input=1,output=4}";
    refuses(&[price], &["endpoint.model=m,other"], "price is for");
    refuses(&[price, "endpoint.model=unset"], &["endpoint.model=a,b"], "price is for");
    refuses(&[price], &["request.model=m,other"], "price");
    let tiers = ["endpoint.body.service_tier=default,priority"];
    refuses(&[price], &tiers, "\"priority\" service");
    refuses(&[price, "endpoint.body.service_tier=flex"], &tiers, "service");
    assert!(grid(&[price, "endpoint.price.multipliers.priority=2"], &tiers).is_ok());
    assert!(grid(&["endpoint.price={per_hour=3}"], &["endpoint.model=a,b"]).is_ok());
}

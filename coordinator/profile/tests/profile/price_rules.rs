//! Whatever changes the price is priced or refused, wherever it is written.

use common::{EndpointId, Micros, Money, RequestTypeId, Service, TokenBound, TokenPrice, Usage};
use serde_json::{Value, json};

use crate::*;

const STATED: &str = "price = { input = 1, output = 4 }";
const MILLION: u64 = 1_000_000;

fn price_in(plan: &Plan, region: &str) -> TokenPrice {
    plan.price(EndpointId(0), region, RequestTypeId(0)).unwrap().of_tokens().unwrap().clone()
}

/// The expected cost and the worst case of a million tokens each way.
fn dollars(price: &TokenPrice) -> [f64; 2] {
    let cost = price.cost(&Usage { input: MILLION, output: MILLION, ..Usage::default() });
    [cost, price.worst_case(TokenBound { input: MILLION, output: MILLION })].map(Money::as_usd)
}

/// The endpoint's price from a file whose entry is $1 in and $4 out, with these other fields.
fn from_file(fields: Value, lines: &str, overrides: &[&str]) -> Result<TokenPrice, Error> {
    let mut entry = json!({"input_cost_per_token": 1e-6, "output_cost_per_token": 4e-6});
    entry.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let models = json!({"sim": entry, "sonar": entry, "latest": {"alias_of": "sim"}, "loop": {"alias_of": "loop"}});
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, models.to_string()).unwrap();
    let profile = with(&format!("price.file = '{}'\n{lines}", file.path().display()));
    try_load(&profile, overrides).map(|loaded| price_in(&loaded.plan, ""))
}

fn dearer_rates() -> Value {
    json!({
        "input_cost_per_token_priority": 2e-6,
        "output_cost_per_token_priority": 8e-6,
        "input_cost_per_token_flex": 5e-7,
        "output_cost_per_token_flex": 2e-6,
        "input_cost_per_token_batches": 5e-7,
        "cache_creation_input_token_cost_above_12hr": 3e-6,
        "provider_specific_entry": {"us": 1.1, "fast": 2},
        "regional_processing_uplift_multiplier_eu": 1.2,
    })
}

#[test]
fn a_file_s_dearer_rates_count_where_they_are_asked_for() {
    for (lines, expected) in [
        ("", [5.0, 5.0]),
        ("body.service_tier = 'priority'", [10.0, 10.0]),
        ("[request]\nbody.service_tier = 'flex'", [2.5, 5.0]),
        ("headers.X-Vertex-AI-LLM-Shared-Request-Type = 'priority'", [10.0, 10.0]),
        ("body.service_tier = 'priority'\n[request]\nbody.service_tier = 'default'", [5.0, 5.0]),
        ("body.inference_geo = 'us'\n[request]\nbody.speed = 'fast'", [11.0, 11.0]),
        ("body.prompt_cache_options.ttl = '12h'", [5.0, 7.0]),
        ("price.allow = ['priority', 'cache_write_12h']", [5.0, 14.0]),
        ("price.multipliers.priority = 3\nbody.service_tier = 'priority'", [15.0, 15.0]),
        ("price.per_request = 0.5\nbody.web_search_options = {}", [5.5, 5.5]),
    ] {
        assert_eq!(dollars(&from_file(dearer_rates(), lines, &[]).unwrap()), expected, "{lines}");
    }
    let in_europe = from_file(dearer_rates(), "", &["endpoint.url=https://eu.api.openai.com"]);
    assert_eq!(dollars(&in_europe.unwrap()), [6.0, 6.0]);
}

#[test]
fn long_prompts_raise_a_service_tier_s_rates_too() {
    let mut fields = dearer_rates();
    fields["input_cost_per_token_above_200k_tokens"] = 2e-6.into();
    let price = from_file(fields, "", &[]).unwrap();
    for (tier, dollars) in [("priority", 12.0), ("flex", 6.0)] {
        let service = Service::named(Some(tier), None, None);
        let usage = Usage { input: MILLION, output: MILLION, service, ..Usage::default() };
        assert_eq!(price.cost(&usage).as_usd(), dollars);
    }
}

#[test]
fn what_is_asked_for_without_a_rate_is_refused_naming_the_rate() {
    for (lines, rate) in [
        ("[request]\nbody.service_tier = 'priority'", "price.multipliers.priority"),
        (
            "[request]\nheaders.X-Amzn-Bedrock-Service-Tier = 'priority'",
            "price.multipliers.priority",
        ),
        ("[request]\nbody.inference_geo = 'us'", "price.multipliers.us"),
        ("body.cache_control = { type = 'ephemeral', ttl = '1h' }", "price.cache_write_1h"),
        ("body.prompt_cache_options.ttl = '12h'", "price.cache_write_12h"),
        ("body.modalities = ['text', 'audio']", "price.audio_output"),
        ("body.tools = [{ type = 'web_search' }]", "price.per_request"),
    ] {
        assert_says(&error(&with(&format!("{STATED}\n{lines}")), &[]), rate);
        assert_says(&from_file(json!({}), lines, &[]).unwrap_err().to_string(), rate);
        for unaffected in ["", "price.per_hour = 1", "price = { input = 0, output = 0 }"] {
            plan(&with(&format!("{unaffected}\n{lines}")), &[]);
        }
    }
}

#[test]
fn stated_rates_are_for_the_service_that_is_asked_for_beside_them() {
    let ask = "body.service_tier = 'priority'";
    for lines in [
        format!("{STATED}\n{ask}"),
        format!("{ask}\nprice.file = 'data/prices.json'\n[request]\n{STATED}"),
        format!("{STATED}\n[request]\n{ask}\nprice = 'endpoint'"),
    ] {
        assert_eq!(dollars(&price_in(&plan(&with(&lines), &[]), "")), [5.0, 5.0], "{lines}");
    }
}

#[test]
fn another_model_or_regional_host_needs_a_price_or_the_endpoint_s() {
    for (lines, region) in [
        ("[request]\nmodel = 'big'", ""),
        ("[endpoint.region.eu]\nmodel = 'big'", "eu"),
        ("[endpoint.region.eu]\nurl = 'https://eu.api.openai.com'", "eu"),
    ] {
        let profile = |price: &str| with(&format!("{STATED}\n{lines}\n{price}"));
        assert_says(&error(&profile(""), &[]), "price = \"endpoint\"");
        let cost = |price| dollars(&price_in(&plan(&profile(price), &[]), region))[0];
        assert_eq!(cost("price = 'endpoint'"), 5.0);
        assert_eq!(cost("price = { input = 20, output = 80 }"), 100.0);
    }
    plan(&with(&format!("{STATED}\n[request]\nmodel = 'sim'")), &[]);
    let named_entry =
        "price = { file = 'data/prices.json', model = 'sim' }\nregion.eu.model = 'big'";
    assert_says(&error(&with(named_entry), &[]), "price = \"endpoint\"");
    assert_says(&error(&with("price = 'endpoint'"), &[]), "only in a region or a request");
}

#[test]
fn a_flag_that_changes_the_model_or_service_must_give_the_price_too() {
    let (profile, price) = (with(STATED), "endpoint.price={input=2,output=8}");
    for (change, advice) in [
        ("endpoint.model=big", "--set 'endpoint.price={input"),
        ("endpoint.body.service_tier=priority", "--set endpoint.price.multipliers.priority="),
    ] {
        assert_says(&error(&profile, &[change]), advice);
        assert_eq!(dollars(&price_in(&plan(&profile, &[change, price]), "")), [10.0, 10.0]);
    }
    plan(&profile, &["endpoint.model=sim", "endpoint.body.temperature=1"]);
    plan(&with("price.file = 'data/prices.json'"), &["endpoint.model=sim-large"]);
}

#[test]
fn a_scheduled_price_applies_once_it_is_due_and_the_next_one_is_noted() {
    let schedule = json!({"scheduled_pricing": [
        {"effective_at": "2201-01-01T00:00:00Z", "input_cost_per_token": 9e-6},
        {"effective_at": "2200-01-01", "source": "changes no rate"},
        {"effective_at": "2021-01-01T00:00:00+02:00", "input_cost_per_token": 3e-6},
        {"effective_at": "2020-01-01T00:00:00Z", "input_cost_per_token": 2e-6, "output_cost_per_token": 5e-6},
    ]});
    let price = from_file(schedule, "", &[]).unwrap();
    assert_eq!(dollars(&price), [8.0, 8.0]);
    assert_eq!(price.changes_at, Some(Micros::from_secs(7_289_654_400)));
}

#[test]
fn an_alias_has_the_price_of_its_model() {
    assert_eq!(dollars(&from_file(json!({}), "price.model = 'latest'", &[]).unwrap()), [5.0, 5.0]);
    let error = from_file(json!({}), "price.model = 'loop'", &[]).unwrap_err();
    assert_says(&error.to_string(), "alias_of that leads to no entry");
}

#[test]
fn a_cost_in_a_file_is_ignored_only_if_it_cannot_apply() {
    let search = json!({"search_context_cost_per_query": {"search_context_size_low": 0.01}});
    let images = "[request]\nimages = { width = 8, height = 8 }";
    for (fields, lines, refusal) in [
        (json!({"input_cost_per_token_peak": 2e-6}), "", Some("input_cost_per_token_peak")),
        (json!({"cache_creation_input_token_cost_above_24hr": 2e-6}), "", Some("24hr")),
        (json!({"weekend": {"output_cost_per_token": 9e-6}}), "", Some("weekend")),
        (json!({"off_peak_pricing": {"output_cost_per_token": 9e-6}}), "", Some("off_peak")),
        (json!({"off_peak_pricing": {"output_cost_per_token": 2e-6}}), "", None),
        (json!({"citation_cost_per_token": 0, "pricing_note": "see the site"}), "", None),
        (json!({"output_cost_per_image": 0.04}), "", Some("output_cost_per_image")),
        (json!({"output_cost_per_image": 0.04, "supported_output_modalities": ["text"]}), "", None),
        (
            json!({"output_cost_per_image": 0.04, "supported_output_modalities": ["audio"]}),
            "",
            Some("image"),
        ),
        (json!({"explicit_cache_read_input_token_cost": 2e-6}), "", Some("explicit_cache")),
        (json!({"input_cost_per_image": 0.01}), "", None),
        (json!({"input_cost_per_image": 0.01}), images, Some("image input")),
        (json!({"input_cost_per_image_token": 1e-6}), images, None),
        (search.clone(), "", None),
        (search, "price.model = 'sonar'", Some("price.per_request")),
        (json!({"scheduled_pricing": [{"effective_at": "soon"}]}), "", Some("effective_at")),
        (json!({}), "price.allow = 'priority'", Some("has no rate")),
    ] {
        match (from_file(fields.clone(), lines, &[]), refusal) {
            (Ok(price), None) => assert_eq!(dollars(&price), [5.0, 5.0]),
            (Err(error), Some(part)) => assert_says(&error.to_string(), part),
            (result, _) => panic!("{fields} with {lines:?} gave {result:?}"),
        }
    }
}

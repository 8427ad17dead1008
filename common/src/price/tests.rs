use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::*;

fn name(text: &str) -> RateName {
    RateName::new(text)
}

fn price() -> TokenPrice {
    let base = Rates {
        cached: Money(1),
        cache_write: Some(Money(12)),
        cache_write_1h: Some(Money(20)),
        cache_write_12h: Some(Money(25)),
        audio_input: Some(Money(40)),
        reasoning: Money(70),
        ..Rates::flat(Money(10), Money(50))
    };
    let long = Tier { above_input_tokens: 1000, rates: Rates::flat(Money(30), Money(60)) };
    let priority = RateCard { base: Rates::flat(Money(20), Money(100)), tiers: Vec::new() };
    let multipliers = [("us", 1.1), ("fast", 2.0), ("flex", 0.5)];
    TokenPrice {
        base,
        tiers: vec![long],
        service_tiers: [(name("priority"), priority)].into(),
        multipliers: multipliers.map(|(key, by)| (name(key), Multiplier::new(by))).into(),
        ..TokenPrice::default()
    }
}

fn served(tier: Option<&str>, speed: Option<&str>, geo: Option<&str>) -> Usage {
    Usage { input: 100, output: 10, service: Service::named(tier, speed, geo), ..Usage::default() }
}

#[test]
fn each_kind_of_token_has_its_rate() {
    let usage = Usage {
        input: 100,
        cached: 40,
        cache_write: 10,
        cache_write_1h: 4,
        cache_write_12h: 2,
        audio_input: 5,
        output: 20,
        reasoning: 5,
        ..Usage::default()
    };
    assert_eq!(price().cost(&usage), Money(450 + 40 + 48 + 80 + 50 + 200 + 750 + 350));
}

#[test]
fn a_tier_prices_the_whole_request() {
    let cost = |input| price().cost(&Usage { input, output: 10, ..Usage::default() });
    assert_eq!((cost(1000), cost(1001)), (Money(10_500), Money(30_630)));
}

#[test]
fn a_reply_is_billed_as_it_says_or_else_as_was_asked() {
    let price = TokenPrice { asked: Service::named(Some("priority"), None, None), ..price() };
    for (usage, cost) in [
        (served(None, None, None), 3000),
        (served(Some("default"), None, Some("global")), 1500),
        (served(Some("ON_DEMAND_FLEX"), None, None), 750),
        (served(Some("standard"), Some("fast"), Some("us")), 3300),
    ] {
        assert_eq!(price.cost(&usage), Money(cost), "{usage:?}");
    }
}

#[test]
fn no_reply_that_passes_the_check_costs_more_than_the_worst_case() {
    let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
    let mut passed = 0;
    for _ in 0..5000 {
        let names = ["priority", "us", "fast", "cache_write_1h", "cache_write_12h", "audio_input"];
        let unreserved = names.map(name).into_iter().filter(|_| rng.random_bool(0.3)).collect();
        let price = TokenPrice { unreserved, per_request: Some(Money(7)), ..price() };
        let bound =
            TokenBound { input: rng.random_range(0..2000), output: rng.random_range(0..2000) };
        let mut pick = |names: &[&'static str]| names.choose(&mut rng).copied();
        let (tier, speed) = (pick(&["", "priority", "flex", "scale"]), pick(&["", "fast"]));
        let mut usage = served(tier, speed, pick(&["", "us", "eu"]));
        let mut part = |all: u64| if rng.random_bool(0.3) { 0 } else { rng.random_range(0..=all) };
        (usage.input, usage.output) = (part(bound.input), part(bound.output));
        (usage.cached, usage.reasoning) = (part(usage.input), part(usage.output));
        usage.cache_write = part(usage.input - usage.cached);
        usage.cache_write_1h = part(usage.cache_write);
        usage.cache_write_12h = part(usage.cache_write - usage.cache_write_1h);
        usage.audio_input = part(usage.input - usage.cached - usage.cache_write);
        if price.check_reply(&usage, true).is_ok() {
            passed += 1;
            assert!(price.cost(&usage) <= price.worst_case(bound), "{usage:?} in {bound:?}");
        }
    }
    assert!(passed > 1000, "{passed}");
}

#[test]
fn a_reply_billed_without_a_rate_names_the_rate_to_add() {
    let plain = served(None, None, None);
    let price = TokenPrice { base: Rates::flat(Money(10), Money(50)), ..TokenPrice::default() };
    for (usage, rate) in [
        (served(Some("priority"), None, None), "price.multipliers.priority"),
        (served(None, None, Some("us")), "price.multipliers.us"),
        (served(Some("\x1b[2J"), None, None), "price.multipliers.unknown"),
        (Usage { cache_write: 1, ..plain }, "price.cache_write,"),
        (Usage { cache_write: 1, cache_write_12h: 1, ..plain }, "price.cache_write_12h"),
        (Usage { audio_output: 1, ..plain }, "price.audio_output"),
        (Usage { used_paid_tool: true, ..plain }, "price.per_request"),
    ] {
        let error = price.check_reply(&usage, false).unwrap_err().to_string();
        assert!(error.contains(rate), "{error}");
        assert_eq!(TokenPrice::default().check_reply(&usage, true), Ok(()), "free is free");
    }
    assert_eq!(price.check_reply(&served(Some("default"), None, Some("global")), true), Ok(()));
}

#[test]
fn a_known_cost_above_what_was_reserved_stops_only_a_capped_run() {
    let price = TokenPrice { unreserved: [name("priority")].into(), ..price() };
    let stated = Usage { stated_cost: Some(Money::from_usd(0.01)), ..served(None, None, None) };
    for (usage, cost) in
        [(served(Some("priority"), None, None), Money(3000)), (stated, Money::from_usd(0.01))]
    {
        assert_eq!((price.cost(&usage), price.check_reply(&usage, false)), (cost, Ok(())));
        assert!(price.check_reply(&usage, true).is_err());
    }
}

#[test]
fn a_price_stored_by_the_first_release_keeps_its_rates() {
    let base = json!({
        "input": 1, "cached": 1, "cache_write": 2, "long_cache_write": 3, "output": 4, "reasoning": 4
    });
    let price: TokenPrice = serde_json::from_value(json!({"base": base, "tiers": []})).unwrap();
    assert_eq!(price.worst_case(TokenBound { input: 10, output: 1 }), Money(34));
}

#[test]
fn what_a_body_asks_for_is_found_in_every_api_s_format() {
    let part = |part| json!({"messages": [{"role": "user", "content": [part]}]});
    let cache = |ttl| part(json!({"cache_control": {"type": "ephemeral", "ttl": ttl}}));
    let schema = json!({"properties": {"cache_control": {"type": "string"}, "speed": "fast"}});
    const TOOL: &str = "a paid tool of the server's";
    for (body, expected) in [
        (json!({"service_tier": "auto", "inference_geo": "global", "speed": 1.5}), ""),
        (json!({"tools": [{"type": "function", "function": {"parameters": schema}}]}), ""),
        (json!({"tools": [{"name": "f"}, {"function_declarations": []}], "plugins": []}), ""),
        (json!({"service_tier": "PRIORITY"}), "\"priority\" service"),
        (json!({"serviceTier": {"type": "reserved"}}), "\"reserved\" service"),
        (json!({"extra_body": {"service_tier": "fast"}}), "\"priority\" service"),
        (json!({"speed": "fast", "inference_geo": "us"}), "\"fast\" service, \"us\" service"),
        (json!({"models": ["large"]}), "\"fallback\" service"),
        (json!({"prompt_cache_options": {"ttl": "12h"}}), "cache_write_12h tokens"),
        (cache(json!(null)), "cache_write tokens"),
        (cache(json!("1h")), "cache_write_1h tokens"),
        (cache(json!("24h")), "\"cache_write_24h\" service"),
        (part(json!({"type": "input_audio"})), "audio_input tokens, audio input"),
        (part(json!({"inlineData": {"mimeType": "video/mp4"}})), "video input"),
        (part(json!({"type": "image_url"})), "image input"),
        (json!({"modalities": ["text", "audio"]}), "audio_output tokens"),
        (json!({"generationConfig": {"responseModalities": ["IMAGE"]}}), "image_output tokens"),
        (json!({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}), TOOL),
        (json!({"tools": [{"googleSearch": {}}]}), TOOL),
        (json!({"web_search_options": {}}), TOOL),
    ] {
        let asked = Asked::in_body(body.as_object().unwrap());
        let found: Vec<_> = asked.items().map(|item| item.to_string()).collect();
        assert_eq!(found.join(", "), expected, "{body}");
    }
}

//! What a reply says it was billed as.

use common::plan::{Dataset, Input};
use common::{Money, Multiplier, Price, RateName, Service, TokenPrice, Usage};
use serde_json::Value;

use crate::mock::{Mock, stream, whole};
use crate::*;

fn usage_in(api: Api, events: &[Value]) -> Usage {
    let events: String = events.iter().map(|event| format!("data: {event}\n\n")).collect();
    let mut usage = None;
    run(async {
        let server = Mock::start(move |_| stream(&events)).await;
        let reply = send(&client(plan(api, &server.url))).await;
        assert_eq!(reply.failure(), None);
        usage = reply.usage;
    });
    usage.expect("the events hold usage")
}

fn chat(mut usage: Value) -> Usage {
    (usage["prompt_tokens"], usage["completion_tokens"]) = (100.into(), 10.into());
    let text = json!({"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]});
    usage_in(Api::OpenaiChat, &[text, json!({"usage": usage})])
}

fn plain() -> Usage {
    Usage { input: 100, output: 10, ..Usage::default() }
}

fn tier(name: &str) -> Service {
    Service::named(Some(name), None, None)
}

#[test]
fn chat_usage_gives_cache_lifetimes_audio_tools_and_the_server_s_own_cost() {
    let input = |details| json!({"prompt_tokens_details": details});
    let other = Service { other: Some(RateName::new("cache_write_24h")), ..Service::default() };
    for (usage, expected) in [
        (
            input(
                json!({"cache_write_tokens": 50, "cache_write_tokens_details": {"ttl_30m_tokens": 10, "ttl_12h_tokens": 40}}),
            ),
            Usage { cache_write: 50, cache_write_12h: 40, ..plain() },
        ),
        (
            input(
                json!({"cache_creation_tokens": 50, "cache_creation_token_details": {"ephemeral_1h_input_tokens": 40}}),
            ),
            Usage { cache_write: 50, cache_write_1h: 40, ..plain() },
        ),
        (
            json!({"cache_creation": {"ephemeral_5m_input_tokens": 0, "ephemeral_24h_input_tokens": 7}}),
            Usage { cache_write: 7, service: other, ..plain() },
        ),
        (input(json!({"audio_tokens": 30})), Usage { audio_input: 30, ..plain() }),
        (
            json!({"inference_geo": "us", "speed": "fast"}),
            Usage { service: Service::named(None, Some("fast"), Some("us")), ..plain() },
        ),
        (
            json!({"server_tool_use": {"web_search_requests": 1}}),
            Usage { used_paid_tool: true, ..plain() },
        ),
        (json!({"server_tool_use": {"web_search_requests": 0, "web_fetch_requests": 2}}), plain()),
        (json!({"cost": 0.5}), Usage { stated_cost: Some(Money::from_usd(0.5)), ..plain() }),
        (json!({"total_tokens": 150}), Usage { output: 50, reasoning: 40, ..plain() }),
        (json!({"cost": "n/a", "speed": 41.5, "cache_creation": 3, "iterations": {}}), plain()),
    ] {
        assert_eq!(chat(usage.clone()), expected, "{usage}");
    }
}

#[test]
fn each_api_gives_its_service_tier() {
    let priority = Usage { service: tier("priority"), ..plain() };
    let text = json!({"service_tier": "priority", "choices": [{"delta": {"content": "Hi"}}]});
    let end = json!({
        "choices": [{"finish_reason": "stop"}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10},
    });
    assert_eq!(usage_in(Api::OpenaiChat, &[text.clone(), text, end]), priority);

    let response = json!({"type": "response.completed", "response": {
        "service_tier": "priority",
        "output": [{"type": "web_search_call"}],
        "usage": {"input_tokens": 100, "output_tokens": 10},
    }});
    let searched = Usage { used_paid_tool: true, ..priority };
    assert_eq!(usage_in(Api::OpenaiResponses, &[response]), searched);

    let gemini = json!({
        "candidates": [{"finishReason": "STOP", "groundingMetadata": {"webSearchQueries": ["q"]}}],
        "usageMetadata": {
            "promptTokenCount": 100,
            "candidatesTokenCount": 10,
            "trafficType": "ON_DEMAND_PRIORITY",
            "promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 60}],
        },
    });
    assert_eq!(usage_in(Api::Gemini, &[gemini]), Usage { audio_input: 60, ..searched });
}

#[test]
fn anthropic_s_iterations_add_up_and_its_geography_is_kept_from_the_start() {
    let with_iterations = |iterations: Value| {
        let opening = json!({"input_tokens": 100, "output_tokens": 1, "inference_geo": "us"});
        let closing = json!({"output_tokens": 10, "iterations": iterations});
        let events = [
            json!({"type": "message_start", "message": {"usage": opening}}),
            json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": closing}),
        ];
        usage_in(Api::Anthropic, &events)
    };
    let in_us = Usage { service: Service::named(None, None, Some("us")), ..plain() };
    let message = json!({"type": "message", "input_tokens": 100, "output_tokens": 10});
    let compaction = json!({
        "type": "compaction", "input_tokens": 9000, "output_tokens": 5,
        "cache_creation_input_tokens": 40, "cache_creation": {"ephemeral_1h_input_tokens": 40},
    });
    let advisor = json!({"type": "advisor_message", "input_tokens": 700, "output_tokens": 70});
    assert_eq!(with_iterations(Value::Null), in_us);
    assert_eq!(
        with_iterations(json!([compaction, message])),
        Usage { input: 9140, cache_write: 40, cache_write_1h: 40, output: 15, ..in_us }
    );
    assert_eq!(with_iterations(json!([advisor, message])), Usage { used_paid_tool: true, ..in_us });
}

#[test]
fn a_reply_that_names_no_tier_has_its_header_s_or_else_its_row_s() {
    const REPLY: &str =
        r#"{"choices":[{"text":"Hi"}],"usage":{"prompt_tokens":100,"completion_tokens":10}}"#;
    run(async {
        for (header, expected) in
            [("", "priority"), ("x-amzn-bedrock-service-tier: flex\r\n", "flex")]
        {
            let server = Mock::start(move |_| whole(200, header, REPLY)).await;
            let mut plan = plan(Api::OpenaiChat, &server.url);
            let multipliers = [(RateName::new("priority"), Multiplier::new(2.0))].into();
            plan.requests[0].price =
                Some(Price::Tokens(TokenPrice { multipliers, ..TokenPrice::default() }));
            plan.requests[0].input = Input::Dataset(Dataset::default());
            let client = client(plan);
            let row = json!({"messages": [], "service_tier": "priority"});
            let row = client.prepare(spec(&Prompt::Body(row.as_object().unwrap().clone())));
            let usage = client.send(&row, options()).await.usage;
            assert_eq!(usage, Some(Usage { service: tier(expected), ..plain() }));
        }
    });
}

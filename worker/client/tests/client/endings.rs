//! Which ends of a reply are proper ones, and what its errors mean.

use common::Ending;
use serde_json::Value;
use tokenstorm_client::decode::Expected;

use crate::decoding::*;
use crate::*;

/// One reply with text for each API that names a reason.
fn ended_by(reason: &str) -> [Reply; 4] {
    let anthropic = [
        json!({"type": "content_block_delta", "delta": {"text": "a"}}),
        json!({"type": "message_delta", "delta": {"stop_reason": reason}}),
        json!({"type": "message_stop"}),
    ];
    let candidate = json!({"content": {"parts": [{"text": "a"}]}, "finishReason": reason});
    let ollama = json!({"response": "a", "done": true, "done_reason": reason});
    [
        body(Api::OpenaiChat, &(text() + &finish(reason) + &usage(9, 1) + DONE)),
        body(Api::Anthropic, &anthropic.map(event).concat()),
        body(Api::Gemini, &event(json!({"candidates": [candidate]}))),
        body(Api::Ollama, &format!("{ollama}\n")),
    ]
}

#[test]
fn only_a_known_finish_reason_is_a_proper_end() {
    for (reasons, expected) in [
        ("stop STOP end_turn stop_sequence tool_calls tool_use eos eos_token", Ending::Stopped),
        ("length MAX_TOKENS model_length CONTINUATION repetition pause_turn", Ending::Truncated),
        ("content_filter refusal sensitive OTHER guardrail_intervened", Ending::Filtered),
        ("preempted unknown stopped", Ending::Unconfirmed),
    ] {
        for reason in reasons.split(' ') {
            for reply in ended_by(reason) {
                assert_eq!(
                    (&reply.ending, reply.finish_reason.as_deref()),
                    (&expected, Some(reason))
                );
            }
        }
    }
}

#[test]
fn a_reason_that_says_the_server_gave_up_is_a_failure() {
    let reasons = "abort error server_interrupted timeout network_error MALFORMED_RESPONSE \
        schema_enforcement_failed insufficient_system_resource malformed_tool_use";
    for reason in reasons.split(' ') {
        for reply in ended_by(reason) {
            assert_eq!(kind(&reply), Some(ErrorKind::ErrorInStream), "{reason}");
            assert!(message(&reply).contains(reason));
        }
    }
}

#[test]
fn a_placeholder_for_no_reason_ends_nothing() {
    for reason in ["", "null", "FINISH_REASON_UNSPECIFIED"] {
        let start = text() + &finish(reason) + &text();
        assert_eq!(kind(&chat(&[(1, start.clone())])), Some(ErrorKind::CutStream));
        assert_eq!(chat(&[(1, start + &finish("stop"))]).ending, Ending::Stopped);
    }
}

#[test]
fn the_gravest_reason_of_any_choice_or_event_counts() {
    let second = |reason| event(json!({"choices": [{"index": 1, "finish_reason": reason}]}));
    for ends in [second("odd") + &finish("length"), finish("odd") + &finish("stop")] {
        let reply = chat(&[(1, text() + &ends + DONE)]);
        assert_eq!((reply.ending, reply.finish_reason), (Ending::Unconfirmed, Some("odd".into())));
    }
    let refusal = delta(json!({"refusal": "No."}));
    assert_eq!(chat(&[(1, refusal + &finish("length"))]).ending, Ending::Filtered);
}

#[test]
fn a_response_that_is_incomplete_for_an_unknown_reason_names_it() {
    let end = json!({"type": "response.incomplete", "response": {"status": "incomplete",
        "incomplete_details": {"reason": "odd"}, "usage": {"output_tokens": 2}}});
    let reply = body(Api::OpenaiResponses, &event(end));
    assert_eq!((reply.ending, reply.finish_reason), (Ending::Unconfirmed, Some("odd".into())));
}

#[test]
fn a_gateways_stop_does_not_hide_the_providers_failure() {
    for (native, expected) in [("abort", Some(ErrorKind::ErrorInStream)), ("anything", None)] {
        let inner = json!({"native_finish_reason": native});
        for mut choice in [inner.clone(), json!({"provider_specific_fields": inner})] {
            choice["finish_reason"] = "stop".into();
            let reply = chat(&[(1, text() + &event(json!({"choices": [choice]})))]);
            assert_eq!(kind(&reply), expected);
            assert_eq!(reply.ending == Ending::Stopped, expected.is_none());
        }
    }
}

#[test]
fn an_end_marker_needs_a_finish_reason_or_usage_before_it() {
    for (before, expected) in [
        (text(), Ending::Unconfirmed),
        (usage(9, 0) + &text(), Ending::Unconfirmed),
        (text() + &usage(9, 1), Ending::Stopped),
        (text() + &finish("stop"), Ending::Stopped),
    ] {
        assert_eq!(chat(&[(1, before + DONE)]).ending, expected);
    }
    let aborted = [
        json!({"type": "content_block_delta", "delta": {"text": "a"}}),
        json!({"type": "message_delta", "delta": {}, "usage": {"output_tokens": 1}}),
        json!({"type": "message_stop"}),
    ];
    assert_eq!(body(Api::Anthropic, &aborted.map(event).concat()).ending, Ending::Unconfirmed);
}

#[test]
fn an_error_event_without_data_is_a_failure() {
    for error in ["event: error\n\n", "event:error\r\n\r\n", "event: error\ndata:\n\n"] {
        let reply = chat(&[(1, text() + error + DONE)]);
        assert_eq!(
            (kind(&reply), message(&reply)),
            (Some(ErrorKind::ErrorInStream), "the server sent an error with no message")
        );
    }
}

#[test]
fn an_error_inside_a_200_has_the_kind_of_its_code() {
    use ErrorKind::*;
    let held = json!({"limit_source": "openrouter_in_flight_budget"});
    for (error, expected) in [
        (json!({"code": 429}), RateLimited),
        (json!({"code": "429", "type": "None"}), RateLimited),
        (json!({"type": "rate_limit_error"}), RateLimited),
        (json!({"code": 402}), Quota),
        (json!({"code": 402, "metadata": held}), RateLimited),
        (json!({"code": "429", "type": "budget_exceeded"}), Quota),
        (json!({"code": 503}), ServerError),
        (json!({"type": "overloaded_error"}), ServerError),
        (json!({"code": 401}), Auth),
        (json!({"code": 400}), ErrorInStream),
        (json!({"code": 500, "message": "429"}), ErrorInStream),
    ] {
        let error = json!({"error": error});
        let named = format!("event: error\ndata: {error}\n\n");
        for reply in [text() + &event(error.clone()), named, error.to_string()] {
            assert_eq!(kind(&chat(&[(1, reply)])), Some(expected), "{error}");
        }
    }
}

#[test]
fn a_tools_name_is_the_first_output() {
    let call = |function: Value| delta(json!({"tool_calls": [{"index": 0, "function": function}]}));
    let typed = |kind: &str, field: &str, value: Value| event(json!({"type": kind, field: value}));
    let block = json!({"type": "tool_use", "name": "find", "input": {}});
    let item = json!({"type": "function_call", "name": "find", "arguments": ""});
    for (api, name, arguments, end) in [
        (
            Api::OpenaiChat,
            call(json!({"name": "find", "arguments": ""})),
            call(json!({"name": "find", "arguments": "{}"})),
            finish("tool_calls"),
        ),
        (
            Api::Anthropic,
            typed("content_block_start", "content_block", block),
            typed("content_block_delta", "delta", json!({"partial_json": "{}"})),
            typed("message_delta", "delta", json!({"stop_reason": "tool_use"})),
        ),
        (
            Api::OpenaiResponses,
            typed("response.output_item.added", "item", item),
            typed("response.function_call_arguments.delta", "delta", json!("{}")),
            typed("response.completed", "response", json!({})),
        ),
    ] {
        let one_token = Expected { max_text_events: 1, ..STREAM };
        let reply = decode_as(api, one_token, &[(100, name), (400, arguments), (410, end)]);
        assert_eq!((millis(&reply), reply.first_answer.unwrap().0), (vec![100, 400], 100_000));
        assert_eq!((reply.ending, reply.other_text.as_str()), (Ending::Stopped, "{}"));
    }
}

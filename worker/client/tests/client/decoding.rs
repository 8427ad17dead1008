//! Replies with known arrival times, and so known answers.

use common::{Ending, Micros, Usage};
use serde_json::Value;
use tokenstorm_client::decode::{Decoder, Expected, Stop};

use crate::*;

pub const DONE: &str = "data: [DONE]\n\n";
pub const STREAM: Expected = Expected {
    stream: true,
    keep_text: true,
    output_limit: 1000,
    max_text_events: 1000,
    cancel_after: None,
};

/// Chunks with their arrival in milliseconds. The body ends at 9 seconds.
pub fn decode_as(api: Api, expected: Expected, chunks: &[(u64, String)]) -> Reply {
    let plan = plan(api, "http://localhost");
    let mut decoder = Decoder::for_endpoint(&plan.endpoints[0], expected).unwrap();
    for (millis, chunk) in chunks {
        decoder.feed(chunk.as_bytes(), Micros::from_millis(*millis));
    }
    decoder.finish(Stop::BodyEnd, Micros::from_secs(9))
}

pub fn chat(chunks: &[(u64, String)]) -> Reply {
    decode_as(Api::OpenaiChat, STREAM, chunks)
}

pub fn body(api: Api, text: &str) -> Reply {
    decode_as(api, STREAM, &[(1, text.into())])
}

pub fn event(json: Value) -> String {
    format!("data: {json}\n\n")
}

pub fn delta(delta: Value) -> String {
    event(json!({"choices": [{"index": 0, "delta": delta}]}))
}

pub fn text() -> String {
    delta(json!({"content": "a"}))
}

pub fn finish(reason: &str) -> String {
    event(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}))
}

pub fn usage(input: u64, output: u64) -> String {
    event(json!({"choices": [], "usage": {"prompt_tokens": input, "completion_tokens": output}}))
}

pub fn millis(reply: &Reply) -> Vec<u64> {
    reply.text_times.iter().map(|time| time.0 / 1000).collect()
}

#[test]
fn a_role_only_chunk_and_keep_alives_are_not_text() {
    let role = "assistant";
    for opening in [
        json!({"role": role}),
        json!({"role": role, "content": null}),
        json!({"role": role, "content": ""}),
    ] {
        let reply = chat(&[
            (5, delta(opening)),
            (9, ": ping\n\n".into()),
            (200, text()),
            (210, finish("stop") + DONE),
        ]);
        assert_eq!(
            (millis(&reply), reply.end.0, reply.ending),
            (vec![200], 210_000, Ending::Stopped)
        );
    }
}

#[test]
fn each_text_event_has_the_time_of_its_last_byte() {
    let (first, rest) = (text()[..20].to_string(), text()[20..].to_string());
    let reply =
        chat(&[(800, first), (900, rest), (945, text()), (1000, text()), (1060, text() + DONE)]);
    assert_eq!((millis(&reply), reply.end.0), (vec![900, 945, 1000, 1060], 1_060_000));
}

#[test]
fn an_error_event_fails_the_reply_whatever_follows() {
    let error = event(json!({"error": {"message": "out of memory"}}));
    for error in [
        error.as_str(),
        "event: error\ndata: out of memory\n\n",
        "error: {\"message\":\"out of memory\"}\n\n",
        &event(json!({"object": "error", "message": "out of memory"})),
        &event(json!({"x_groq": {"error": "out of memory"}})),
        ":\n{\n  \"error\": {\n    \"message\": \"out of memory\"\n  }\n}\n",
    ] {
        for texts in [0, 2] {
            let reply =
                chat(&[(10, text().repeat(texts)), (100, error.into()), (100, DONE.into())]);
            assert_eq!(
                (kind(&reply), message(&reply)),
                (Some(ErrorKind::ErrorInStream), "out of memory"),
                "{error}"
            );
            assert_eq!((reply.text_times.len(), reply.usage), (texts, None));
        }
    }
    assert_eq!(
        kind(&chat(&[(1, text() + &finish("abort") + DONE)])),
        Some(ErrorKind::ErrorInStream)
    );
}

#[test]
fn the_first_of_three_equal_events_has_a_third_of_the_text() {
    let event = delta(json!({"content": "four"}));
    let reply = chat(&[(100, event.clone()), (110, event.clone()), (120, event + &finish("stop"))]);
    assert_eq!((reply.first_text_bytes, reply.text_bytes), (4, 12));
}

#[test]
fn reasoning_is_text_but_not_an_answer() {
    let thought = delta(json!({"reasoning_content": "hm", "reasoning": "hm"}));
    let mut chunks: Vec<_> = (0..20).map(|step| (100 + 10 * step, thought.clone())).collect();
    chunks.push((300, finish("length")));
    let reply = chat(&chunks);
    assert_eq!(millis(&reply), Vec::from_iter((100..300).step_by(10)));
    assert_eq!(
        (reply.first_answer, reply.other_text, reply.ending),
        (None, "hm".repeat(20), Ending::Truncated)
    );

    let reply = chat(&[(100, thought), (150, text() + DONE)]);
    assert_eq!((reply.first_answer, reply.answer.as_str()), (Some(Micros(150_000)), "a"));
}

#[test]
fn usage_after_the_finish_reason_counts_and_adds_no_text_event() {
    let reply =
        chat(&[(1, text()), (2, text()), (3, text()), (4, finish("stop")), (50, usage(12, 7))]);
    assert_eq!((millis(&reply), reply.end.0), (vec![1, 2, 3], 50_000));
    assert_eq!(reply.usage, Some(Usage { input: 12, output: 7, ..Usage::default() }));
}

#[test]
fn usage_from_part_way_is_not_passed_off_as_the_bill() {
    assert_eq!(chat(&[(1, text() + &usage(12, 1))]).usage, None);
    assert_eq!(chat(&[(1, text() + &usage(12, 1) + &text() + DONE)]).usage, None);
    let opening = event(
        json!({"type": "message_start", "message": {"usage": {"input_tokens": 9, "output_tokens": 1}}}),
    );
    let reply = body(
        Api::Anthropic,
        &(opening
            + &event(json!({"delta": {"text": "a"}}))
            + &event(json!({"type": "message_stop"}))),
    );
    assert_eq!((reply.ending, reply.usage), (Ending::Unconfirmed, None));
}

#[test]
fn only_the_first_choice_is_timed_and_the_last_ends_the_reply() {
    let second = |choice: Value| event(json!({"choices": [choice]}));
    let other_text = second(json!({"index": 1, "delta": {"content": "b"}}));
    let start = [(1, other_text.clone()), (2, text()), (3, finish("stop")), (4, other_text)];
    assert_eq!(kind(&chat(&start)), Some(ErrorKind::CutStream));
    let reply = chat(
        &[&start[..], &[(5, second(json!({"index": 1, "finish_reason": "length"})))]].concat(),
    );
    assert_eq!((millis(&reply), reply.end.0), (vec![2], 5000));
    assert_eq!((reply.answer.as_str(), reply.ending), ("a", Ending::Stopped));
}

#[test]
fn a_reply_is_decoded_by_what_it_is() {
    let whole = r#"{"choices":[{"message":{"content":"a"},"finish_reason":"stop"}]}"#;
    let reply = chat(&[(1, "\u{feff}".into()), (2, "\n\n".into()), (3, whole.into())]);
    assert_eq!(
        (reply.streamed, millis(&reply), reply.ending),
        (false, vec![9000], Ending::Stopped)
    );
    let reply = decode_as(
        Api::OpenaiChat,
        Expected { stream: false, ..STREAM },
        &[(1, text() + &finish("stop") + DONE)],
    );
    assert_eq!((reply.streamed, reply.ending), (false, Ending::Stopped));
    for whole in ["{\"response\":\"a\",\"done\":true}\n", "{\n\"response\":\"a\",\n\"done\":true}"]
    {
        let reply = body(Api::Ollama, whole);
        assert_eq!(
            (reply.streamed, reply.answer.as_str(), reply.ending),
            (false, "a", Ending::Stopped)
        );
    }
}

#[test]
fn a_reply_without_a_proper_end_or_output_fails_by_its_kind() {
    use ErrorKind::*;
    let given_up = r#"{"choices":[{"message":{"content":"aaa"}}],"usage":{"prompt_tokens":0}}"#;
    for (text, expected) in [
        (text(), Some(CutStream)),
        (text() + "data: {\"choi", Some(CutStream)),
        (text() + "data: [DONE]", None),
        (usage(5, 3) + DONE, None),
        (finish("stop") + &usage(5, 0) + DONE, Some(EmptyReply)),
        (text() + "data: {oops}\n\n" + DONE, Some(Malformed)),
        (given_up.into(), Some(CutStream)),
        (given_up[..20].into(), Some(CutStream)),
        (r#"{"status":"ok"}"#.into(), Some(Malformed)),
        ("<html><title>Sign in</title></html>".into(), Some(Malformed)),
        ("Ollama is running".into(), Some(Malformed)),
    ] {
        assert_eq!(kind(&body(Api::OpenaiChat, &text)), expected, "{text}");
    }
}

#[test]
fn a_stream_past_its_limit_is_cut_but_one_at_it_is_not() {
    let limited = |text: String| {
        decode_as(Api::OpenaiChat, Expected { max_text_events: 3, ..STREAM }, &[(1, text + DONE)])
    };
    assert_eq!(kind(&limited(text().repeat(3) + &usage(1, 3))), None);
    let flood = delta(json!({"content": "a".repeat(100_000)}));
    for text in [text().repeat(4), text() + &usage(1, 4) + &text(), flood] {
        assert_eq!(kind(&limited(text)), Some(ErrorKind::Overrun));
    }
    // The probe needs the figure of a reply that is already over.
    assert_eq!(limited(text() + &finish("stop") + &usage(1, 9)).usage.unwrap().output, 9);
}

#[test]
fn each_api_s_cache_and_reasoning_counts_follow_its_rules() {
    let openai = |usage: Value| json!({"choices": [{"finish_reason": "stop"}], "usage": usage});
    let billed = Usage { input: 100, cached: 60, output: 30, reasoning: 20, ..Usage::default() };
    let with_write = Usage { cache_write: 10, ..billed };
    let reasoning = json!({"reasoning_tokens": 20});
    let cache = json!({"cached_tokens": 60, "cache_write_tokens": 10});
    for (api, reply, expected) in [
        (
            Api::OpenaiChat,
            openai(json!({"prompt_tokens": 100, "completion_tokens": 30, "total_tokens": 130,
            "prompt_tokens_details": cache, "completion_tokens_details": reasoning})),
            with_write,
        ),
        // Reasoning is outside the completion count, as at xAI.
        (
            Api::OpenaiChat,
            openai(json!({"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 130,
            "prompt_cache_hit_tokens": 60, "completion_tokens_details": reasoning})),
            billed,
        ),
        (
            Api::OpenaiResponses,
            json!({"status": "completed", "usage": {"input_tokens": 100, "output_tokens": 30,
            "input_tokens_details": cache, "output_tokens_details": reasoning}}),
            with_write,
        ),
        (
            Api::Anthropic,
            json!({"stop_reason": "end_turn", "usage": {"input_tokens": 30, "output_tokens": 30,
            "cache_read_input_tokens": 60, "cache_creation_input_tokens": 10,
            "cache_creation": {"ephemeral_1h_input_tokens": 4}, "output_tokens_details": {"thinking_tokens": 20}}}),
            Usage { cache_write_1h: 4, ..with_write },
        ),
        (
            Api::Gemini,
            json!({"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"promptTokenCount": 90,
            "toolUsePromptTokenCount": 10, "cachedContentTokenCount": 60, "candidatesTokenCount": 10,
            "thoughtsTokenCount": 20}}),
            billed,
        ),
    ] {
        assert_eq!(body(api, &reply.to_string()).usage, Some(expected), "{reply}");
    }
}

#[test]
fn refusals_are_filtered_output() {
    let incomplete = json!({"type": "response.incomplete", "response": {"status": "incomplete",
        "incomplete_details": {"reason": "content_filter"}, "usage": {"output_tokens": 2}}});
    assert_eq!(body(Api::OpenaiResponses, &event(incomplete)).ending, Ending::Filtered);
    assert_eq!(
        chat(&[(1, delta(json!({"refusal": "No."})) + &finish("stop"))]).ending,
        Ending::Filtered
    );
    let blocked = body(Api::Gemini, r#"[{"promptFeedback":{"blockReason":"SAFETY"}}]"#);
    assert_eq!(
        (kind(&blocked), blocked.finish_reason.as_deref()),
        (Some(ErrorKind::EmptyReply), Some("SAFETY"))
    );
}

#[test]
fn a_buffered_overrun_is_read_to_its_usage_and_a_live_one_is_cut() {
    let expected = Expected { output_limit: 10, max_text_events: 10, ..STREAM };
    let usage = json!({"prompt_tokens": 7, "completion_tokens": 500});
    let end = event(json!({"choices": [{"finish_reason": "stop"}], "usage": usage})) + DONE;
    for (events_each_ms, billed) in [(100, Some(500)), (1, None)] {
        let texts = vec![text().repeat(events_each_ms); 500 / events_each_ms];
        let chunks: Vec<_> = (0..).zip(texts.into_iter().chain([end.clone()])).collect();
        let reply = decode_as(Api::OpenaiChat, expected, &chunks);
        assert_eq!((kind(&reply), reply.text_times.len()), (Some(ErrorKind::Overrun), 11));
        assert_eq!(reply.usage.map(|usage| usage.output), billed);
    }
}

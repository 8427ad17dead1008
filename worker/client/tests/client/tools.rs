//! Tool calls: read from each API's replies, and sent back in its own form.

use common::{Extras, ToolCall};
use serde_json::Value;
use sim::Settings;

use crate::decoding::{STREAM, decode_as};
use crate::*;

const WITH_TOOLS: [Api; 5] =
    [Api::OpenaiChat, Api::OpenaiResponses, Api::Anthropic, Api::Gemini, Api::Ollama];

fn with_tools(messages: Vec<Message>) -> Prompt {
    let function = json!({"name": "read", "parameters": {"type": "object"}});
    let tools = vec![json!({"type": "function", "function": function})];
    let extras = Some(Arc::new(Extras { tools, ..Extras::default() }));
    Prompt::Messages { messages: messages.into_iter().map(Arc::new).collect(), extras }
}

fn result_of(call: &ToolCall) -> Message {
    Message {
        tool_calls: vec![call.clone()],
        ..Message::new(Role::Tool, "three words here".into())
    }
}

#[test]
fn a_strict_server_takes_its_call_back_only_whole_and_with_a_result() {
    run(async {
        let settings = Settings { strict: true, reasoning_tokens: 5, ..Settings::instant() };
        let server = sim::start(settings).await.unwrap();
        for (api, stream) in WITH_TOOLS.into_iter().flat_map(|api| [(api, true), (api, false)]) {
            let mut plan = plan(api, &server.origin());
            plan.requests[0].stream = stream;
            let (client, question) = (client(plan), Message::new(Role::User, "Go".into()));
            let ask = async |later: &[&Message]| {
                let messages = [&question].into_iter().chain(later.iter().copied());
                let prompt = with_tools(messages.cloned().collect());
                client.send(&client.prepare(spec(&prompt)), options()).await
            };
            let first = ask(&[]).await;
            let [call] = &first.tool_calls[..] else { panic!("{api}: {first:?}") };
            assert_eq!(call.name.to_str(), "read");
            let mut called = Message::new(Role::Assistant, String::new());
            (called.tool_calls, called.reasoning) =
                (first.tool_calls.clone(), first.reasoning.clone());

            let second = ask(&[&called, &result_of(call)]).await;
            assert_eq!(second.failure(), None, "{api} {stream}");
            let added = second.usage.unwrap().input - first.usage.unwrap().input;
            assert!((18..=30).contains(&added), "{api} {stream}: {added} tokens more");
            assert!(message(&ask(&[&called]).await).contains("followed by its result"), "{api}");
            (called.reasoning, called.tool_calls[0].signature) = (Vec::new(), "forged".into());
            let without = ask(&[&called, &result_of(call)]).await;
            assert!(message(&without).contains("with its reasoning"), "{api} {stream}");
        }
    });
}

#[test]
fn parallel_calls_are_told_apart_however_a_server_numbers_them() {
    let calls_of = |pieces: &[Value]| {
        let event = |piece| {
            format!("data: {}\n\n", json!({"choices": [{"delta": {"tool_calls": [piece]}}]}))
        };
        let end = "data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"tool_calls\"}]}\n\n";
        let stream = pieces.iter().map(event).collect::<String>() + end;
        let reply = decode_as(Api::OpenaiChat, STREAM, &[(1, stream)]);
        let show = |call: &ToolCall| {
            [&call.id, &call.name, &call.arguments].map(|it| it.to_str()).join(" ")
        };
        (reply.tool_calls.iter().map(show).collect::<Vec<_>>().join(", "), reply.cut_arguments)
    };
    let open = |index, id, arguments| json!({"index": index, "id": id, "function": {"name": "f", "arguments": arguments}});
    let more = |index, arguments| json!({"index": index, "function": {"arguments": arguments}});
    let both = (r#"a f {"x":1}, b f {"y":2}"#.to_owned(), String::new());

    let alternating = [
        open(0, "a", ""),
        open(1, "b", ""),
        more(0, "{\"x\""),
        more(0, ":1"),
        more(1, "{\"y\":2}"),
        more(0, "}"),
    ];
    assert_eq!(calls_of(&alternating), both);
    assert_eq!(calls_of(&[open(0, "a", "{\"x\":1}"), open(0, "b", "{\"y\":2}")]), both);
    let repeating = [open(0, "a", "{\"x\""), open(0, "a", ":1}"), open(1, "b", "{\"y\":2}")];
    assert_eq!(calls_of(&repeating), both);
    assert_eq!(calls_of(&[open(0, "a", "{\"x\": \"cu")]), ("a f {}".into(), "{\"x\": \"cu".into()));
}

#[test]
fn the_results_of_parallel_calls_share_a_message_where_the_api_demands_it() {
    let calls = ["a", "b"].map(|id| ToolCall::new(id, "read", "{}".into()).0);
    let called =
        Message { tool_calls: calls.to_vec(), ..Message::new(Role::Assistant, String::new()) };
    let prompt = with_tools([called].into_iter().chain(calls.iter().map(result_of)).collect());
    run(async {
        let server = mock::Mock::streaming().await;
        for (api, pointer, expected) in [
            (Api::Anthropic, "/messages/1/content/1/tool_use_id", "b"),
            (Api::Gemini, "/contents/1/parts/1/functionResponse/name", "read"),
            (Api::OpenaiChat, "/messages/2/tool_call_id", "b"),
            (Api::OpenaiResponses, "/input/3/call_id", "b"),
            (Api::Ollama, "/messages/2/tool_name", "read"),
        ] {
            let client = client(plan(api, &server.url));
            client.send(&client.prepare(spec(&prompt)), options()).await;
            let body: Value = serde_json::from_str(&server.last().body).unwrap();
            assert_eq!(body.pointer(pointer), Some(&json!(expected)), "{body}");
        }
    });
}

use serde_json::{Value, json};
use tokenstorm_sim::{Server, Settings, start};

use crate::{chat, client_builder, events, number_at, post, text_at};

const SIXTEEN_WORDS: &str =
    "The river runs past the old mill and under a stone bridge, where small boats wait";

/// Path, key header, and where the text and the output count are: streamed, then not.
const APIS: [(&str, &str, [&str; 4]); 8] = [
    ("/v1/chat/completions", "authorization", CHAT),
    ("/openai/deployments/m/chat/completions?api-version=1", "api-key", CHAT),
    ("/v1/completions", "authorization", ["/choices/0/text", USAGE, "/choices/0/text", USAGE]),
    (
        "/v1/responses",
        "authorization",
        ["/delta", "/response/usage/output_tokens", "/output/0/content/0/text", OUTPUT],
    ),
    ("/v1/messages", "x-api-key", ["/delta/text", OUTPUT, "/content/0/text", OUTPUT]),
    ("/v1beta/models/m:generateContent", "x-goog-api-key", [PART, COUNT, PART, COUNT]),
    ("/api/chat", "authorization", ["/message/content", EVAL, "/message/content", EVAL]),
    ("/api/generate", "authorization", ["/response", EVAL, "/response", EVAL]),
];
const CHAT: [&str; 4] = ["/choices/0/delta/content", USAGE, "/choices/0/message/content", USAGE];
const USAGE: &str = "/usage/completion_tokens";
const OUTPUT: &str = "/usage/output_tokens";
const PART: &str = "/candidates/0/content/parts/0/text";
const COUNT: &str = "/usageMetadata/candidatesTokenCount";
const EVAL: &str = "/eval_count";

/// One body that every API reads as three words in and 16 tokens out.
fn body(streamed: bool) -> Value {
    let words = "one two three";
    json!({
        "model": "m", "stream": streamed, "stream_options": {"include_usage": true},
        "messages": [{"role": "user", "content": [{"type": "text", "text": words}]}],
        "prompt": words, "input": words, "question": words, "contents": [{"parts": [{"text": words}]}],
        "max_tokens": 16, "max_output_tokens": 16, "limit": 16,
        "generationConfig": {"maxOutputTokens": 16}, "options": {"num_predict": 16},
    })
}

fn request(server: &Server, path: &str, body: &Value) -> reqwest::RequestBuilder {
    let streaming = path.replace(":generateContent", ":streamGenerateContent?alt=sse");
    let path = if body["stream"] == true { &streaming } else { path };
    post(server, path, body).header("anthropic-version", "2023-06-01")
}

#[tokio::test]
async fn each_api_checks_its_key_and_gives_the_same_reply() {
    let server = start(Settings { api_keys: vec!["a".into(), "b".into()], ..Settings::instant() });
    let server = server.await.unwrap();
    for (path, key_header, pointers) in APIS {
        for (streamed, pointers) in [true, false].into_iter().zip(pointers.chunks(2)) {
            let request = || request(&server, path, &body(streamed));
            assert_eq!(request().send().await.unwrap().status(), 401, "{path}");
            let key = if key_header == "authorization" { "Bearer b" } else { "b" };
            let events = events(request().header(key_header, key).send().await.unwrap()).await;
            assert_eq!(text_at(&events, pointers[0]), SIXTEEN_WORDS, "{path} {streamed}");
            assert_eq!(number_at(&events, pointers[1]), Some(16.0), "{path} {streamed}");
        }
    }
    let truth = server.truth();
    assert_eq!((truth.started, truth.completed, truth.failed), (32, 16, 16));
    assert_eq!((truth.prompt_tokens, truth.completion_tokens), (16 * 3, 16 * 16));
    assert_eq!((truth.by_key, truth.by_model["m"], truth.duplicate_prompts), (vec![0, 16], 16, 15));
}

#[tokio::test]
async fn the_application_answers_in_each_framing() {
    let server = start(Settings::instant()).await.unwrap();
    for path in ["/app/sse", "/app/ndjson", "/app/json"] {
        let events = events(post(&server, path, &body(true)).send().await.unwrap()).await;
        assert_eq!(text_at(&events, "/answer"), SIXTEEN_WORDS, "{path}");
        assert_eq!(number_at(&events, "/usage/output"), Some(16.0), "{path}");
    }
}

#[tokio::test]
async fn embeddings_count_each_input() {
    let server = start(Settings::instant()).await.unwrap();
    let body = json!({"model": "m", "input": ["one two", "three"]});
    let reply = events(post(&server, "/v1/embeddings", &body).send().await.unwrap()).await;
    assert_eq!(reply[0]["usage"], json!({"prompt_tokens": 3, "total_tokens": 3}));
    assert_eq!(reply[0]["data"][1]["index"], 1);
}

#[tokio::test]
async fn reasoning_comes_before_a_tool_call_whose_fragments_add_up() {
    let server = start(Settings { reasoning_tokens: 14, ..Settings::instant() }).await.unwrap();
    let mut body = body(true);
    body["tools"] =
        json!([{"name": "f", "function": {"name": "f"}, "functionDeclarations": [{"name": "f"}]}]);
    let (whole, inner) = (r#"{"text":"The river"}"#, "The river");
    for (path, pointer, arguments) in [
        (APIS[0].0, "/choices/0/delta/tool_calls/0/function/arguments", whole),
        (APIS[3].0, "/response/output/1/arguments", whole),
        (APIS[4].0, "/delta/partial_json", whole),
        (APIS[5].0, "/candidates/0/content/parts/0/functionCall/args/text", inner),
        (APIS[6].0, "/message/tool_calls/0/function/arguments/text", inner),
    ] {
        let events = events(request(&server, path, &body).send().await.unwrap()).await;
        assert_eq!(text_at(&events, pointer), arguments, "{path}");
        assert!(json!(events).to_string().contains(" bridge,"), "{path} shows no reasoning");
    }
}

#[tokio::test]
async fn tls_offers_http2_under_its_own_authority() {
    let server = start(Settings { tls: true, ..Settings::instant() }).await.unwrap();
    let authority = reqwest::Certificate::from_pem(server.ca_pem().unwrap().as_bytes()).unwrap();
    let client = client_builder().tls_certs_only([authority]).build().unwrap();
    let response = client.execute(chat(&server, json!({})).build().unwrap()).await.unwrap();
    assert_eq!(response.version(), reqwest::Version::HTTP_2);
    assert_eq!(number_at(&events(response).await, USAGE), Some(8.0));
}

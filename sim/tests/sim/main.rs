mod apis;
mod engine;
mod faults;

use reqwest::{Client, ClientBuilder, RequestBuilder, Response};
use serde_json::{Value, json};
use tokenstorm_sim::Server;

fn client_builder() -> ClientBuilder {
    // Fails only when another test has installed it.
    #[expect(deprecated, reason = "a test needs no post-quantum key exchange")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none())
}

fn post(server: &Server, path: &str, body: &Value) -> RequestBuilder {
    client_builder().build().unwrap().post(server.origin() + path).body(body.to_string())
}

/// A streamed chat request of three words for eight tokens, with `fields` added or replaced.
fn chat(server: &Server, fields: Value) -> RequestBuilder {
    let mut body = json!({
        "model": "m", "messages": [{"role": "user", "content": "one two three"}],
        "max_tokens": 8, "stream": true, "stream_options": {"include_usage": true},
    });
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    post(server, "/v1/chat/completions", &body)
}

/// The JSON values in an SSE, NDJSON or JSON body.
async fn events(response: Response) -> Vec<Value> {
    let text = response.text().await.unwrap();
    let lines = text.lines().map(|line| line.strip_prefix("data: ").unwrap_or(line));
    let json = lines.filter(|line| line.starts_with('{'));
    json.map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn text_at(events: &[Value], pointer: &str) -> String {
    events.iter().filter_map(|event| event.pointer(pointer)?.as_str()).collect()
}

fn number_at(events: &[Value], pointer: &str) -> Option<f64> {
    events.iter().rev().find_map(|event| event.pointer(pointer)?.as_f64())
}

async fn until(condition: impl Fn() -> bool) {
    let patience = std::time::Instant::now() + std::time::Duration::from_secs(60);
    while !condition() {
        assert!(std::time::Instant::now() < patience, "the condition never held");
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    }
}

//! Recorded exchanges with llama.cpp and Ollama, replayed over HTTP in chunks of several sizes.

use std::path::Path;

use common::plan::Api;

use crate::mock::{Mock, Step, chunk, write};
use crate::*;

fn api_at(path: &str) -> Api {
    match path {
        "/v1/chat/completions" => Api::OpenaiChat,
        "/v1/completions" => Api::OpenaiCompletions,
        "/v1/responses" => Api::OpenaiResponses,
        "/v1/embeddings" => Api::OpenaiEmbeddings,
        "/v1/messages" => Api::Anthropic,
        _ => Api::Ollama,
    }
}

fn in_chunks(response: &[u8], size: usize) -> Vec<Step> {
    let body_start = memchr::memmem::find(response, b"\r\n\r\n").unwrap() + 4;
    let (head, body) = response.split_at(body_start);
    let is_kept = |line: &&str| {
        let name = line.split(':').next().unwrap().to_ascii_lowercase();
        !matches!(name.as_str(), "" | "content-length" | "transfer-encoding")
    };
    let head: Vec<_> = str::from_utf8(head).unwrap().lines().filter(is_kept).collect();
    let head = write(&(head.join("\r\n") + "\r\ntransfer-encoding: chunked\r\n\r\n"));
    [head].into_iter().chain(body.chunks(size).map(chunk)).chain([chunk("")]).collect()
}

async fn replay(name: &str, path: &str, chunk_size: usize) -> Reply {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/captures").join(name);
    let response = std::fs::read(file.with_extension("response.http")).unwrap();
    let request = std::fs::read_to_string(file.with_extension("request.json")).unwrap();
    let request: serde_json::Value = serde_json::from_str(&request).unwrap_or_default();
    let server = Mock::start(move |_| in_chunks(&response, chunk_size)).await;
    let mut plan = plan(api_at(path), &format!("{}{path}", server.url));
    plan.requests[0].stream = request["stream"].as_bool().unwrap_or(path.starts_with("/api"));
    let client = client(plan);
    client.send(&prepared(&client), SendOptions { max_text_events: 1000, ..options() }).await
}

#[test]
fn every_capture_gives_the_answers_in_the_index() {
    run(async {
        let rows: Vec<_> = include_str!("../captures/INDEX.tsv").lines().skip(1).collect();
        assert_eq!(rows.len(), 44);
        for row in rows {
            let row: Vec<_> = row.split('\t').collect();
            let zero_if_absent = |cell| if cell == "-" { "0" } else { cell };
            let expected =
                [&row[3..8], &[zero_if_absent(row[8]), zero_if_absent(row[9]), row[10]]].concat();
            for chunk_size in [3, 61, 1000, usize::MAX] {
                let reply = replay(row[0], row[2], chunk_size).await;
                assert_ne!(reply.ending, common::Ending::Unconfirmed, "{}", row[0]);
                let usage = reply.usage.unwrap_or_default();
                let found = [
                    reply.status.unwrap().to_string(),
                    reply.streamed.to_string(),
                    if reply.failure().is_some() { "error" } else { "ok" }.into(),
                    reply.text_times.len().to_string(),
                    reply.usage.map_or("-".into(), |usage| usage.input.to_string()),
                    usage.output.to_string(),
                    usage.cached.to_string(),
                    reply.finish_reason.clone().unwrap_or("-".into()),
                ];
                assert_eq!(found[..], expected, "{} in chunks of {chunk_size}: {reply:?}", row[0]);
            }
        }
    });
}

#[test]
fn captured_failures_have_their_kind_and_the_server_s_words() {
    use ErrorKind::*;
    const CHAT: &str = "/v1/chat/completions";
    run(async {
        for (name, path, expected, words) in [
            ("llamacpp-chat-context-overflow", CHAT, BadRequest, "exceeds the available context"),
            ("llamacpp-chat-malformed", CHAT, ServerError, "parse error"),
            ("llamacpp-chat-stream-error-in-200", CHAT, ErrorInStream, "Context size"),
            ("llamacpp-chat-unauthorized", CHAT, Auth, "Invalid API Key"),
            ("ollama-chat-stream-repeat-cutoff", CHAT, CutStream, "no finish reason"),
            ("ollama-chat-stream-runner-killed", CHAT, CutStream, "no finish reason"),
            ("ollama-native-chat-stream-runner-killed", "/api/chat", ErrorInStream, "model"),
            ("ollama-native-chat-unknown-model", "/api/chat", NotFound, "not found"),
        ] {
            let reply = replay(name, path, 100).await;
            assert_eq!(kind(&reply), Some(expected), "{name}");
            assert!(message(&reply).contains(words), "{name}: {}", message(&reply));
        }
    });
}

#[test]
fn captured_text_and_timings_are_kept() {
    run(async {
        let reply = replay("llamacpp-chat-stream-multibyte", "/v1/chat/completions", 1).await;
        assert_eq!(reply.answer, "🦀🦀 日本語");
        let times =
            replay("llamacpp-chat-stream-usage", "/v1/chat/completions", 1).await.server_times;
        assert_eq!([times.prefill, times.decode].map(|time| time.unwrap().0), [264_033, 257_702]);
        let reply = replay("ollama-native-chat-stream", "/api/chat", 1).await;
        assert_eq!(reply.answer, "The capital of France is Paris. It");
        let times = reply.server_times;
        let micros =
            [times.queue, times.prefill, times.decode, times.total].map(|time| time.unwrap().0);
        assert_eq!(micros, [68_775, 70_991, 106_649, 246_415]);
    });
}

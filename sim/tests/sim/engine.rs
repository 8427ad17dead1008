use std::time::Duration;

use serde_json::json;
use tokenstorm_sim::{CacheMisses, LimitField, Routing, Settings, start};

use crate::{chat, client_builder, events, number_at, text_at, until};

#[tokio::test]
async fn a_full_batch_queues_and_a_full_queue_refuses() {
    let settings = Settings { batch: 2.try_into().unwrap(), queue: Some(1), ..Settings::instant() };
    let server = start(settings).await.unwrap();
    let stalled = || chat(&server, json!({})).header("x-sim-fault", "stall-after-text").send();
    let (first, _second) = (stalled().await.unwrap(), stalled().await.unwrap());
    let queued = chat(&server, json!({})).send().await.unwrap();
    assert_eq!(chat(&server, json!({})).send().await.unwrap().status(), 503);

    let metrics = client_builder().build().unwrap().get(server.origin() + "/metrics").send();
    let metrics = metrics.await.unwrap().text().await.unwrap();
    assert!(metrics.contains("vllm:num_requests_running{model_name=\"sim\"} 2\n"), "{metrics}");
    assert!(metrics.contains("vllm:num_requests_waiting{model_name=\"sim\"} 1\n"), "{metrics}");

    drop(first);
    assert!(number_at(&events(queued).await, "/metrics/queue_time_ms").unwrap() > 0.0);
    until(|| server.truth().aborted == 1).await;
    assert_eq!(server.truth().completion_tokens, 2 + 2 + 8);
}

#[tokio::test]
async fn reported_times_follow_the_settings_and_the_cache() {
    let ms = Duration::from_millis;
    let settings = Settings {
        ttft: ms(5),
        prefill: ms(1),
        itl: ms(2),
        network_delay: ms(20),
        tokens_per_word: 1.5,
        template_tokens: 4,
        ..Settings::on_free_port()
    };
    let server = start(settings).await.unwrap();
    for (cached, ttft_ms) in [(0.0, 69.0), (52.0, 17.0)] {
        let request = chat(&server, json!({"messages": [{"content": "word ".repeat(40)}]}));
        let events = events(request.send().await.unwrap()).await;
        let number = |pointer| number_at(&events, pointer).unwrap();
        assert_eq!(number("/usage/prompt_tokens"), 64.0);
        assert_eq!(number("/usage/prompt_tokens_details/cached_tokens"), cached);
        assert_eq!(number("/metrics/time_to_first_token_ms"), ttft_ms);
        assert_eq!(number("/metrics/generation_time_ms"), 14.0);
        assert_eq!(number("/metrics/queue_time_ms"), 0.0);
    }
}

#[tokio::test]
async fn replicas_name_themselves_and_each_has_its_own_cache() {
    for (routing, hide_cached_tokens, reported, cached, missed) in [
        (Routing::RoundRobin, false, [0.0, 0.0, 32.0], 32, 64),
        (Routing::Session, false, [0.0, 32.0, 64.0], 96, 0),
        (Routing::Prefix, true, [0.0; 3], 96, 0),
    ] {
        let settings =
            Settings { replicas: Some(2), routing, hide_cached_tokens, ..Settings::instant() };
        let server = start(settings).await.unwrap();
        let mut names = Vec::new();
        for (words, reported) in [32, 64, 96].into_iter().zip(reported) {
            let request = chat(&server, json!({"messages": [{"content": "word ".repeat(words)}]}));
            let response = request.header("X-Session-ID", "one").send().await.unwrap();
            names.push(response.headers()["x-backend"].to_str().unwrap().to_owned());
            let pointer = "/usage/prompt_tokens_details/cached_tokens";
            assert_eq!(number_at(&events(response).await, pointer), Some(reported), "{routing:?}");
        }
        match routing {
            Routing::RoundRobin => assert_eq!(names, ["replica-1", "replica-2", "replica-1"]),
            _ => assert!(names.iter().all(|name| *name == names[0]), "{names:?}"),
        }
        let truth = server.truth();
        let misses = CacheMisses { routing: missed, ..CacheMisses::default() };
        assert_eq!((truth.cached_tokens, truth.cache_misses), (cached, misses), "{routing:?}");
    }
}

#[tokio::test]
async fn each_limit_refuses_with_its_cause() {
    let base = Settings::instant;
    let newer_field = Settings {
        limit_field: LimitField::MaxCompletionTokens,
        reject_other_limit: true,
        ..base()
    };
    let hour = Settings { limit_window: Duration::from_secs(3600), ..base() };
    for (settings, served_first, status, cause) in [
        (Settings { request_limit: Some(2), ..hour.clone() }, 2, 429, "rate_limit_exceeded"),
        (Settings { token_limit: Some(21), ..hour }, 1, 429, "rate_limit_exceeded"),
        (Settings { quota: Some(22), ..base() }, 2, 429, "insufficient_quota"),
        (Settings { models: vec!["other".into()], ..base() }, 0, 404, "model_not_found"),
        (Settings { context: Some(2), ..base() }, 0, 400, "context_length_exceeded"),
        (Settings { strict: true, ..base() }, 0, 400, "supplied: ignore_eos"),
        (newer_field, 0, 400, "Use 'max_completion_tokens'"),
    ] {
        let server = start(settings).await.unwrap();
        let send = || chat(&server, json!({"ignore_eos": true})).send();
        for _ in 0..served_first {
            events(send().await.unwrap().error_for_status().unwrap()).await;
        }
        let refused = send().await.unwrap();
        assert_eq!(refused.status(), status, "{cause}");
        assert_eq!(refused.headers().contains_key("retry-after"), cause == "rate_limit_exceeded");
        assert!(refused.text().await.unwrap().contains(cause), "{cause}");
    }
}

#[tokio::test]
async fn a_reply_can_stop_early_in_events_of_several_tokens() {
    let tokens_per_event = 4.try_into().unwrap();
    let settings = Settings { stop_after: Some(7), tokens_per_event, ..Settings::instant() };
    let server = start(settings).await.unwrap();
    let events = events(chat(&server, json!({})).send().await.unwrap()).await;
    let texts = events.iter().filter_map(|event| event["choices"][0]["delta"]["content"].as_str());
    assert_eq!(texts.collect::<Vec<_>>(), ["", "The", " river runs past the", " old mill"]);
    assert_eq!(text_at(&events, "/choices/0/finish_reason"), "stop");
}

#[tokio::test]
async fn an_idle_connection_is_closed_after_its_reply() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let idle_timeout = Some(Duration::from_millis(500));
    let settings = Settings { idle_timeout, backends: vec!["a".into()], ..Settings::instant() };
    let server = start(settings).await.unwrap();
    let mut socket = tokio::net::TcpStream::connect(server.address()).await.unwrap();
    socket.write_all(b"GET /health HTTP/1.1\r\nhost: sim\r\n\r\n").await.unwrap();
    let mut reply = String::new();
    let closed = tokio::time::timeout(Duration::from_secs(60), socket.read_to_string(&mut reply));
    closed.await.unwrap().unwrap();
    assert!(reply.contains("x-backend: a\r\n") && reply.ends_with(r#"{"status":"ok"}"#), "{reply}");
}

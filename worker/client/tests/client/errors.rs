//! Failures, their words, and what headers report.

use crate::mock::{Mock, Step, stream, whole, write};
use crate::*;

const KEY: &str = "sk-made-up-0123456789";
const HI: &str = r#"{"choices":[{"message":{"content":"Hi"},"finish_reason":"stop"}]}"#;

async fn answered(script: impl Fn() -> Vec<Step> + 'static) -> Reply {
    let server = Mock::start(move |_| script()).await;
    let mut plan = plan(Api::OpenaiChat, &server.url);
    plan.endpoints[0].backend_header = Some("X-Backend".into());
    let reply = send(&client_with_secret(plan, SecretPlace::Query("key".into()), KEY)).await;
    assert_eq!(server.received().len(), 1);
    reply
}

#[test]
fn a_spent_quota_is_told_from_a_rate_limit() {
    use ErrorKind::*;
    let gemini = |id| json!([{"error": {"message": "You exceeded your current quota", "details": [{"violations": [{"quotaId": id}]}]}}]);
    run(async {
        for (status, body, expected) in [
            (429, json!({"error": {"code": "rate_limit_exceeded"}}), RateLimited),
            (429, json!({"error": {"type": "insufficient_quota"}}), Quota),
            (429, json!({"error": {"code": "project_spend_limit_exceeded"}}), Quota),
            (
                429,
                json!({"error": {"details": {"error_code": "enforced_spend_limit_reached"}}}),
                Quota,
            ),
            (
                400,
                json!({"error": {"message": "You have reached your specified API usage limits."}}),
                Quota,
            ),
            (402, json!({}), Quota),
            (400, json!({"error": {"type": "budget_exceeded", "code": "400"}}), Quota),
            (
                429,
                json!({"error": {"message": "No deployments available - crossed budget"}}),
                Quota,
            ),
            (403, json!({"error": {"metadata": {"flagged_input": "a"}}}), BadRequest),
            (429, gemini("GenerateRequestsPerMinutePerProjectPerModel"), RateLimited),
            (429, gemini("GenerateRequestsPerDayPerProjectPerModel"), Quota),
            (529, json!({"error": {"type": "overloaded_error"}}), ServerError),
        ] {
            let text = body.to_string();
            assert_eq!(
                kind(&answered(move || whole(status, "", &text)).await),
                Some(expected),
                "{body}"
            );
        }
    });
}

#[test]
fn the_server_s_own_words_are_shown() {
    run(async {
        for (status, body, expected) in [
            (422, r#"{"detail":[{"msg":"Field required"}]}"#, "HTTP 422: Field required"),
            (
                422,
                r#"{"detail":[{"loc":["body","messages",0],"msg":"Bad"},{"loc":["n"],"msg":"Too"}]}"#,
                "HTTP 422: body.messages.0: Bad; n: Too",
            ),
            (
                400,
                r#"{"error":{"message":"Provider returned error","metadata":{"provider_name":"P",
                    "raw":"{\"error\":{\"message\":\"too long\"}}"}}}"#,
                "HTTP 400: Provider returned error: too long (P)",
            ),
            (429, r#"{"error":{"message":"No","metadata":{"raw":"busy"}}}"#, "HTTP 429: No: busy"),
            (502, "<html>\n<title>Bad Gateway</title>", "HTTP 502: Bad Gateway"),
            (500, "one\r\n\x1b[2Jtwo", "HTTP 500: one [2Jtwo"),
            (503, "", "HTTP 503: Service Unavailable"),
        ] {
            assert_eq!(message(&answered(move || whole(status, "", body)).await), expected);
        }
        let reply = answered(|| whole(404, "", r#"{"error":"no such model"}"#)).await;
        assert!(message(&reply).ends_with("/v1/chat/completions: no such model"), "{reply:?}");
        let reply = answered(|| whole(500, "", &"long ".repeat(100_000))).await;
        assert_eq!(message(&reply).chars().count(), 300);
    });
}

#[test]
fn an_echoed_key_reaches_no_message_or_name() {
    run(async {
        let echo = format!(
            r#"data: {{"choices":[{{"delta":{{"content":"Hi"}},"finish_reason":"{KEY}"}}]}}"#
        );
        for reply in [
            answered(|| {
                whole(401, &format!("x-backend: {KEY}\r\n"), &format!("bad key {}…", &KEY[..15]))
            })
            .await,
            answered(|| whole(307, &format!("location: /{KEY}?token=t\r\n"), "")).await,
            answered(move || stream(&echo)).await,
            answered(|| whole(200, "", KEY)).await,
        ] {
            let all = format!("{reply:?}");
            assert!(
                all.contains("[redacted]") && !all.contains("made-up") && !all.contains('?'),
                "{all}"
            );
        }
    });
}

#[test]
fn an_answer_is_kept_as_it_came_until_it_is_redacted() {
    run(async {
        let server = Mock::start(|_| whole(200, "", &HI.replace("Hi", "A key is required."))).await;
        let plan = plan(Api::OpenaiChat, &server.url);
        let client = client_with_secret(plan, SecretPlace::ApiKey, "sk-no-key-required");
        let answer = send(&client).await.answer;
        assert_eq!(answer, "A key is required.");
        assert_eq!(client.redact(&answer), "A key is [redacted].");
    });
}

#[test]
fn retry_after_is_read_as_seconds_milliseconds_or_a_date() {
    const DATE: &str = "date: Wed, 21 Oct 2026 07:28:00 GMT\r\n";
    run(async {
        for (headers, millis) in [
            ("retry-after: 2\r\n", Some(2000)),
            ("retry-after: 0.5\r\n", Some(500)),
            ("retry-after: 2\r\nretry-after-ms: 1250\r\n", Some(1250)),
            ("retry-after: Wed, 21 Oct 2026 07:28:30 GMT\r\n", Some(30_000)),
            ("retry-after: Wed, 21 Oct 2026 07:27:00 GMT\r\n", Some(0)),
            ("retry-after: -1\r\n", None),
            ("retry-after: soon\r\n", None),
            ("", None),
        ] {
            let reply = answered(move || whole(429, &format!("{DATE}{headers}"), "")).await;
            assert_eq!(reply.retry_after, millis.map(common::Micros::from_millis), "{headers}");
        }
    });
}

#[test]
fn a_connection_that_fails_says_how() {
    run(async {
        let reply = answered(|| vec![Step::Close]).await;
        assert_eq!(
            (kind(&reply), reply.stale_connection, reply.is_free()),
            (Some(ErrorKind::Reset), false, false)
        );
        assert_eq!(
            kind(&answered(|| vec![write("SSH-2.0\r\n\r\n")]).await),
            Some(ErrorKind::Malformed)
        );
        let reply = answered(|| {
            stream("data: {\"choices\":[{\"text\":\"a\"}]}\n\n")
                .into_iter()
                .take(2)
                .chain([Step::Close])
                .collect()
        })
        .await;
        assert_eq!((kind(&reply), reply.text_times.len()), (Some(ErrorKind::CutStream), 1));

        // Bound but not listening, so nothing else can take the port.
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let url = format!("http://{}", socket.local_addr().unwrap());
        let client =
            client_with_secret(plan(Api::OpenaiChat, &url), SecretPlace::Query("key".into()), KEY);
        let reply = send(&client).await;
        let expected = format!("cannot connect to {url}/v1/chat/completions: Connection refused");
        assert!(reply.is_free() && message(&reply).starts_with(&expected), "{reply:?}");
        assert_eq!(client.round_trip(EndpointId(0)).await, None);
    });
}

#[test]
fn headers_give_the_backend_the_tightest_limit_and_times_that_cover_the_reply() {
    const HEADERS: &str = "x-backend: b2\r\nopenai-processing-ms: 12\r\n\
        x-ratelimit-limit-requests: 100\r\nx-ratelimit-remaining-requests: 50\r\n\
        x-ratelimit-limit-tokens: -1\r\nx-ratelimit-remaining-tokens: -1\r\n\
        anthropic-ratelimit-input-tokens-limit: 40\r\nanthropic-ratelimit-input-tokens-remaining: 10\r\n";
    run(async {
        let reply = answered(|| whole(200, HEADERS, HI)).await;
        assert_eq!(
            (reply.backend.as_deref(), reply.quota.tightest.map(|(_, left)| left)),
            (Some("b2"), Some(0.25))
        );
        assert_eq!(reply.server_times.total.unwrap().0, 12_000);
        assert_eq!(answered(|| whole(200, HEADERS, mock::EVENTS)).await.server_times.total, None);
        let reply =
            answered(|| whole(200, "server-timing: cdn;dur=1, gfet4t7; dur=7.5\r\n", HI)).await;
        assert_eq!(reply.server_times.total.unwrap().0, 7500);
    });
}

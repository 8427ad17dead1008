//! Every API against the simulated endpoint, streamed and not, healthy and faulty.

use std::time::Duration;

use common::plan::{CancelAfter, Timeouts};
use common::{Ending, Micros};
use sim::{Fault, FaultRule, Settings};

use crate::*;

const GENERATING: [(Api, &str); 12] = [
    (Api::OpenaiChat, ""),
    (Api::OpenaiCompletions, "/v1"),
    (Api::OpenaiResponses, "/v1/"),
    (Api::AzureOpenai, ""),
    (Api::AzureOpenai, "/openai/deployments/m"),
    (Api::Anthropic, ""),
    (Api::Gemini, ""),
    (Api::Ollama, ""),
    (Api::Ollama, "/api/generate"),
    (Api::Custom, "/app/sse"),
    (Api::Custom, "/app/ndjson"),
    (Api::Custom, "/app/json"),
];

/// A name for messages, and a plan.
fn variants(origin: &str) -> impl Iterator<Item = (String, Plan)> {
    GENERATING.into_iter().flat_map(move |(api, path)| {
        [true, false]
            .into_iter()
            .filter(move |&stream| api != Api::Custom || stream != (path == "/app/json"))
            .map(move |stream| {
                let mut plan = plan(api, &format!("{origin}{path}"));
                plan.requests[0].stream = stream;
                (format!("{api} at {path:?}, stream {stream}"), plan)
            })
    })
}

#[test]
fn every_api_counts_what_the_server_counts() {
    run(async {
        let settings =
            Settings { api_keys: vec!["test-key-1".into()], strict: true, ..Settings::instant() };
        let server = sim::start(settings).await.unwrap();
        for (name, mut plan) in variants(&server.origin()) {
            plan.requests[0].system = Some("Be brief.".into());
            let (stream, before) = (plan.requests[0].stream, server.truth());
            let reply = send(&client_with_secret(plan, SecretPlace::ApiKey, "test-key-1")).await;
            assert_eq!((reply.failure(), reply.streamed), (None, stream), "{name}");
            let usage = reply.usage.unwrap();
            let billed = server.truth().prompt_tokens - before.prompt_tokens;
            assert_eq!((usage.input, usage.output), (billed, TOKENS.into()), "{name}");
            assert_eq!(reply.text_times.len(), if stream { TOKENS as usize } else { 1 }, "{name}");
            assert_eq!(reply.answer.split_whitespace().count(), TOKENS as usize, "{name}");
            assert!(reply.ending == Ending::Truncated || name.starts_with("custom"), "{name}");
        }
    });
}

#[test]
fn embeddings_succeed_with_no_output() {
    run(async {
        let server = sim::start(Settings::instant()).await.unwrap();
        let client = client(plan(Api::OpenaiEmbeddings, &server.url()));
        let reply = send(&client).await;
        assert_eq!(
            (reply.failure(), reply.streamed, prepared(&client).output_limit()),
            (None, false, 0)
        );
        assert_eq!(reply.usage.unwrap().input, server.truth().prompt_tokens);
    });
}

#[test]
fn reasoning_comes_before_the_answer_and_is_part_of_the_output() {
    run(async {
        let server =
            sim::start(Settings { reasoning_tokens: 5, ..Settings::instant() }).await.unwrap();
        for api in [Api::OpenaiChat, Api::OpenaiResponses, Api::Anthropic, Api::Gemini, Api::Ollama]
        {
            for stream in [true, false] {
                let mut plan = plan(api, &server.origin());
                plan.requests[0].stream = stream;
                let reply = send(&client(plan)).await;
                let words =
                    [&reply.other_text, &reply.answer].map(|text| text.split_whitespace().count());
                assert_eq!((words, reply.usage.unwrap().output), ([5, 15], 20), "{api} {stream}");
            }
        }
    });
}

#[test]
fn a_tool_call_is_text_but_not_part_of_the_answer() {
    run(async {
        let server = sim::start(Settings::instant()).await.unwrap();
        let function = json!({"type": "function", "function": {"name": "f"}});
        for (api, tool) in [
            (Api::OpenaiChat, function.clone()),
            (Api::Ollama, function),
            (Api::OpenaiResponses, json!({"type": "function", "name": "f"})),
            (Api::Anthropic, json!({"name": "f"})),
            (Api::Gemini, json!({"functionDeclarations": [{"name": "f"}]})),
        ] {
            for stream in [true, false] {
                let mut plan = plan(api, &server.origin());
                plan.requests[0].stream = stream;
                plan.requests[0].body.insert("tools".into(), json!([tool]));
                let reply = send(&client(plan)).await;
                assert_eq!((reply.failure(), reply.answer.as_str()), (None, ""), "{api} {stream}");
                assert!(
                    reply.other_text.starts_with('{') && reply.first_answer.is_some(),
                    "{api} {stream}"
                );
            }
        }
    });
}

#[test]
fn each_fault_has_its_kind_in_every_api() {
    use ErrorKind::*;
    run(async {
        let server = sim::start(Settings::instant()).await.unwrap();
        let mut wrong = Vec::new();
        for (fault, expected) in [
            (Fault::ServerError, Some(ServerError)),
            (Fault::Overloaded, Some(ServerError)),
            (Fault::RateLimited, Some(RateLimited)),
            (Fault::Unauthorized, Some(Auth)),
            (Fault::Quota, Some(Quota)),
            (Fault::Redirect, Some(Redirect)),
            (Fault::Html, Some(Malformed)),
            (Fault::Empty, Some(CutStream)),
            (Fault::ErrorBeforeText, Some(ErrorInStream)),
            (Fault::ErrorAfterText, Some(ErrorInStream)),
            (Fault::Cut, Some(CutStream)),
            (Fault::IgnoreLimit, Some(Overrun)),
            (Fault::NoUsage, None),
            (Fault::NoText, None),
            (Fault::ContentFilter, None),
        ] {
            server.set_faults([FaultRule::new(fault, 1.0)]);
            for (name, plan) in
                variants(&server.origin()).filter(|(_, plan)| plan.requests[0].stream)
            {
                // These two have no code that tells a spent quota from a rate limit.
                let has_codes = !matches!(plan.endpoints[0].api, Api::Ollama | Api::Custom);
                let expected =
                    if fault == Fault::Quota && !has_codes { Some(RateLimited) } else { expected };
                let reply = send(&client(plan)).await;
                if kind(&reply) != expected {
                    wrong.push(format!("{fault} in {name}: {:?}", reply.ending));
                }
            }
        }
        assert_eq!(wrong, [""; 0]);
        assert_eq!(server.truth().redirects_followed, 0);
    });
}

#[test]
fn an_endpoint_that_never_ends_is_given_up_on() {
    const SOON: Micros = Micros::from_millis(200);
    let usual = Timeouts {
        total: Micros::from_secs(30),
        first_token: None,
        idle: None,
        ..Timeouts::default()
    };
    let first_token = Timeouts { first_token: Some(SOON), ..usual };
    run(async {
        let server = sim::start(Settings::instant()).await.unwrap();
        for (fault, timeouts, expected) in [
            (Fault::StallBeforeText, first_token, "no first token in 200.0 ms"),
            (Fault::DripKeepalives, first_token, "no first token in 200.0 ms"),
            (
                Fault::StallAfterText,
                Timeouts { idle: Some(SOON), ..usual },
                "no further token for 200.0 ms",
            ),
            (
                Fault::DripTokens,
                Timeouts { total: SOON, ..usual },
                "the reply was not complete in 200.0 ms",
            ),
            (Fault::EndlessLine, usual, "a line or event is over 8 MiB long"),
        ] {
            let mut plan = plan(Api::OpenaiChat, &server.url());
            plan.load.timeouts = timeouts;
            let client = client(plan);
            // With the connection open, a busy machine cannot turn this into a failure to connect.
            server.set_faults([]);
            send(&client).await;
            server.set_faults([FaultRule::new(fault, 1.0)]);
            let reply = client
                .send(&prepared(&client), SendOptions { max_text_events: u64::MAX, ..options() })
                .await;
            assert_eq!(message(&reply), expected);
            assert!(
                kind(&reply) == Some(ErrorKind::TooLarge)
                    || reply.end >= SOON && kind(&reply) == Some(ErrorKind::Timeout)
            );
        }
    });
}

#[test]
fn text_that_keeps_coming_outlasts_the_idle_timeout() {
    run(async {
        let server = sim::start(Settings { itl: Duration::from_millis(60), ..Settings::instant() })
            .await
            .unwrap();
        let mut plan = plan(Api::OpenaiChat, &server.url());
        plan.load.timeouts.idle = Some(Micros::SECOND);
        let reply = send(&client(plan)).await;
        assert!(reply.failure().is_none() && reply.end > Micros::SECOND, "{reply:?}");
    });
}

#[test]
fn a_client_can_hang_up_after_some_text_or_some_time() {
    run(async {
        let stalls = vec![FaultRule::new(Fault::StallAfterText, 1.0)];
        let server = sim::start(Settings { faults: stalls, fault_after: 5, ..Settings::instant() })
            .await
            .unwrap();
        let client = client(plan(Api::Gemini, &server.origin()));
        let cancelled = async |after| {
            client.send(&prepared(&client), SendOptions { cancel: Some(after), ..options() }).await
        };
        let reply = cancelled(CancelAfter::TextEvents(3)).await;
        assert_eq!(
            (reply.ending, reply.text_times.len(), reply.usage),
            (Ending::Cancelled, 3, None)
        );
        let reply = cancelled(CancelAfter::Time(Micros(30_000))).await;
        assert!(reply.ending == Ending::Cancelled && reply.end.0 >= 30_000, "{reply:?}");
        while server.truth().in_flight > 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        assert_eq!(server.truth().aborted, server.truth().started);
    });
}

/// llama.cpp needs `--embeddings --pooling mean`, and lacks Ollama's own API.
#[test]
#[ignore = "needs llama.cpp or Ollama at REAL_URL, serving REAL_MODEL; set REAL_OLLAMA for Ollama"]
fn a_real_server_answers_every_api_that_it_has() {
    let [origin, model] = ["REAL_URL", "REAL_MODEL"].map(|name| std::env::var(name).expect(name));
    let mut apis = [
        Api::OpenaiChat,
        Api::OpenaiCompletions,
        Api::OpenaiResponses,
        Api::Anthropic,
        Api::OpenaiEmbeddings,
    ]
    .map(|api| (api, ""))
    .to_vec();
    if std::env::var_os("REAL_OLLAMA").is_some() {
        apis.extend([(Api::Ollama, ""), (Api::Ollama, "/api/generate")]);
    }
    run(async {
        for ((api, path), stream) in apis.into_iter().flat_map(|api| [(api, true), (api, false)]) {
            let mut plan = plan(api, &format!("{origin}{path}"));
            plan.endpoints[0].default_target.model = model.clone();
            plan.requests[0].stream = stream;
            plan.requests[0].system = Some("You tell stories.".into());
            let client = client(plan);
            let limit = prepared(&client).output_limit();
            for _ in 0..2 {
                let reply = send(&client).await;
                println!("{api}{path}, stream {stream}: {:?}, {:?}", reply.ending, reply.usage);
                assert_eq!((reply.failure(), reply.streamed), (None, stream && limit > 0));
                let usage = reply.usage.unwrap();
                assert!(usage.input > 0 && usage.output <= limit);
            }
        }
    });
}

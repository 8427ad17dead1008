//! What goes out: URLs, headers, and bodies.

use common::plan::{Images, JsonObject, LimitField};
use common::{Image, Money, Observed, Size, Tariff, TurnSize};
use serde_json::Value;
use tokenstorm_client::request_url;

use crate::mock::{Mock, Received};
use crate::*;

fn object(json: Value) -> JsonObject {
    json.as_object().unwrap().clone()
}

async fn sent(
    api: Api,
    change: impl FnOnce(&mut Plan),
    spec: RequestSpec<'_>,
) -> (Value, u64, Received) {
    let server = Mock::streaming().await;
    let mut plan = plan(api, &server.url);
    change(&mut plan);
    let tariff = Tariff::new(&plan, spec.endpoint, "", spec.request_type);
    let client = client(plan);
    let prepared = client.prepare(spec);
    let replies = match spec.prompt {
        Prompt::Body(body) => common::plan::reply_count(body),
        Prompt::Messages { .. } => 1,
    };
    let turn = TurnSize { replies, output_tokens: spec.output_tokens, ..TurnSize::default() };
    let reserved = tariff.quote(&turn, Observed::default()).bound.output;
    assert!(prepared.output_limit() <= reserved, "the body asks for more than the cap reserves");
    client.send(&prepared, options()).await;
    (serde_json::from_str(&server.last().body).unwrap(), prepared.output_limit(), server.last())
}

#[test]
fn a_base_url_a_full_path_and_a_bare_host_all_work() {
    use Api::*;
    for (api, given, expected) in [
        (OpenaiChat, "localhost:8000", "http://localhost:8000/v1/chat/completions"),
        (OpenaiChat, "gpu:443", "https://gpu/v1/chat/completions"),
        (OpenaiChat, "llm.example", "https://llm.example/v1/chat/completions"),
        (OpenaiChat, "http://u:p@h/openai/v1/?a=1", "http://h/openai/v1/chat/completions?a=1"),
        (OpenaiChat, "http://h/x/chat/completions/", "http://h/x/chat/completions"),
        (OpenaiEmbeddings, "10.0.0.1", "http://10.0.0.1/v1/embeddings"),
        (Anthropic, "http://h/anthropic", "http://h/anthropic/v1/messages"),
        (Anthropic, "http://h/v1", "http://h/v1/messages"),
        (Anthropic, "http://h/v1/messages", "http://h/v1/messages"),
        (AzureOpenai, "http://h", "http://h/openai/v1/chat/completions"),
        (
            AzureOpenai,
            "http://h?api-version=1",
            "http://h/openai/deployments/m/chat/completions?api-version=1",
        ),
        (
            AzureOpenai,
            "http://h/openai/deployments/d",
            "http://h/openai/deployments/d/chat/completions?api-version=2025-04-01-preview",
        ),
        (Gemini, "http://h", "http://h/v1beta/models/m:streamGenerateContent?alt=sse"),
        (
            Gemini,
            "http://h/v1/models/g:generateContent?alt=json",
            "http://h/v1/models/g:streamGenerateContent?alt=sse",
        ),
        (Ollama, "http://h/v1", "http://h/api/chat"),
        (Ollama, "http://h/api/generate", "http://h/api/generate"),
        (Custom, "http://h/ask/", "http://h/ask/"),
    ] {
        assert_eq!(request_url(&plan(api, given).endpoints[0], ""), expected);
    }
}

#[test]
fn the_limit_field_follows_the_host_the_profile_and_the_probe() {
    use LimitField::*;
    for (api, url, other) in [
        (Api::OpenaiChat, "https://api.openai.com/v1", Some(MaxTokens)),
        (Api::OpenaiChat, "https://a.openai.azure.com/openai/v1", Some(MaxTokens)),
        (Api::OpenaiChat, "https://notopenai.com/v1", Some(MaxCompletionTokens)),
        (Api::AzureOpenai, "http://h", Some(MaxTokens)),
        (Api::Anthropic, "http://h", None),
    ] {
        let mut endpoint = plan(api, url).endpoints.remove(0);
        assert_eq!(endpoint.other_limit_field(""), other, "{url}");
        endpoint.limit_field = Some(MaxTokens);
        assert_eq!(endpoint.other_limit_field(""), None);
    }
    run(async {
        let prompt = question("q");
        let overriding = RequestSpec { limit_field: Some(MaxCompletionTokens), ..spec(&prompt) };
        let (body, ..) = sent(Api::OpenaiChat, |_| {}, overriding).await;
        assert_eq!((&body["max_completion_tokens"], body.get("max_tokens")), (&json!(20), None));
        assert_eq!(sent(Api::Anthropic, |_| {}, overriding).await.0["max_tokens"], 20);
    });
}

#[test]
fn default_bodies_hold_only_standard_fields() {
    let text = "a \"b\"\n";
    let (system, user) =
        (json!({"role": "system", "content": "s"}), json!({"role": "user", "content": text}));
    let (usage, joined) = (json!({"include_usage": true}), format!("s\n\n{text}"));
    run(async {
        for (api, expected) in [
            (
                Api::OpenaiChat,
                json!({"model": "m", "stream": true, "stream_options": usage, "messages": [system, user], "max_tokens": 20}),
            ),
            (
                Api::OpenaiCompletions,
                json!({"model": "m", "stream": true, "stream_options": usage, "prompt": joined, "max_tokens": 20}),
            ),
            (
                Api::OpenaiResponses,
                json!({"model": "m", "stream": true, "input": [system, user], "max_output_tokens": 20}),
            ),
            (Api::OpenaiEmbeddings, json!({"model": "m", "input": joined})),
            (
                Api::Anthropic,
                json!({"model": "m", "stream": true, "system": "s", "messages": [user], "max_tokens": 20}),
            ),
            (
                Api::Gemini,
                json!({"systemInstruction": {"parts": [{"text": "s"}]},
                "contents": [{"role": "user", "parts": [{"text": text}]}], "generationConfig": {"maxOutputTokens": 20}}),
            ),
            (
                Api::Ollama,
                json!({"model": "m", "stream": true, "messages": [system, user], "options": {"num_predict": 20}}),
            ),
            (Api::Custom, json!({"question": joined, "limit": 20})),
        ] {
            let with_system = |plan: &mut Plan| plan.requests[0].system = Some("s".into());
            assert_eq!(sent(api, with_system, spec(&question(text))).await.0, expected);
        }
    });
}

#[test]
fn extra_fields_merge_deeply_and_the_type_wins() {
    run(async {
        let change = |plan: &mut Plan| {
            plan.endpoints[0].body =
                object(json!({"a": {"b": 1, "c": 1}, "seed": 1, "n": 3, "stream_options": null}));
            plan.endpoints[0].headers = [("X-Team".into(), "a".into())].into();
            let request = &mut plan.requests[0];
            request.body = object(json!({"a": {"c": 2}, "seed": null}));
            request.headers = [("x-team".into(), "b".into())].into();
            (request.model, request.exact_output) = (Some("lora".into()), true);
        };
        let (body, output_limit, request) =
            sent(Api::OpenaiChat, change, spec(&question("q"))).await;
        let expected = json!({"model": "lora", "stream": true, "a": {"b": 1, "c": 2}, "n": 3, "max_tokens": 20,
            "ignore_eos": true, "min_tokens": 20, "messages": [{"role": "user", "content": "q"}]});
        assert_eq!((body, output_limit, request.header("x-team")), (expected, 60, Some("b")));
    });
}

#[test]
fn extra_fields_cannot_raise_or_remove_the_limit() {
    run(async {
        for (api, pointer, extra, limit, replies) in [
            (Api::OpenaiChat, "/max_tokens", json!({"max_tokens": null}), 20, 1),
            (
                Api::OpenaiChat,
                "/max_tokens",
                json!({"max_completion_tokens": 999, "n_predict": 999}),
                20,
                1,
            ),
            (
                Api::OpenaiChat,
                "/max_tokens",
                json!({"max_tokens": 5, "n": 2, "best_of": "4"}),
                5,
                4,
            ),
            (Api::OpenaiResponses, "/max_output_tokens", json!({"max_output_tokens": 5}), 16, 1),
            (Api::Ollama, "/options/num_predict", json!({"options": {"num_predict": -1}}), 20, 1),
            (Api::Ollama, "/options/num_predict", json!({"options": 999}), 20, 1),
            (
                Api::Gemini,
                "/generationConfig/maxOutputTokens",
                json!({"generation_config": {"max_output_tokens": 999, "candidate_count": 2}}),
                20,
                2,
            ),
            (Api::Custom, "/limit", json!({"limit": 999}), 20, 1),
            (Api::Custom, "/limit", json!({"limit": null}), 20, 1),
        ] {
            for prompt in [question("q"), Prompt::Body(JsonObject::new())] {
                let change = |plan: &mut Plan| plan.requests[0].body = object(extra.clone());
                let (body, output_limit, request) = sent(api, change, spec(&prompt)).await;
                assert_eq!(
                    (body.pointer(pointer), output_limit),
                    (Some(&json!(limit)), limit * replies),
                    "{extra}"
                );
                assert!(!request.body.contains("999"), "{}", request.body);
            }
        }
    });
}

#[test]
fn a_user_s_own_body_keeps_all_but_its_model_streaming_and_limit() {
    run(async {
        let own = Prompt::Body(object(
            json!({"model": "x", "stream": true, "stream_options": {"include_usage": true},
            "prompt": ["a", "b", "c"], "n": 2, "max_tokens": 5, "stop": null}),
        ));
        let (body, output_limit, _) =
            sent(Api::OpenaiCompletions, |plan| plan.requests[0].stream = false, spec(&own)).await;
        let expected = json!({"model": "m", "stream": false, "prompt": ["a", "b", "c"], "n": 2, "max_tokens": 20, "stop": null});
        assert_eq!((body, output_limit), (expected, 120));
    });
}

#[test]
fn images_go_where_each_api_takes_them_and_count_by_their_number_there() {
    let data = "A".repeat(200_000);
    let image = Image::Inline { media_type: "image/png".into(), base64: data.clone().into() };
    let prompt =
        Prompt::of([Message { images: vec![image; 2], ..Message::new(Role::User, "q".into()) }]);
    let url = format!("data:image/png;base64,{data}");
    run(async {
        for (api, pointer, expected) in [
            (Api::OpenaiChat, "/messages/0/content/2/image_url/url", &url),
            (Api::OpenaiResponses, "/input/0/content/2/image_url", &url),
            (Api::Anthropic, "/messages/0/content/2/source/data", &data),
            (Api::Gemini, "/contents/0/parts/2/inlineData/data", &data),
            (Api::Ollama, "/messages/0/images/1", &data),
        ] {
            let (body, ..) = sent(api, |_| {}, spec(&prompt)).await;
            assert!(body.pointer(pointer).unwrap() == expected, "{api}");
            let size = Size::of_json(&body);
            assert_eq!((size.spare_tokens / 1000, size.text_bytes / 1000), (100, 0), "{api}");
        }
    });
}

#[test]
fn under_a_cap_an_unstreamed_type_can_stream_its_probe() {
    run(async {
        let change =
            |plan: &mut Plan| (plan.requests[0].stream, plan.max_spend) = (false, Some(Money(1)));
        let prompt = question("q");
        for is_streamed_probe in [false, true] {
            let (body, ..) =
                sent(Api::OpenaiChat, change, RequestSpec { is_streamed_probe, ..spec(&prompt) })
                    .await;
            assert_eq!(body["stream"], is_streamed_probe);
        }
    });
}

#[test]
fn a_template_is_filled_once_and_stays_valid_json() {
    run(async {
        let change = |plan: &mut Plan| {
            plan.requests[0].system = Some("s".into());
            plan.endpoints[0].custom.as_mut().unwrap().template = json!({"q": ["{{system}}|{{prompt}}|{{model}}", 1], "chat": "{{messages}}", "live": "{{stream}}"});
        };
        let (body, ..) = sent(Api::Custom, change, spec(&question("\"{{model}}"))).await;
        let chat =
            json!([{"role": "system", "content": "s"}, {"role": "user", "content": "\"{{model}}"}]);
        assert_eq!(body, json!({"q": ["s|\"{{model}}|m", 1], "chat": chat, "live": true}));
    });
}

#[test]
fn credentials_go_where_they_belong() {
    run(async {
        let server = Mock::streaming().await;
        for (api, place, secret, header, expected) in [
            (Api::OpenaiChat, SecretPlace::ApiKey, "k\n", "authorization", "Bearer k"),
            (Api::AzureOpenai, SecretPlace::ApiKey, "k", "api-key", "k"),
            (Api::AzureOpenai, SecretPlace::ApiKey, "eyJa.b.c", "authorization", "Bearer eyJa.b.c"),
            (Api::Anthropic, SecretPlace::ApiKey, "k", "x-api-key", "k"),
            (Api::Gemini, SecretPlace::ApiKey, "k", "x-goog-api-key", "k"),
            (Api::Ollama, SecretPlace::Header("X-Token".into()), "k", "x-token", "k"),
            (Api::Ollama, SecretPlace::BasicAuth, "a:b", "authorization", "Basic YTpi"),
        ] {
            send(&client_with_secret(plan(api, &server.url), place, secret)).await;
            assert_eq!(server.last().header(header), Some(expected));
        }
        send(&client_with_secret(
            plan(Api::Gemini, &server.url),
            SecretPlace::Query("key".into()),
            "a&b",
        ))
        .await;
        assert_eq!(
            server.last().target(),
            "/v1beta/models/m:streamGenerateContent?alt=sse&key=a%26b"
        );
    });
}

#[test]
fn an_anthropic_key_is_a_bearer_token_too_unless_that_could_be_misread() {
    run(async {
        let server = Mock::streaming().await;
        for (key, own_header, expected) in [
            ("k", None, [Some("k"), Some("Bearer k")]),
            ("k", Some("Basic YTpi"), [Some("k"), Some("Basic YTpi")]),
            ("sk-ant-api03-k", None, [Some("sk-ant-api03-k"), None]),
            ("sk-ant-oat01-k", None, [None, Some("Bearer sk-ant-oat01-k")]),
        ] {
            let mut plan = plan(Api::Anthropic, &server.url);
            let own = own_header.map(|value| ("Authorization".to_owned(), value.to_owned()));
            plan.requests[0].headers.extend(own);
            send(&client_with_secret(plan, SecretPlace::ApiKey, key)).await;
            let request = server.last();
            assert_eq!([request.header("x-api-key"), request.header("authorization")], expected);
        }
    });
}

#[test]
fn keys_rotate_on_the_same_connection_and_a_type_can_have_its_own() {
    run(async {
        let server = Mock::streaming().await;
        let mut plan = plan(Api::OpenaiChat, &server.url);
        plan.endpoints[0].default_target.credentials = vec![credential(SecretPlace::ApiKey, "A")];
        let credentials = vec![credential(SecretPlace::ApiKey, "B")];
        plan.requests.push(RequestType { credentials, ..RequestType::default() });
        let client =
            Client::new(Arc::new(plan), "", &secrets(&[("A", "a1"), ("B", "b1")])).unwrap();
        let prompt = question("q");
        let both = [0, 1]
            .map(RequestTypeId)
            .map(|request_type| client.prepare(RequestSpec { request_type, ..spec(&prompt) }));
        for (next, is_valid) in
            [([("A", "a2"), ("B", "b\n2")], false), ([("A", "a3"), ("B", "b3")], true)]
        {
            assert_eq!(client.set_secrets(&secrets(&next)).is_ok(), is_valid);
            for prepared in &both {
                client
                    .send(prepared, SendOptions { traceparent: Some("00-1".into()), ..options() })
                    .await;
            }
        }
        let received = server.received();
        let keys: Vec<_> =
            received.iter().map(|request| request.header("authorization").unwrap()).collect();
        assert_eq!(keys, ["Bearer a1", "Bearer b1", "Bearer a3", "Bearer b3"]);
        assert_eq!(server.connections(), [0; 4]);
        assert_eq!(server.last().header("traceparent"), Some("00-1"));
    });
}

#[test]
fn a_plan_that_cannot_be_sent_is_refused_with_the_cause() {
    let refusal = |change: fn(&mut Plan)| {
        let mut plan = plan(Api::OpenaiCompletions, "http://localhost");
        change(&mut plan);
        Client::new(Arc::new(plan), "", &Secrets::new()).err().unwrap().to_string()
    };
    for (found, cause) in [
        (refusal(|plan| plan.endpoints[0].default_target.url = "ftp://h".into()), "http://"),
        (refusal(|plan| plan.endpoints[0].connection.ca_pem = Some("x".into())), "no certificate"),
        (refusal(|plan| plan.endpoints[0].connection.proxy = Some("ftp://h".into())), "proxy"),
        (
            refusal(|plan| plan.endpoints[0].headers = [("a b".into(), "c".into())].into()),
            "header name",
        ),
        (
            refusal(|plan| {
                plan.requests[0].credentials = vec![credential(SecretPlace::ApiKey, "K")]
            }),
            "variable K",
        ),
        (
            refusal(|plan| {
                plan.requests[0].images = Some(Images { count: 1, width: 1, height: 1 })
            }),
            "images",
        ),
    ] {
        assert!(found.starts_with("endpoint \"test\": ") && found.contains(cause), "{found}");
    }
}
